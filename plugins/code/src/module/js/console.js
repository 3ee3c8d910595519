// `console`, which writes to the plugin's log.
(host) => {
  function spell(value) {
    try {
      return typeof value === "object" && !(value instanceof Error) ? JSON.stringify(value) : String(value);
    } catch {
      return host.load("util/inspect").inspect(value);
    }
  }
  const log = (...values) => host.log(`${values.map(spell).join(" ").toWellFormed()}\n`);
  const starts = new Map();
  const counts = new Map();

  const console = {
    assert: (holds, ...values) => void (holds || log("Assertion failed:", ...values)),
    dir: (value, options) => log(host.load("util/inspect").inspect(value, options)),
    count: (label = "default") => log(`${label}: ${counts.set(label, (counts.get(label) ?? 0) + 1).get(label)}`),
    time: (label = "default") => void starts.set(label, Date.now()),
    timeEnd: (label = "default") => log(`${label}: ${Date.now() - starts.get(label)}ms`),
    groupEnd() {},
  };
  for (const name of ["log", "info", "warn", "error", "debug", "trace", "table", "group"]) console[name] = log;
  return { console };
};
