// What all of `fs` does with its arguments and with the host's errors.
(host) => {
  const WORDS = {
    EACCES: [13, "permission denied"],
    EBADF: [9, "bad file descriptor"],
    EEXIST: [17, "file already exists"],
    EINVAL: [22, "invalid argument"],
    EISDIR: [21, "illegal operation on a directory"],
    ELOOP: [40, "too many symbolic links encountered"],
    ENOENT: [2, "no such file or directory"],
    ENOTDIR: [20, "not a directory"],
    ENOTEMPTY: [39, "directory not empty"],
    EPERM: [1, "operation not permitted"],
    EXDEV: [18, "cross-device link not permitted"],
  };

  function toPath(path) {
    if (typeof path === "string") return path.toWellFormed();
    if (path instanceof Uint8Array) return host.decode(path);
    if (path?.href) return host.load("node/url").fileURLToPath(path);
    throw host.load("errors").wrongType("path", "a string, a Buffer or a URL");
  }

  // `reason` is the host's. For a refusal it stays, since it may name a missing grant.
  function failure(code, syscall, path, dest, reason = "") {
    const [number, words] = WORDS[code] ?? [5, reason];
    const places = [path, dest].filter((place) => place !== undefined).map((place) => ` '${place}'`);
    const detail = reason && (code === "EACCES" || code === "EPERM") ? ` (${reason})` : "";
    const error = new Error(`${code}: ${words}, ${syscall}${places.join(" ->")}${detail}`);
    return Object.assign(error, { errno: -number, code, syscall }, path !== undefined && { path }, dest && { dest });
  }

  // Calls `work` with the path as text, or with a descriptor, and words its failure as Node does.
  function attempt(syscall, target, work, dest) {
    const path = typeof target === "number" ? undefined : toPath(target);
    // To the host, an empty path is the workspace.
    if (path === "") throw failure("ENOENT", syscall, path, dest);
    try {
      return work(path ?? target);
    } catch (error) {
      throw error.code ? failure(error.code, syscall, path, dest, error.message) : error;
    }
  }

  // WASI has no permissions, so only a mode that a new file or folder has anyway is honoured.
  function checkMode(mode, usual) {
    if (mode === undefined || mode === null) return;
    const bits = typeof mode === "string" ? parseInt(mode, 8) : mode;
    if ((bits & ~0o022) !== usual) throw host.load("errors").unsupported("the option `mode`");
  }

  function options(given, ...known) {
    const all = typeof given === "string" ? { encoding: given } : (given ?? {});
    if (Object.keys(all).some((name) => !known.includes(name))) host.load("errors").refuseOthers(all, known);
    if (all.signal?.aborted) throw host.load("errors").aborted(all.signal);
    return all;
  }

  return { attempt, checkMode, failure, options, toPath };
};
