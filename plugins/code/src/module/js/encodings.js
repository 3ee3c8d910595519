// Node's encodings. Each has `encode`, from text to bytes, `decode`, and `cut`, which counts the bytes at the end of
// a piece that need the next piece.
(host) => {
  function fromCodes(codes) {
    let text = "";
    // A call takes only so many arguments.
    for (let at = 0; at < codes.length; at += 8192) {
      text += String.fromCharCode.apply(null, codes.subarray(at, at + 8192));
    }
    return text;
  }

  function toCodes(Kind, text) {
    const codes = new Kind(text.length);
    for (let at = 0; at < text.length; at++) codes[at] = text.charCodeAt(at);
    return new Uint8Array(codes.buffer);
  }

  // Node takes either alphabet, skips other letters, and stops at the padding.
  function fromBase64(text) {
    try {
      return Uint8Array.fromBase64(text);
    } catch {
      const clean = text
        .split("=", 1)[0]
        .replaceAll("-", "+")
        .replaceAll("_", "/")
        .replace(/[^a-zA-Z\d+/]/g, "");
      return Uint8Array.fromBase64(clean.length % 4 === 1 ? clean.slice(0, -1) : clean);
    }
  }

  function fromHex(text) {
    const wrong = text.search(/[^\da-f]/i);
    return Uint8Array.fromHex(text.slice(0, (wrong < 0 ? text.length : wrong) & ~1));
  }

  function cutUtf8(bytes) {
    for (let back = 1; back <= 3; back++) {
      const byte = bytes[bytes.length - back];
      // A character's first byte says how many it has.
      if (byte >> 6 !== 2) return byte >= [0xc0, 0xe0, 0xf0][back - 1] ? back : 0;
    }
    return 0;
  }

  function cutUtf16(bytes) {
    const odd = bytes.length % 2;
    const endsInHalfAPair = (bytes[bytes.length - odd - 1] & 0xfc) === 0xd8;
    return odd + (endsInHalfAPair ? 2 : 0);
  }

  const latin1 = (text) => toCodes(Uint8Array, text);
  const cutBase64 = (bytes) => bytes.length % 3;
  const ALIASES = { "utf-8": "utf8", binary: "latin1", ucs2: "utf16le", "ucs-2": "utf16le", "utf-16le": "utf16le" };
  const ENCODINGS = {
    __proto__: null,
    utf8: { encode: (text) => host.encode(text.toWellFormed()), decode: host.decode, cut: cutUtf8 },
    latin1: { encode: latin1, decode: fromCodes },
    ascii: { encode: latin1, decode: (bytes) => fromCodes(bytes.map((byte) => byte & 127)) },
    hex: { encode: fromHex, decode: (bytes) => bytes.toHex() },
    base64: { encode: fromBase64, decode: (bytes) => bytes.toBase64(), cut: cutBase64 },
    base64url: {
      encode: fromBase64,
      decode: (bytes) => bytes.toBase64({ alphabet: "base64url", omitPadding: true }),
      cut: cutBase64,
    },
    utf16le: {
      encode: (text) => toCodes(Uint16Array, text),
      decode: (bytes) => fromCodes(new Uint16Array(new Uint8Array(bytes).buffer, 0, bytes.length >> 1)),
      cut: cutUtf16,
    },
  };
  for (const name in ENCODINGS) ENCODINGS[name].name = name;

  function find(name) {
    const lower = String(name || "utf8").toLowerCase();
    return ENCODINGS[ALIASES[lower] ?? lower];
  }

  function encoding(name) {
    const found = find(name);
    if (!found) throw host.load("errors").coded(TypeError, "ERR_UNKNOWN_ENCODING", `Unknown encoding: ${name}`);
    return found;
  }

  // The bytes of what Node's functions take as data.
  function dataBytes(data, name) {
    if (typeof data === "string") return encoding(name).encode(data);
    const { isBinary, toBytes } = host.load("bytes");
    if (!isBinary(data)) throw host.load("errors").wrongType("data", "a string, a Buffer or a typed array");
    return toBytes(data);
  }

  // What Node's functions give: text if there is an encoding, and else a Buffer that shares the bytes.
  function present(bytes, name) {
    if (name && name !== "buffer") return encoding(name).decode(bytes);
    return host.load("node/buffer").Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  return { find, encoding, dataBytes, present, fromCodes };
};
