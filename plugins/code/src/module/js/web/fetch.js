// `fetch`: the host sends one request, and redirects and decoding happen here.
(host) => {
  const { Exchange } = host.load("web/exchange");
  const { Request, Response, Content, CONTENT, SIGNAL, absolute } = host.load("web/messages");
  const MAX_REDIRECTS = 20;
  const REDIRECTS = [301, 302, 303, 307, 308];
  const WITHOUT_BODY = [204, 205, 304];
  const CREDENTIALS = ["authorization", "proxy-authorization", "cookie", "host"];
  const ABOUT_BODY = ["content-type", "content-length", "content-encoding", "content-language", "content-location"];

  function decompress(bytes, coding) {
    if (coding === "br" || coding === "zstd") throw new Error(`the content encoding ${coding} is not supported here`);
    if (coding === "gzip" || coding === "x-gzip") return host.decompress("gzip", bytes);
    if (coding !== "deflate") return bytes;
    // Some servers leave out zlib's header.
    return host.decompress((bytes[0] & 15) === 8 ? "deflate" : "deflate-raw", bytes);
  }

  // The host decompresses only whole data, so such a body comes in one piece.
  function decoded(exchange, codings, fail) {
    async function read() {
      const bytes = await new Content(exchange).whole();
      if (bytes.length === 0) return undefined;
      try {
        return codings.reduceRight(decompress, bytes);
      } catch (error) {
        throw fail(error.message);
      }
    }
    return { read, cancel: () => exchange.cancel() };
  }

  function toResponse(exchange, { status, fields }, method, fail) {
    const response = Object.assign(new Response(null, { headers: fields }), { status, type: "basic" });
    response.ok = status >= 200 && status < 300;
    response.statusText = status === 200 ? "OK" : (host.load("web/statuses")[status] ?? "");
    if (method === "HEAD" || WITHOUT_BODY.includes(status)) return response;
    const codings = response.headers
      .get("content-encoding")
      ?.toLowerCase()
      .match(/gzip|deflate|\bbr\b|zstd/g);
    response[CONTENT] = new Content(codings ? decoded(exchange, codings, fail) : exchange);
    return response;
  }

  // A stream that never ends must not outlast the signal.
  function wholeBody(content, signal) {
    return new Promise((resolve, reject) => {
      const abort = () => reject(signal.reason);
      signal?.addEventListener("abort", abort);
      content
        .whole()
        .then(resolve, reject)
        .then(() => signal?.removeEventListener("abort", abort));
    });
  }

  async function send(request, fail) {
    let { method, url, headers, redirect, [SIGNAL]: signal, [CONTENT]: content } = request;
    signal?.throwIfAborted();
    // Some APIs refuse a request without one.
    if (!headers.has("user-agent")) headers.set("user-agent", "tidecell-plugin");
    if (!headers.has("accept")) headers.set("accept", "*/*");
    let body = content?.origin ?? new Uint8Array();
    if (!(body instanceof Uint8Array)) body = await wholeBody(content, signal);

    for (let hops = 0; hops <= MAX_REDIRECTS; hops++) {
      signal?.throwIfAborted();
      url = url.split("#", 1)[0];
      const exchange = new Exchange([method, url, [...headers], body], signal, fail);
      const response = toResponse(exchange, await exchange.read(), method, fail);
      const { status } = response;
      const location = REDIRECTS.includes(status) && response.headers.get("location");
      if (!location || redirect === "manual") return Object.assign(response, { url, redirected: hops > 0 });
      exchange.cancel();
      if (redirect === "error") throw fail(`${url} redirects`);
      const next = absolute(location, url);
      if (next.origin !== absolute(url).origin) CREDENTIALS.forEach((name) => headers.delete(name));
      if ((status === 303 && method !== "HEAD") || (status < 303 && method === "POST")) {
        [method, body] = ["GET", new Uint8Array()];
        ABOUT_BODY.forEach((name) => headers.delete(name));
      }
      url = next.href;
    }
    throw fail(`${url} redirects too often`);
  }

  async function fetch(target, options) {
    // By the time it fails, the author's line has left the stack.
    const { stack } = new Error();
    const fail = (reason) => Object.assign(new TypeError(`fetch failed: ${reason}`), { stack });
    const request = new Request(target, options);
    const answer = send(request, fail);
    // The end of the call would abort it, and what it was to change would be left to chance.
    if (request.method !== "GET" && request.method !== "HEAD") {
      const { unfinished } = host.load("driver");
      const forget = () => unfinished.delete(settled);
      const settled = answer.then(forget, forget);
      unfinished.add(settled);
    }
    return answer;
  }

  return { fetch };
};
