// `structuredClone`.
(host) => {
  const ERRORS = { EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError };
  const refuse = (what) => new DOMException(`${what} could not be cloned.`, "DataCloneError");

  // The copy of an object, still without the values that may lead back to it.
  function shell(value, copy) {
    const kind = Object.prototype.toString.call(value).slice(8, -1);
    if (Array.isArray(value)) return new Array(value.length);
    if (value instanceof Map) return new Map();
    if (value instanceof Set) return new Set();
    if (value instanceof Date) return new Date(value.getTime());
    if (value instanceof RegExp) return new RegExp(value.source, value.flags);
    if (value instanceof ArrayBuffer) return value.slice(0);
    if (ArrayBuffer.isView(value)) {
      return new globalThis[kind](copy(value.buffer), value.byteOffset, value.length ?? value.byteLength);
    }
    if (value instanceof DOMException) return new DOMException(value.message, value.name);
    if (value instanceof Error) {
      return Object.defineProperty(new (ERRORS[value.name] ?? Error)(value.message), "stack", { value: value.stack });
    }
    if (["Boolean", "Number", "String", "BigInt"].includes(kind)) return Object(value.valueOf());
    if (kind === "Blob") return value.slice(0, value.size, value.type);
    if (kind === "File") return new (host.load("web/blob").File)([value], value.name, value);
    if (/^(Promise|Weak|Symbol|URL|Headers|Request|Response|FormData)|(Generator|Iterator|Stream)$/.test(kind)) {
      throw refuse(`A ${kind}`);
    }
    return {};
  }

  function structuredClone(original, options) {
    const copies = new Map();
    function copy(value) {
      if (typeof value === "function" || typeof value === "symbol") throw refuse(`A ${typeof value}`);
      if (typeof value !== "object" || value === null) return value;
      if (copies.has(value)) return copies.get(value);
      const made = shell(value, copy);
      copies.set(value, made);
      const define = (key, enumerable) =>
        Object.defineProperty(made, key, { value: copy(value[key]), enumerable, writable: true, configurable: true });
      if (made instanceof Map) for (const [key, item] of value) made.set(copy(key), copy(item));
      else if (made instanceof Set) for (const item of value) made.add(copy(item));
      else if (made instanceof Error && "cause" in value) define("cause", false);
      else if (Array.isArray(made) || made.constructor === Object) {
        for (const key of Object.keys(value)) define(key, true);
      }
      return made;
    }
    const made = copy(original);
    for (const buffer of options?.transfer ?? []) {
      if (!(buffer instanceof ArrayBuffer)) throw refuse("What is to be transferred");
      buffer.transfer();
    }
    return made;
  }

  return { structuredClone };
};
