// Names with values, in order: what `URLSearchParams` and `FormData` share.
() => {
  // The list itself, and a method that hears of each change.
  const LIST = Symbol("list");
  const CHANGED = Symbol("changed");

  class Pairs {
    [LIST] = [];
    [CHANGED]() {}
    get(name) {
      return this.getAll(name)[0] ?? null;
    }
    getAll(name) {
      return this[LIST].filter(([own]) => own === String(name)).map(([, value]) => value);
    }
    has(name, value) {
      return this.getAll(name).some((own) => value === undefined || own === String(value));
    }
    append(name, value) {
      this[LIST].push([String(name), value]);
      this[CHANGED]();
    }
    delete(name, value) {
      const matches = (pair) => pair[0] === String(name) && (value === undefined || pair[1] === String(value));
      this[LIST] = this[LIST].filter((pair) => !matches(pair));
      this[CHANGED]();
    }
    set(name, value) {
      const first = this[LIST].findIndex(([own]) => own === String(name));
      this[LIST] = this[LIST].filter(([own]) => own !== String(name));
      this[LIST].splice(first < 0 ? Infinity : first, 0, [String(name), value]);
      this[CHANGED]();
    }
    forEach(visit, self) {
      for (const [name, value] of this) visit.call(self, value, name, this);
    }
    entries() {
      return this[LIST].values().map((pair) => [...pair]);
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
  }

  return { Pairs, LIST, CHANGED };
};
