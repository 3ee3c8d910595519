// `util.format`.
(host) => {
  const { inspect } = host.load("util/inspect");

  function json(value) {
    try {
      return JSON.stringify(value);
    } catch (error) {
      if (/circular/i.test(error.message)) return "[Circular]";
      throw error;
    }
  }

  function text(value, options) {
    if (typeof value === "number" || typeof value === "bigint") return inspect(value);
    if (typeof value !== "object" || value === null) return String(value);
    // Only a `toString` that somebody wrote says more than `inspect` does.
    const isWritten = value.toString && !String(value.toString).includes("[native code]");
    return isWritten ? String(value) : inspect(value, { ...options, depth: 0 });
  }

  const number = (convert) => (value) =>
    typeof value === "symbol" ? "NaN" : inspect(typeof value === "bigint" ? value : convert(value));
  const SPECIFIERS = {
    s: text,
    d: number(Number),
    i: number(parseInt),
    f: (value) => number(parseFloat)(String(value)),
    j: json,
    o: (value, options) => inspect(value, { ...options, depth: 4 }),
    O: inspect,
    c: () => "",
  };

  function format(options, ...values) {
    if (typeof values[0] === "string" && values.length > 1) {
      const fill = (whole, letter) => {
        if (letter === "%") return "%";
        return values.length ? SPECIFIERS[letter](values.shift(), options) : whole;
      };
      values.unshift(values.shift().replace(/%([sdifjoOc%])/g, fill));
    }
    return values.map((value) => (typeof value === "string" ? value : inspect(value, options))).join(" ");
  }

  return { format };
};
