// `Headers`.
() => {
  function key(name) {
    if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name)) throw new TypeError(`"${name}" is an invalid header name`);
    return String(name).toLowerCase();
  }

  function clean(name, value) {
    const text = String(value).trim();
    // The value may be a secret, so the error leaves it out.
    if (/[\0\r\n]/.test(text)) throw new TypeError(`the header ${name} has an invalid value`);
    return text;
  }

  class Headers {
    // A list of values for each name.
    #fields = new Map();
    constructor(given) {
      const pairs = given?.[Symbol.iterator] ? given : Object.entries(given ?? {});
      for (const [name, value] of pairs) this.append(name, value);
    }
    append(name, value) {
      const lower = key(name);
      this.#fields.set(lower, [...(this.#fields.get(lower) ?? []), clean(name, value)]);
    }
    set(name, value) {
      this.#fields.set(key(name), [clean(name, value)]);
    }
    delete(name) {
      this.#fields.delete(key(name));
    }
    has(name) {
      return this.#fields.has(key(name));
    }
    get(name) {
      const lower = key(name);
      return this.#fields.get(lower)?.join(lower === "cookie" ? "; " : ", ") ?? null;
    }
    getAll(name) {
      return [...(this.#fields.get(key(name)) ?? [])];
    }
    getSetCookie() {
      return this.getAll("set-cookie");
    }
    forEach(visit, self) {
      for (const [name, value] of this) visit.call(self, value, name, this);
    }
    *entries() {
      for (const name of [...this.#fields.keys()].sort()) {
        for (const value of name === "set-cookie" ? this.getAll(name) : [this.get(name)]) yield [name, value];
      }
    }
    keys() {
      return this.entries().map(([name]) => name);
    }
    values() {
      return this.entries().map(([, value]) => value);
    }
    [Symbol.iterator]() {
      return this.entries();
    }
    get [Symbol.toStringTag]() {
      return "Headers";
    }
  }

  return { Headers };
};
