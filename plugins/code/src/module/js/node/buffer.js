// `node:buffer`.
(host) => {
  const { encoding, find } = host.load("encodings");
  const errors = () => host.load("errors");

  // Packages call it without `new`, which a class forbids.
  function Buffer(data, how, length) {
    return typeof data === "number" ? new Bytes(data) : Buffer.from(data, how, length);
  }

  const bytesOf = (value, name) => (typeof value === "string" ? encoding(name).encode(value) : value);
  const { fill, indexOf, lastIndexOf } = Uint8Array.prototype;

  function compare(one, other) {
    const shared = Math.min(one.length, other.length);
    let at = 0;
    while (at < shared && one[at] === other[at]) at++;
    return Math.sign(at < shared ? one[at] - other[at] : one.length - other.length);
  }

  // `step` is 1 to search forward, and -1 to search backward.
  function search(buffer, value, from, name, step) {
    if (typeof from === "string") [from, name] = [undefined, from];
    const needle = typeof value === "number" ? [value & 255] : bytesOf(value, name);
    let at = from ?? (step > 0 ? 0 : buffer.length);
    if (at < 0) at = Math.max(at + buffer.length, step > 0 ? 0 : -1);
    if (needle.length === 0) return Math.min(Math.max(at, 0), buffer.length);
    for (; at >= 0; at += step) {
      at = (step > 0 ? indexOf : lastIndexOf).call(buffer, needle[0], at);
      if (at < 0 || needle.every((byte, index) => buffer[at + index] === byte)) return at;
    }
    return -1;
  }

  function swap(buffer, size) {
    if (buffer.length % size) throw errors().coded(RangeError, "ERR_INVALID_BUFFER_SIZE", `not a multiple of ${size}`);
    for (let at = 0; at < buffer.length; at += size) buffer.subarray(at, at + size).reverse();
    return buffer;
  }

  class Bytes extends Uint8Array {
    toString(name, start = 0, end = this.length) {
      return encoding(name).decode(this.subarray(Math.max(start, 0), Math.max(end, 0)));
    }
    toJSON() {
      return { type: "Buffer", data: Array.from(this) };
    }
    slice(start, end) {
      return this.subarray(start, end);
    }
    equals(other) {
      return this.length === other.length && compare(this, other) === 0;
    }
    compare(other, otherStart, otherEnd, start, end) {
      return compare(this.subarray(start, end), other.subarray(otherStart, otherEnd));
    }
    copy(target, at = 0, start = 0, end = this.length) {
      const part = this.subarray(start, Math.min(end, start + Math.max(target.length - at, 0)));
      if (part.length) target.set(part, at);
      return part.length;
    }
    write(text, ...rest) {
      const codec = encoding(rest.find((value) => typeof value === "string"));
      const [offset = 0, length = Infinity] = rest.filter((value) => typeof value !== "string");
      if (!(offset >= 0 && offset <= this.length)) throw errors().outOfRange("offset", offset);
      let part = codec.encode(text).subarray(0, Math.min(length, this.length - offset));
      // It never writes half a character.
      if (codec.name === "utf8") part = part.subarray(0, part.length - codec.cut(part));
      if (codec.name === "utf16le") part = part.subarray(0, part.length & ~1);
      this.set(part, offset);
      return part.length;
    }
    fill(value, ...rest) {
      const target = this.subarray(...rest.filter((given) => typeof given !== "string"));
      const pattern = bytesOf(
        value,
        rest.find((given) => typeof given === "string"),
      );
      if (!(pattern?.length > 1)) fill.call(target, pattern?.length === undefined ? pattern : pattern[0]);
      else for (let at = 0; at < target.length; at++) target[at] = pattern[at % pattern.length];
      return this;
    }
    indexOf(value, from, name) {
      return search(this, value, from, name, 1);
    }
    lastIndexOf(value, from, name) {
      return search(this, value, from, name, -1);
    }
    includes(value, from, name) {
      return this.indexOf(value, from, name) >= 0;
    }
    swap16() {
      return swap(this, 2);
    }
    swap32() {
      return swap(this, 4);
    }
    swap64() {
      return swap(this, 8);
    }
  }

  function view(buffer, offset, size) {
    if (!(offset >= 0 && offset + size <= buffer.length)) throw errors().outOfRange("offset", offset);
    return new DataView(buffer.buffer, buffer.byteOffset + offset, size);
  }

  function checkFits(value, size, isSigned) {
    const limit = 2 ** (size * 8 - Number(isSigned));
    if (value >= limit || value < (isSigned ? -limit : 0)) throw errors().outOfRange("value", value);
  }

  // Node has each under two spellings.
  function defineNumber(name, read, write) {
    for (const spelled of [name, name.replace("Uint", "UInt")]) {
      Bytes.prototype[`read${spelled}`] = read;
      Bytes.prototype[`write${spelled}`] = write;
    }
  }

  const SIZES = { Int8: 1, Uint8: 1, Int16: 2, Uint16: 2, Int32: 4, Uint32: 4, BigInt64: 8, BigUint64: 8 };
  for (const order of ["LE", "BE"]) {
    const isLittle = order === "LE";
    for (const [kind, size] of Object.entries({ ...SIZES, Float32: 4, Float64: 8 })) {
      const [get, set] = [DataView.prototype[`get${kind}`], DataView.prototype[`set${kind}`]];
      function read(offset = 0) {
        return get.call(view(this, offset, size), 0, isLittle);
      }
      function write(value, offset = 0) {
        if (kind in SIZES) checkFits(value, size, kind.includes("Int"));
        set.call(view(this, offset, size), 0, value, isLittle);
        return offset + size;
      }
      defineNumber(({ Float32: "Float", Float64: "Double" }[kind] ?? kind) + (size > 1 ? order : ""), read, write);
    }
    // These take their size as an argument.
    for (const isSigned of [true, false]) {
      function read(offset, size) {
        const bytes = view(this, offset, size);
        let value = 0;
        for (let at = 0; at < size; at++) value += bytes.getUint8(isLittle ? at : size - 1 - at) * 256 ** at;
        return isSigned && value >= 256 ** size / 2 ? value - 256 ** size : value;
      }
      function write(value, offset, size) {
        checkFits(value, size, isSigned);
        const bytes = view(this, offset, size);
        for (let at = 0; at < size; at++) bytes.setUint8(isLittle ? at : size - 1 - at, Math.floor(value / 256 ** at));
        return offset + size;
      }
      defineNumber(`${isSigned ? "Int" : "Uint"}${order}`, read, write);
    }
  }

  Buffer.prototype = Bytes.prototype;
  Buffer.prototype.constructor = Buffer;
  Buffer.prototype.toLocaleString = Buffer.prototype.toString;
  Object.setPrototypeOf(Buffer, Uint8Array);
  Object.defineProperty(Buffer, Symbol.species, { value: Bytes });
  Object.assign(Buffer, {
    // `how` is a text's encoding, or an offset into an `ArrayBuffer`.
    from(data, how, length) {
      if (typeof data === "string") {
        const bytes = encoding(how).encode(data);
        return new Bytes(bytes.buffer, bytes.byteOffset, bytes.length);
      }
      if (data instanceof String) return Buffer.from(String(data), how);
      if (typeof data !== "object" || !data) throw errors().wrongType("first", "a string, an array or binary data");
      return data.type === "Buffer" ? new Bytes(data.data) : new Bytes(data, how, length);
    },
    of: (...bytes) => new Bytes(bytes),
    alloc: (size, value, name) => (value ? new Bytes(size).fill(value, name) : new Bytes(size)),
    allocUnsafe: (size) => new Bytes(size),
    allocUnsafeSlow: (size) => new Bytes(size),
    byteLength: (data, name) => bytesOf(data, name).byteLength,
    compare,
    concat(parts, length = parts.reduce((sum, part) => sum + part.length, 0)) {
      const whole = new Bytes(length);
      let at = 0;
      for (const part of parts) {
        if (typeof part === "string") throw errors().wrongType("list", "an array of Buffers");
        whole.set(at + part.length > length ? part.subarray(0, length - at) : part, at);
        at = Math.min(at + part.length, length);
      }
      return whole;
    },
    isBuffer: (value) => value instanceof Buffer,
    isEncoding: (name) => Boolean(name && find(name)),
  });

  const exports = {
    Buffer,
    atob,
    btoa,
    constants: { MAX_LENGTH: 2 ** 31 - 1, MAX_STRING_LENGTH: 2 ** 30 - 1 },
    isAscii: (data) => new Bytes(data).every((byte) => byte < 128),
    isUtf8: (data) => Buffer.from(new Bytes(data).toString()).equals(new Bytes(data)),
    kMaxLength: 2 ** 31 - 1,
  };
  for (const name of ["Blob", "File"]) {
    Object.defineProperty(exports, name, { enumerable: true, get: () => host.load("web/blob")[name] });
  }
  return exports;
};
