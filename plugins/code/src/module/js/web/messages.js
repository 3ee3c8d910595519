// `Request` and `Response`. A body becomes a `ReadableStream` only when one is asked for.
(host) => {
  const { concat, isBinary, toBytes } = host.load("bytes");
  const { Headers } = host.load("web/headers");
  const CONTENT = Symbol("content");
  // A stream has this once it has been read or cancelled.
  const USED = Symbol.for("tidecell.stream.used");
  const streams = () => host.load("web/streams");

  function toStream(source) {
    async function pull(controller) {
      const piece = await source.read();
      if (piece) controller.enqueue(piece);
      else controller.close();
    }
    return new (streams().ReadableStream)({ pull, cancel: () => source.cancel() }, { highWaterMark: 0 });
  }

  // A body. Its origin is bytes, a `ReadableStream`, or a source: `read()` gives a piece or nothing, and `cancel()`.
  class Content {
    isUsed = false;
    #whole;
    constructor(origin) {
      this.origin = origin;
    }
    get stream() {
      const source = this.origin;
      if (source instanceof Uint8Array) this.origin = streams().ReadableStream.from(source.length ? [source] : []);
      else if (!source.getReader) this.origin = toStream(source);
      return this.origin;
    }
    // It is kept, so a body can be read twice.
    whole() {
      this.isUsed = true;
      return (this.#whole ??= this.#gather());
    }
    async #gather() {
      const { origin } = this;
      if (origin instanceof Uint8Array) return origin;
      if (origin[USED]) throw new TypeError("the body has already been read as a stream");
      const pieces = [];
      if (origin.getReader) for await (const piece of origin) pieces.push(toBytes(piece));
      else for (let piece; (piece = await origin.read());) pieces.push(piece);
      return (this.origin = concat(pieces));
    }
    clone() {
      if (this.origin instanceof Uint8Array) return new Content(this.origin.slice());
      if (this.#whole) return new Content(streams().ReadableStream.from([this.#whole]));
      const [kept, given] = this.stream.tee();
      this.origin = kept;
      return new Content(given);
    }
  }

  // Gives a body's origin and its content type. A test with `instanceof` would load each class.
  function extract(body) {
    if (isBinary(body)) return [toBytes(body).slice()];
    const kind = body[Symbol.toStringTag];
    if (kind === "URLSearchParams") return [toBytes(body), "application/x-www-form-urlencoded;charset=UTF-8"];
    if (kind === "FormData") return host.load("web/form").encodeForm(body);
    if (kind === "Blob" || kind === "File") return [body[host.load("web/blob").BYTES].slice(), body.type];
    if (body[Symbol.asyncIterator]) return [body.getReader ? body : streams().ReadableStream.from(body)];
    return [toBytes(body), "text/plain;charset=UTF-8"];
  }

  class Message {
    #headers;
    constructor(body, headers) {
      this.#headers = new Headers(headers);
      if (body === undefined || body === null) return;
      const [origin, type] = extract(body);
      this[CONTENT] = new Content(origin);
      if (type && !this.#headers.has("content-type")) this.#headers.set("content-type", type);
    }
    get headers() {
      return this.#headers;
    }
    get body() {
      return this[CONTENT]?.stream ?? null;
    }
    get bodyUsed() {
      return Boolean(this[CONTENT]?.isUsed || this[CONTENT]?.origin[USED]);
    }
    async bytes() {
      return (await wholeOf(this)).slice();
    }
    async arrayBuffer() {
      return (await wholeOf(this)).slice().buffer;
    }
    async text() {
      const text = host.decode(await wholeOf(this));
      return text[0] === "\uFEFF" ? text.slice(1) : text;
    }
    async json() {
      return JSON.parse(await this.text());
    }
    async blob() {
      const { Blob } = host.load("web/blob");
      return new Blob([await wholeOf(this)], { type: this.headers.get("content-type") ?? "" });
    }
    async formData() {
      return host.load("web/form").decodeForm(await wholeOf(this), this.headers.get("content-type") ?? "");
    }
  }
  const wholeOf = (message) => message[CONTENT]?.whole() ?? new Uint8Array();

  function absolute(text, base) {
    const parts = host.url(String(text).toWellFormed(), base, undefined);
    if (!parts) throw new TypeError(`Invalid URL: ${text}`);
    return parts;
  }

  const SIGNAL = Symbol("signal");

  class Request extends Message {
    constructor(target, given) {
      const options = given ?? {};
      const old = target instanceof Request ? target : { url: target, method: "GET", redirect: "follow" };
      super(options.body, options.headers ?? old.headers);
      if (options.integrity) throw host.load("errors").unsupported("the option `integrity`");
      this[CONTENT] ??= old[CONTENT]?.clone();
      this[SIGNAL] = options.signal === undefined ? old[SIGNAL] : options.signal;
      this.url = absolute(old.url).href;
      this.method = (options.method ?? old.method).toUpperCase();
      this.redirect = options.redirect ?? old.redirect;
      // It means nothing without a browser's cookies, but packages look for it.
      this.credentials = options.credentials ?? old.credentials ?? "same-origin";
    }
    get signal() {
      return (this[SIGNAL] ??= new (host.load("web/abort").AbortController)().signal);
    }
    clone() {
      return new Request(this);
    }
    get [Symbol.toStringTag]() {
      return "Request";
    }
  }

  class Response extends Message {
    constructor(body, options) {
      const { status = 200, statusText = "", headers, url = "" } = options ?? {};
      if (!(status >= 200 && status <= 599)) throw new RangeError(`the status ${status} is not from 200 to 599`);
      super(body, headers);
      Object.assign(this, { status, statusText, url, ok: status < 300, redirected: false, type: "default" });
    }
    static json(value, options) {
      const headers = new Headers(options?.headers);
      if (!headers.has("content-type")) headers.set("content-type", "application/json");
      return new Response(JSON.stringify(value), { ...options, headers });
    }
    static redirect(url, status = 302) {
      return new Response(null, { status, headers: { location: absolute(url).href } });
    }
    static error() {
      return Object.assign(new Response(), { status: 0, ok: false, type: "error" });
    }
    clone() {
      return Object.assign(new Response(null, { headers: this.headers }), this, { [CONTENT]: this[CONTENT]?.clone() });
    }
    get [Symbol.toStringTag]() {
      return "Response";
    }
  }

  return { Request, Response, Content, CONTENT, SIGNAL, absolute };
};
