// `node:string_decoder`.
(host) => {
  const { dataBytes, encoding } = host.load("encodings");
  const { concat } = host.load("bytes");
  // The start of a character, from the last piece.
  const HELD = Symbol("held");

  // Older packages call it on an object of their own, which a class forbids.
  function StringDecoder(name) {
    this.encoding = encoding(name).name;
    this[HELD] = new Uint8Array();
  }

  Object.assign(StringDecoder.prototype, {
    write(data) {
      if (typeof data === "string") return data;
      const { cut, decode } = encoding(this.encoding);
      const bytes = this[HELD].length ? concat([this[HELD], dataBytes(data)]) : dataBytes(data);
      const end = bytes.length - (cut?.(bytes) ?? 0);
      this[HELD] = bytes.slice(end);
      return decode(bytes.subarray(0, end));
    },
    end(data) {
      const text = (data ? this.write(data) : "") + encoding(this.encoding).decode(this[HELD]);
      this[HELD] = new Uint8Array();
      return text;
    },
  });

  return { StringDecoder };
};
