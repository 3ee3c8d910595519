// `Blob` and `File`, in memory.
(host) => {
  const { concat, toBytes } = host.load("bytes");
  const BYTES = Symbol("bytes");

  class Blob {
    #type;
    constructor(parts = [], { type = "" } = {}) {
      this[BYTES] = concat(Array.from(parts, (part) => part?.[BYTES] ?? toBytes(part)));
      this.#type = /^[ -~]*$/.test(type) ? String(type).toLowerCase() : "";
    }
    get size() {
      return this[BYTES].length;
    }
    get type() {
      return this.#type;
    }
    slice(start, end, type) {
      return new Blob([this[BYTES].subarray(start, end)], { type });
    }
    async bytes() {
      return this[BYTES].slice();
    }
    async arrayBuffer() {
      return this[BYTES].slice().buffer;
    }
    async text() {
      return host.decode(this[BYTES]).replace(/^\uFEFF/, "");
    }
    stream() {
      return host.load("web/streams").ReadableStream.from(this.size ? [this[BYTES].slice()] : []);
    }
    get [Symbol.toStringTag]() {
      return "Blob";
    }
  }

  class File extends Blob {
    constructor(parts, name, options) {
      super(parts, options);
      this.name = String(name);
      this.lastModified = options?.lastModified ?? Date.now();
    }
    get [Symbol.toStringTag]() {
      return "File";
    }
  }

  return { Blob, File, BYTES };
};
