// `node:querystring`.
(host) => {
  const unescape = (text) => host.load("web/url").percentDecode(text);
  const escape = (text) => encodeURIComponent(text);

  function parse(text, separator, equals, { maxKeys = 1000, decodeURIComponent: decode = unescape } = {}) {
    const found = Object.create(null);
    const mark = equals || "=";
    const pairs = typeof text === "string" ? text.split(separator || "&", maxKeys > 0 ? maxKeys : undefined) : [];
    for (const pair of pairs.filter(Boolean)) {
      const [first, ...rest] = pair.replaceAll("+", "%20").split(mark);
      const [name, value] = [decode(first), decode(rest.join(mark))];
      found[name] = name in found ? [found[name], value].flat() : value;
    }
    return found;
  }

  const isSpelled = (value) => Number.isFinite(value) || ["string", "boolean", "bigint"].includes(typeof value);

  function stringify(object, separator, equals, { encodeURIComponent: encode = escape } = {}) {
    const pairs = [];
    for (const [name, values] of Object.entries(typeof object === "object" ? (object ?? {}) : {})) {
      for (const value of Array.isArray(values) ? values : [values]) {
        pairs.push(encode(name) + (equals || "=") + encode(isSpelled(value) ? String(value) : ""));
      }
    }
    return pairs.join(separator || "&");
  }

  return { decode: parse, encode: stringify, escape, parse, stringify, unescape };
};
