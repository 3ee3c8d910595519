// Folders, and the names in them.
(host) => {
  const { attempt, checkMode, failure, options, toPath } = host.load("files/paths");
  const unsupported = (what) => host.load("errors").unsupported(what);
  const inside = (folder, name) => `${folder.replace(/\/$/, "")}/${name}`;
  const list = (path) => attempt("scandir", path, host.list).sort(([one], [other]) => (one < other ? -1 : 1));

  // Gives nothing if the path is missing.
  function kindOf(path, syscall = "lstat") {
    try {
      return attempt(syscall, path, (file) => host.stat(file, false)).kind;
    } catch (error) {
      if (error.code !== "ENOENT") throw error;
    }
  }

  function mkdir(path, how) {
    const { recursive, mode } = typeof how === "object" ? options(how, "recursive", "mode") : { mode: how };
    checkMode(mode, 0o755);
    if (!recursive) return void attempt("mkdir", path, host.makeFolder);
    // Node gives the first folder that it made.
    let first;
    for (let at = toPath(path); at && !kindOf(at, "mkdir"); at = at.replace(/\/*[^/]*\/*$/, "")) first = at;
    attempt("mkdir", path, host.makeFolders);
    return first && host.load("node/path").resolve(first);
  }

  function mkdtemp(prefix) {
    const path = toPath(prefix) + host.random(6).toBase64().replace(/[+/]/g, "x").slice(0, 6);
    attempt("mkdtemp", path, host.makeFolder);
    return path;
  }

  function readdir(path, how) {
    const { encoding, recursive, withFileTypes } = options(how, "encoding", "recursive", "withFileTypes");
    if (encoding && !/^utf-?8$/i.test(encoding)) throw unsupported(`a name in the encoding ${encoding}`);
    const Dirent = withFileTypes && host.load("files/status").Dirent;
    const found = [];
    const folders = [[toPath(path), ""]];
    for (const [folder, prefix] of folders) {
      for (const [name, kind] of list(folder)) {
        found.push(Dirent ? new Dirent(name, kind, folder) : prefix + name);
        if (recursive && kind === "directory") folders.push([inside(folder, name), `${prefix}${name}/`]);
      }
    }
    return found;
  }

  const unlink = (path) => void attempt("unlink", path, host.remove);

  function removeAll(path, kind) {
    if (kind !== "directory") return unlink(path);
    for (const [name, itsKind] of list(path)) removeAll(inside(path, name), itsKind);
    attempt("rmdir", path, host.removeFolder);
  }

  function rm(given, how) {
    const { force, recursive } = options(how, "force", "recursive", "maxRetries", "retryDelay");
    const path = toPath(given);
    const kind = kindOf(path);
    if (!kind && !force) throw failure("ENOENT", "lstat", path);
    if (kind === "directory" && !recursive) {
      throw Object.assign(failure("EISDIR", "rm", path), { code: "ERR_FS_EISDIR" });
    }
    if (kind) removeAll(path, kind);
  }

  function cp(source, target, how) {
    const given = options(how, "recursive", "force", "errorOnExist", "filter");
    const { recursive, force = true, errorOnExist, filter } = given;
    const { resolve } = host.load("node/path");
    function copy(from, to, kind) {
      const isWanted = filter ? filter(from, to) : true;
      if (isWanted?.then) throw unsupported("an async `filter`");
      if (!isWanted) return;
      if (kind === "symlink" || kind === "other") throw unsupported(`to copy the link or device ${from}`);
      if (kind === "directory") {
        if (!recursive) throw Object.assign(failure("EISDIR", "cp", from), { code: "ERR_FS_EISDIR" });
        attempt("mkdir", to, host.makeFolders);
        for (const [name, itsKind] of list(from)) copy(inside(from, name), inside(to, name), itsKind);
      } else if (force || !kindOf(to)) host.load("files/whole").copyFile(from, to);
      else if (errorOnExist) throw failure("EEXIST", "cp", to);
    }
    const [from, to] = [toPath(source), toPath(target)];
    if (inside(resolve(to), "").startsWith(inside(resolve(from), ""))) throw failure("EINVAL", "cp", from, to);
    copy(from, to, kindOf(from));
  }

  return {
    cp,
    mkdir,
    mkdtemp,
    readdir,
    rm,
    unlink,
    rmdir: (path, how) => void (how?.recursive ? rm(path, how) : attempt("rmdir", path, host.removeFolder)),
    rename: (from, to) => void attempt("rename", from, (path) => host.rename(path, toPath(to)), toPath(to)),
  };
};
