// `TextEncoder` and `TextDecoder`.
(host) => {
  const { concat, toBytes } = host.load("bytes");
  const LABELS = {
    "utf-8": /^(unicode-1-1-)?utf-?8$/i,
    "utf-16le": /^(utf-16(le)?|ucs-2|unicode)$/i,
    "utf-16be": /^utf-16be$/i,
    "windows-1252": /^(latin1|l1|(us-)?ascii|iso[-_]?8859-?1|(windows-|cp)1252)$/i,
  };
  // On the web, Latin-1 means windows-1252, which has these from 0x80 on.
  const WINDOWS = "€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
  const codec = (name) => host.load("encodings").encoding(name);

  class TextEncoder {
    encoding = "utf-8";
    encode = (text = "") => toBytes(String(text));
    encodeInto(text, target) {
      const bytes = toBytes(String(text));
      let written = Math.min(bytes.length, target.length);
      while (bytes[written] >> 6 === 2) written--;
      target.set(bytes.subarray(0, written));
      return { read: host.decode(bytes.subarray(0, written)).length, written };
    }
  }

  class TextDecoder {
    // The start of a character, from the last piece of a stream.
    #held = [];
    #hasBegun = false;
    constructor(label = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
      const encoding = Object.keys(LABELS).find((name) => LABELS[name].test(String(label).trim()));
      if (!encoding) throw new RangeError(`only UTF-8, UTF-16 and Latin-1 can be decoded here, and not ${label}`);
      Object.assign(this, { encoding, fatal, ignoreBOM });
    }
    decode(data, { stream = false } = {}) {
      let bytes = toBytes(data);
      if (this.encoding === "windows-1252") {
        return codec("latin1")
          .decode(bytes)
          .replace(/[\x80-\x9f]/g, (letter) => WINDOWS[letter.charCodeAt() - 0x80]);
      }
      if (this.#held.length) bytes = concat([this.#held, bytes]);
      const ordered = this.encoding === "utf-16be" ? bytes.map((_, at) => bytes[at ^ 1]) : bytes;
      const end = bytes.length - (stream ? this.#codec.cut(ordered) : 0);
      this.#held = bytes.slice(end);
      const text = this.#decodeWhole(ordered.subarray(0, end));
      const keepsMark = this.ignoreBOM || this.#hasBegun;
      this.#hasBegun = stream && (this.#hasBegun || end > 0);
      return text[0] === "\uFEFF" && !keepsMark ? text.slice(1) : text;
    }
    get #codec() {
      return codec(this.encoding === "utf-8" ? "utf8" : "utf16le");
    }
    #decodeWhole(bytes) {
      const isUtf8 = this.encoding === "utf-8";
      let text = isUtf8 ? host.decode(bytes) : this.#codec.decode(bytes).toWellFormed();
      if (!isUtf8 && bytes.length % 2) text += "\uFFFD";
      if (this.fatal && text.includes("\uFFFD") && this.#codec.encode(text).toHex() !== bytes.toHex()) {
        throw new TypeError(`the data is not ${this.encoding.toUpperCase()}`);
      }
      return text;
    }
  }

  return { TextDecoder, TextEncoder };
};
