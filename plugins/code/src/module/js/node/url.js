// `node:url`.
(host) => {
  const { URL, URLSearchParams } = host.load("web/url");
  const { coded, missing, refuseOthers } = host.load("errors");
  const query = () => host.load("node/querystring");

  function fileURLToPath(given) {
    const { protocol, hostname, pathname } = new URL(given);
    if (protocol !== "file:") throw coded(TypeError, "ERR_INVALID_URL_SCHEME", "The URL must be of scheme file");
    if (hostname) throw coded(TypeError, "ERR_INVALID_FILE_URL_HOST", "A file URL's host must be localhost or empty");
    if (/%2f/i.test(pathname)) throw coded(TypeError, "ERR_INVALID_FILE_URL_PATH", "A file URL cannot hold %2F");
    return decodeURIComponent(pathname);
  }

  function pathToFileURL(path) {
    const whole = host
      .load("node/path")
      .resolve(path)
      .replace(/\/?$/, (slash) => (path.endsWith("/") ? "/" : slash));
    return new URL(`file://${whole.replace(/[%\\?#\s]/g, encodeURIComponent)}`);
  }

  // The older API, which also takes a URL that is relative.
  function parse(text, parsesQuery) {
    const [, scheme, slashes, auth, place, pathname, search, hash] = text
      .trim()
      .replace(/[ "<>`{|}^]/g, encodeURIComponent)
      .match(/^(?:([a-z][a-z\d+.-]*:)(?:(\/\/)(?:([^/?#]*)@)?([^/?#]*))?)?([^?#]*)(\?[^#]*)?(#.*)?$/is);
    const [, hostname, port] = place?.toLowerCase().match(/^\[?(.*?)\]?(?::(\d+))?$/) ?? [];
    const url = {
      protocol: scheme?.toLowerCase(),
      slashes: slashes && true,
      auth: auth && decodeURIComponent(auth),
      host: place?.toLowerCase(),
      port,
      hostname,
      hash,
      search,
      query: parsesQuery ? query().parse(search?.slice(1)) : search?.slice(1),
      pathname: pathname || (place && /^(https?|ftp|wss?):$/i.test(scheme) ? "/" : null),
    };
    url.path = (url.pathname ?? "") + (search ?? "") || null;
    url.href = format(url);
    for (const name in url) url[name] ??= null;
    return url;
  }

  const begun = (mark, text) => (!text ? "" : text.startsWith(mark) ? text : mark + text);

  function format(url, options = {}) {
    refuseOthers(options, []);
    if (url instanceof URL) return url.href;
    if (typeof url === "string") return parse(url).href;
    const protocol = url.protocol ? url.protocol.replace(/:?$/, ":") : "";
    const name = url.hostname?.includes(":") ? `[${url.hostname}]` : url.hostname;
    const place = url.host || (name ? name + (url.port ? `:${url.port}` : "") : "");
    const auth = url.auth && place ? `${encodeURIComponent(url.auth).replaceAll("%3A", ":")}@` : "";
    const hasSlashes = url.slashes || protocol === "file:" || (place && /^(https?|ftp|wss?):$/.test(protocol));
    const path = (url.pathname ?? "").replace(/[?#]/g, encodeURIComponent);
    const rest = begun("?", url.search || query().stringify(url.query)) + begun("#", url.hash);
    return protocol + (hasSlashes ? `//${auth}${place}${begun("/", path)}` : auth + place + path) + rest;
  }

  function resolve(from, to) {
    const { href } = new URL(to, new URL(from, "none:///"));
    return href.replace(from.startsWith("/") || to.startsWith("/") ? /^none:\/\// : /^none:\/\/\//, "");
  }

  return {
    URL,
    URLSearchParams,
    domainToASCII: (domain) => URL.parse(`http://${domain}`)?.hostname ?? "",
    fileURLToPath,
    format,
    parse,
    pathToFileURL,
    resolve,
    ...missing("url", "domainToUnicode urlToHttpOptions"),
  };
};
