// `URL`, which the host parses, and `URLSearchParams`.
(host) => {
  const { Pairs, LIST, CHANGED } = host.load("web/pairs");
  const PARTS = "href origin protocol username password host hostname port pathname search hash".split(" ");

  const decodeRun = (run) => host.decode(Uint8Array.fromHex(run.replaceAll("%", "")));
  // Unlike `decodeURIComponent`, it takes any text.
  const percentDecode = (text) => text.replace(/(%[0-9a-f]{2})+/gi, decodeRun);
  const unescape = (text) => percentDecode(text.replaceAll("+", " "));
  const parseQuery = (query) =>
    (query.replace(/^\?/, "").match(/[^&]+/g) ?? []).map((pair) =>
      pair
        .match(/([^=]*)=?(.*)/s)
        .slice(1)
        .map(unescape),
    );
  const escape = (text) =>
    encodeURIComponent(text.toWellFormed())
      .replace(/[!'()~]/g, (mark) => `%${mark.charCodeAt().toString(16).toUpperCase()}`)
      .replaceAll("%20", "+");

  class URLSearchParams extends Pairs {
    constructor(given) {
      super();
      if (typeof given !== "object") this[LIST] = parseQuery(String(given ?? ""));
      else for (const pair of given?.[Symbol.iterator] ? given : Object.entries(given ?? {})) this.append(...pair);
    }
    append(name, value) {
      super.append(name, String(value));
    }
    set(name, value) {
      super.set(name, String(value));
    }
    sort() {
      this[LIST].sort(([one], [other]) => (one < other ? -1 : Number(one > other)));
      this[CHANGED]();
    }
    get size() {
      return this[LIST].length;
    }
    toString() {
      return this[LIST].map((pair) => pair.map(escape).join("=")).join("&");
    }
    get [Symbol.toStringTag]() {
      return "URLSearchParams";
    }
  }

  const parse = (text, base) => host.url(String(text).toWellFormed(), base?.toString(), undefined);

  class URL {
    #parts;
    #query;
    constructor(text, base) {
      this.#parts = parse(text, base);
      if (!this.#parts) throw Object.assign(new TypeError(`Invalid URL: ${text}`), { code: "ERR_INVALID_URL" });
    }
    static canParse = (text, base) => Boolean(parse(text, base));
    static parse = (text, base) => (parse(text, base) ? new URL(text, base) : null);
    static {
      for (const part of PARTS) {
        Object.defineProperty(this.prototype, part, {
          enumerable: true,
          get() {
            return this.#parts[part];
          },
          set(value) {
            if (part === "href") this.#parts = new URL(value).#parts;
            else this.#parts = host.url(this.href, undefined, [part, String(value).toWellFormed()]);
            if (this.#query) this.#query[LIST] = parseQuery(this.search);
          },
        });
      }
    }
    get searchParams() {
      if (!this.#query) {
        this.#query = new URLSearchParams(this.search);
        this.#query[CHANGED] = () => (this.#parts = host.url(this.href, undefined, ["search", `${this.#query}`]));
      }
      return this.#query;
    }
    toString() {
      return this.href;
    }
    toJSON() {
      return this.href;
    }
    get [Symbol.toStringTag]() {
      return "URL";
    }
  }

  return { URL, URLSearchParams, percentDecode };
};
