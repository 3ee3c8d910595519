// Deep equality, by the rules of `node:assert`.
(host) => {
  const { isBinary, toBytes } = host.load("bytes");
  const { isBoxedPrimitive } = host.load("node/util/types");
  const isObject = (value) => typeof value === "object" && value !== null;
  const kindOf = (value) => Object.prototype.toString.call(value);
  const isEnumerable = (object, key) => Object.prototype.propertyIsEnumerable.call(object, key);

  // What an object holds apart from its properties and its entries.
  function essence(value) {
    if (Array.isArray(value)) return value.length;
    if (isBinary(value)) return toBytes(value).toHex();
    if (value instanceof Date || isBoxedPrimitive(value)) return value.valueOf();
    if (value instanceof RegExp || value instanceof Error) return String(value);
    if (value instanceof Map || value instanceof Set) return value.size;
    if (value[Symbol.toStringTag] === "URL") return value.href;
  }

  function isDeepEqual(first, second, isStrict) {
    // The pairs that are being compared. To meet one again is a cycle, and no difference.
    const open = [];

    function keysOf(value) {
      if (ArrayBuffer.isView(value)) return [];
      return isStrict ? Reflect.ownKeys(value).filter((key) => isEnumerable(value, key)) : Object.keys(value);
    }

    // The order does not count, so each entry must find a partner of its own.
    function haveSameEntries(one, other) {
      const left = new Map(other.entries());
      for (const [key, value] of one.entries()) {
        const fits = (own) => left.has(own) && isSame(key, own) && (one instanceof Set || isSame(value, left.get(own)));
        const partners = fits(key) ? [key] : left.keys().filter(fits).take(1).toArray();
        if (partners.length === 0) return false;
        left.delete(partners[0]);
      }
      return true;
    }

    function haveSameContents(one, other) {
      const keys = keysOf(one);
      if (keys.length !== keysOf(other).length) return false;
      if (!keys.every((key) => isEnumerable(other, key) && isSame(one[key], other[key]))) return false;
      if (one instanceof Error) return isSame(one.cause, other.cause) && isSame(one.errors, other.errors);
      return !(one instanceof Map || one instanceof Set) || haveSameEntries(one, other);
    }

    function isSame(one, other) {
      if (Object.is(one, other)) return true;
      if (!isObject(one) || !isObject(other)) return !isStrict && !isObject(one) && !isObject(other) && one == other;
      if (isStrict && Object.getPrototypeOf(one) !== Object.getPrototypeOf(other)) return false;
      if (kindOf(one) !== kindOf(other) || !Object.is(essence(one), essence(other))) return false;
      if (open.some((pair) => pair[0] === one && pair[1] === other)) return true;
      open.push([one, other]);
      const found = haveSameContents(one, other);
      open.pop();
      return found;
    }

    return isSame(first, second);
  }

  return { isDeepEqual };
};
