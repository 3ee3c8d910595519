// `FormData`, and its form as a body.
(host) => {
  const { concat, toBytes } = host.load("bytes");
  const { Blob, File, BYTES } = host.load("web/blob");
  const { Pairs } = host.load("web/pairs");

  function toEntry(value, filename) {
    if (!(value instanceof Blob)) return String(value);
    if (value instanceof File && filename === undefined) return value;
    return new File([value], filename ?? "blob", { type: value.type, lastModified: value.lastModified });
  }

  class FormData extends Pairs {
    append(name, value, filename) {
      super.append(name, toEntry(value, filename));
    }
    set(name, value, filename) {
      super.set(name, toEntry(value, filename));
    }
    get [Symbol.toStringTag]() {
      return "FormData";
    }
  }

  const quote = (text) => `"${text.replace(/["\r\n]/g, encodeURIComponent)}"`;
  const unquote = (text) => text?.replace(/%(22|0D|0A)/g, decodeURIComponent);
  const withCrLf = (text) => text.replace(/\r\n?|\n/g, "\r\n");

  // Gives the bytes and their content type.
  function encodeForm(form) {
    const boundary = `----tidecell${host.random(16).toHex()}`;
    const parts = [];
    for (const [name, value] of form) {
      parts.push(`--${boundary}\r\nContent-Disposition: form-data; name=${quote(withCrLf(name))}`);
      if (value instanceof File) {
        parts.push(`; filename=${quote(value.name)}\r\nContent-Type: ${value.type || "application/octet-stream"}`);
      }
      parts.push("\r\n\r\n", value[BYTES] ?? withCrLf(value), "\r\n");
    }
    parts.push(`--${boundary}--\r\n`);
    return [concat(parts.map((part) => toBytes(part))), `multipart/form-data; boundary=${boundary}`];
  }

  function decodeForm(bytes, type) {
    const form = new FormData();
    if (/^application\/x-www-form-urlencoded/i.test(type)) {
      for (const pair of new (host.load("web/url").URLSearchParams)(host.decode(bytes))) form.append(...pair);
      return form;
    }
    const boundary = type.match(/^multipart\/form-data.*boundary="?([^";]+)/i)?.[1];
    if (!boundary) throw new TypeError(`a body of the type "${type}" is no form`);
    // As Latin-1, each byte is one letter.
    const { encode, decode } = host.load("encodings").encoding("latin1");
    for (const part of `\r\n${decode(bytes)}`.split(`\r\n--${boundary}`).slice(1, -1)) {
      const gap = part.indexOf("\r\n\r\n");
      const head = host.decode(encode(part.slice(0, gap)));
      const content = encode(part.slice(gap + 4));
      const name = unquote(head.match(/; *name="([^"]*)"/i)?.[1]);
      if (gap < 0 || name === undefined) throw new TypeError("a part of the form has no name");
      const filename = unquote(head.match(/; *filename="([^"]*)"/i)?.[1]);
      const type = head.match(/^content-type: *(.*)/im)?.[1] ?? "text/plain";
      form.append(name, filename === undefined ? host.decode(content) : new File([content], filename, { type }));
    }
    return form;
  }

  return { FormData, encodeForm, decodeForm };
};
