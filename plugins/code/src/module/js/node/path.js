// `node:path`, for POSIX.
(host) => {
  function text(path) {
    if (typeof path !== "string") throw host.load("errors").wrongType("path", "a string");
    return path;
  }
  const isAbsolute = (path) => text(path).startsWith("/");

  // The names in a path, less `.` and whatever `..` undoes.
  function names(path) {
    const kept = [];
    for (const name of path.split("/")) {
      if (name === "" || name === ".") continue;
      if (name !== "..") kept.push(name);
      else if (kept.length && kept.at(-1) !== "..") kept.pop();
      else if (path[0] !== "/") kept.push(name);
    }
    return kept;
  }

  function normalize(path) {
    const root = isAbsolute(path) ? "/" : "";
    const rest = names(path).join("/");
    if (root && !rest) return root;
    return root + (rest || ".") + (path.endsWith("/") ? "/" : "");
  }

  function resolve(...paths) {
    const last = paths.findLastIndex(isAbsolute);
    const whole = last < 0 ? [host.env.PWD, ...paths] : paths.slice(last);
    return `/${names(`/${whole.join("/")}`).join("/")}`;
  }

  function relative(from, to) {
    const [start, end] = [names(resolve(from)), names(resolve(to))];
    let shared = 0;
    while (shared < start.length && start[shared] === end[shared]) shared++;
    return [...start.slice(shared).fill(".."), ...end.slice(shared)].join("/");
  }

  function parse(path) {
    const root = isAbsolute(path) ? "/" : "";
    const trimmed = path.endsWith("/") ? path.replace(/\/+$/, "") : path;
    const slash = trimmed.lastIndexOf("/");
    const base = trimmed.slice(slash + 1);
    const dot = base.lastIndexOf(".");
    const ext = dot > 0 && base !== ".." ? base.slice(dot) : "";
    const dir = slash > 0 ? trimmed.slice(0, slash) : root;
    return { root, dir, base, ext, name: base.slice(0, base.length - ext.length) };
  }

  function basename(path, suffix) {
    const { base } = parse(path);
    if (path === suffix) return "";
    return suffix && base !== suffix && base.endsWith(suffix) ? base.slice(0, -suffix.length) : base;
  }

  function format({ root = "", dir, base, name = "", ext = "" }) {
    const file = base || name + (ext && !ext.startsWith(".") ? `.${ext}` : ext);
    return dir && dir !== root ? `${dir}/${file}` : root + file;
  }

  const path = {
    sep: "/",
    delimiter: ":",
    basename,
    dirname: (path) => parse(path).dir || ".",
    extname: (path) => parse(path).ext,
    format,
    isAbsolute,
    join: (...paths) => normalize(paths.filter(text).join("/")),
    normalize,
    parse,
    relative,
    resolve,
    toNamespacedPath: (path) => path,
    win32: { sep: "\\", delimiter: ";" },
  };
  // Packages name these when they load, and call them only on Windows.
  for (const name of Object.keys(path)) {
    path.win32[name] ??= () => {
      throw host.load("errors").unsupported(`path.win32.${name}`);
    };
  }
  path.posix = path;
  return path;
};
