// What is known of a file. WASI has no owner, permissions or time of birth, so `Stats` lacks them.
(host) => {
  const { attempt, options } = host.load("files/paths");
  const unsupported = (what) => host.load("errors").unsupported(what);

  class Kind {
    #kind;
    constructor(kind) {
      this.#kind = kind;
    }
    isFile() {
      return this.#kind === "file";
    }
    isDirectory() {
      return this.#kind === "directory";
    }
    isSymbolicLink() {
      return this.#kind === "symlink";
    }
    static {
      // The host does not tell these apart.
      for (const name of ["isBlockDevice", "isCharacterDevice", "isFIFO", "isSocket"]) {
        this.prototype[name] = () => false;
      }
    }
  }

  class Stats extends Kind {
    constructor({ kind, size, atimeMs, mtimeMs }) {
      super(kind);
      Object.assign(this, { size, atimeMs, mtimeMs, atime: new Date(atimeMs), mtime: new Date(mtimeMs) });
    }
  }

  class Dirent extends Kind {
    constructor(name, kind, parentPath) {
      super(kind);
      Object.assign(this, { name, parentPath, path: parentPath });
    }
  }

  const statWith = (syscall, look) => (target, how) => {
    const { bigint, throwIfNoEntry = true } = options(how, "bigint", "throwIfNoEntry");
    if (bigint) throw unsupported("the option `bigint`");
    try {
      return new Stats(attempt(syscall, target, look));
    } catch (error) {
      if (throwIfNoEntry || !["ENOENT", "ENOTDIR"].includes(error.code)) throw error;
    }
  };

  // The only way to learn whether a file may be read or written is to open it.
  function access(path, mode = 0) {
    const { kind } = attempt("access", path, (file) => host.stat(file, true));
    const [runs, writes, reads] = [mode & 1, mode & 2, mode & 4];
    if (kind !== "file" && writes) throw unsupported("to ask whether a folder may be written");
    if (kind === "file" && runs) throw unsupported("to ask whether a file may be run");
    if (kind === "file" && (reads || writes)) {
      attempt("access", path, (file) => host.closeFd(host.open(file, writes ? "r+" : "r")));
    }
  }

  const pathWith = (syscall, look) => (path, how) => {
    const found = attempt(syscall, path, look);
    return host.load("encodings").present(host.encode(found), options(how, "encoding").encoding ?? "utf8");
  };

  return {
    Dirent,
    Stats,
    access,
    stat: statWith("stat", (path) => host.stat(path, true)),
    lstat: statWith("lstat", (path) => host.stat(path, false)),
    fstat: statWith("fstat", host.statFd),
    readlink: pathWith("readlink", host.readLink),
    realpath: pathWith("realpath", host.realPath),
  };
};
