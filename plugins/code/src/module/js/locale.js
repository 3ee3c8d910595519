// The everyday cases of `toLocaleString` and `localeCompare`, for en-US. QuickJS has no Intl.
() => {
  const refuse = (what) => new RangeError(`there is no Intl here, so ${what} is not supported`);

  // `known` has the values that each option may have, or `true` for any.
  function check(locales, options, known) {
    const locale = Array.isArray(locales) ? locales[0] : locales;
    if (locale !== undefined && !/^(en|en-US|default)$/i.test(locale)) throw refuse(`the locale ${locale}`);
    for (const name in options) {
      const value = options[name];
      const isKnown = value === undefined || known[name] === true || known[name]?.includes(value);
      if (!isKnown) throw refuse(`the option \`${name}: ${value}\``);
    }
  }

  const NUMBER_OPTIONS = {
    style: ["decimal", "percent"],
    useGrouping: [true, false, "auto", "always"],
    minimumIntegerDigits: true,
    minimumFractionDigits: true,
    maximumFractionDigits: true,
  };

  // The digits of `size` times ten to the `power`, rounded. Intl rounds the shortest decimal form, unlike `toFixed`.
  function scaled(size, power) {
    const [mantissa, exponent = 0] = String(size).split("e");
    const [whole, fraction = ""] = mantissa.split(".");
    const digits = BigInt(whole + fraction);
    const shift = power + Number(exponent) - fraction.length;
    const unit = 10n ** BigInt(Math.abs(shift));
    return String(shift >= 0 ? digits * unit : (digits + unit / 2n) / unit);
  }

  function number(given, locales, options = {}) {
    check(locales, options, NUMBER_OPTIONS);
    const value = given.valueOf();
    const isPercent = options.style === "percent";
    const least = Number(options.minimumFractionDigits ?? 0);
    const most = Number(options.maximumFractionDigits ?? Math.max(least, isPercent ? 0 : 3));
    if (!(least >= 0 && least <= most && most <= 100)) throw new RangeError("the fraction digits are out of range");
    const sign = value < 0 || Object.is(value, -0) ? "-" : "";
    const size = sign ? -value : value;
    const suffix = isPercent ? "%" : "";
    if (size === Infinity || Number.isNaN(size)) return `${sign}${size === Infinity ? "∞" : "NaN"}${suffix}`;

    const digits = scaled(size, most + (isPercent ? 2 : 0)).padStart(most + 1, "0");
    let whole = digits.slice(0, digits.length - most).padStart(options.minimumIntegerDigits ?? 1, "0");
    if (options.useGrouping !== false) whole = whole.replace(/\B(?=(\d{3})+$)/g, ",");
    const fraction = digits
      .slice(digits.length - most)
      .replace(/0+$/, "")
      .padEnd(least, "0");
    return `${sign}${whole}${fraction && "."}${fraction}${suffix}`;
  }

  // A plugin's time zone is UTC.
  const moment = (spell) => (date, locales, options) => {
    check(locales, options, { timeZone: ["UTC"] });
    return Number.isNaN(date.getTime()) ? "Invalid Date" : spell(date);
  };
  const day = (date) => `${date.getUTCMonth() + 1}/${date.getUTCDate()}/${date.getUTCFullYear()}`;
  function clock(date) {
    const hours = date.getUTCHours();
    return `${hours % 12 || 12}${date.toISOString().slice(-11, -5)} ${hours < 12 ? "AM" : "PM"}`;
  }

  const COMPARE_OPTIONS = {
    numeric: [true, false],
    sensitivity: ["base", "accent", "case", "variant"],
    usage: ["sort"],
  };
  // In the order of Unicode's collation. Other symbols follow, then digits, then letters.
  const PUNCTUATION = "\t\n\v\f\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$";
  const ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304\u0335";
  // Letters that Unicode does not take apart, but sorts as if it did.
  const LIGATURES = { ß: "s\u036fs", æ: "a\u036fe", œ: "o\u036fe", ø: "o\u0338", ł: "l\u0335", đ: "d\u0335" };
  const apart = (text) => text.normalize("NFD").replace(/[ßæœøłđ]/gi, spellOut);
  const spellOut = (letter) => LIGATURES[letter] ?? LIGATURES[letter.toLowerCase()].toUpperCase();
  const isAccent = (piece) => piece >= "\u0300" && piece <= "\u036f";

  // What stands for a number or a symbol, so that `<` puts it in its place.
  function weigh(piece) {
    if (isAccent(piece)) return "";
    if (PUNCTUATION.includes(piece)) return String.fromCharCode(PUNCTUATION.indexOf(piece));
    if (!/^\d/.test(piece)) return `/${piece}`;
    const digits = piece.replace(/^0+/, "");
    return `0${String.fromCharCode(digits.length)}${digits}`;
  }

  // A sort asks for each text many times.
  const known = { plain: new Map(), numeric: new Map() };
  function lettersOf(text, numeric) {
    const cache = numeric ? known.numeric : known.plain;
    let letters = cache.get(text);
    if (letters !== undefined) return letters;
    letters = apart(text.toLowerCase()).replace(numeric ? /\d+|\P{L}/gu : /[^\p{L}\d]/gu, weigh);
    if (cache.size >= 100000) cache.clear();
    cache.set(text, letters);
    return letters;
  }

  // What decides between texts of the same letters.
  function marksOf(text) {
    const marks = { accents: "", cases: "" };
    for (const piece of apart(text).replace(/\d/g, "")) {
      const rank = ACCENTS.indexOf(piece) + 1;
      if (isAccent(piece)) marks.accents += rank ? String.fromCharCode(rank) : piece;
      else {
        marks.accents += "\0";
        marks.cases += piece === piece.toLowerCase() ? "0" : "1";
      }
    }
    return marks;
  }

  const order = (one, other) => (one < other ? -1 : Number(one > other));

  function compare(text, otherText, locales, options) {
    if (locales !== undefined || options) check(locales, options, COMPARE_OPTIONS);
    let found = order(lettersOf(`${text}`, options?.numeric), lettersOf(`${otherText}`, options?.numeric));
    if (found || text === otherText) return found;
    const sensitivity = options?.sensitivity ?? "variant";
    const [one, other] = [marksOf(`${text}`), marksOf(`${otherText}`)];
    if (sensitivity === "variant" || sensitivity === "accent") found ||= order(one.accents, other.accents);
    if (sensitivity === "variant" || sensitivity === "case") found ||= order(one.cases, other.cases);
    return found;
  }

  return {
    compare,
    number,
    date: moment(day),
    time: moment(clock),
    dateAndTime: moment((date) => `${day(date)}, ${clock(date)}`),
    list: (items, locales, options) => Array.from(items, (item) => item?.toLocaleString(locales, options)).join(),
  };
};
