// Whole files.
(host) => {
  const { attempt, checkMode, options } = host.load("files/paths");
  const descriptors = () => host.load("files/descriptors");

  // `file` is a path or a descriptor.
  function withFile(file, flag, work) {
    if (typeof file === "number") return work(file);
    const fd = descriptors().open(file, flag);
    try {
      return work(fd);
    } finally {
      descriptors().close(fd);
    }
  }

  function readRest(fd) {
    const pieces = [];
    do pieces.push(attempt("read", fd, () => host.readFd(fd, 1 << 20, undefined)));
    while (pieces.at(-1).length);
    return host.load("bytes").concat(pieces);
  }

  function readFile(file, how) {
    const { encoding, flag = "r" } = options(how, "encoding", "flag", "signal");
    const isPlain = flag === "r" && typeof file !== "number";
    const bytes = isPlain ? attempt("open", file, host.read) : withFile(file, flag, readRest);
    return /^utf-?8$/.test(encoding) ? host.decode(bytes) : host.load("encodings").present(bytes, encoding);
  }

  function write(file, data, how, usualFlag) {
    const { encoding, flag = usualFlag, mode } = options(how, "encoding", "flag", "mode", "signal");
    checkMode(mode, 0o644);
    // Unlike in Node, any other value is written as its text.
    const isEncoded = typeof data === "string" && encoding;
    const bytes = isEncoded ? host.load("encodings").dataBytes(data, encoding) : host.load("bytes").toBytes(data);
    // Unlike in Node, this makes missing folders, and nobody sees half of the file.
    if (flag === "w" && typeof file !== "number") attempt("open", file, (path) => host.write(path, bytes));
    else withFile(file, flag, (fd) => attempt("write", fd, () => host.writeFd(fd, bytes, undefined)));
  }

  function copyFile(from, to, mode = 0) {
    const bytes = attempt("copyfile", from, host.read);
    // The lowest bit is COPYFILE_EXCL.
    write(to, bytes, undefined, mode & 1 ? "wx" : "w");
  }

  function exists(path) {
    try {
      return Boolean(attempt("stat", path, (file) => host.stat(file, true)));
    } catch {
      return false;
    }
  }

  return {
    copyFile,
    exists,
    readFile,
    writeFile: (file, data, how) => write(file, data, how, "w"),
    appendFile: (file, data, how) => write(file, data, how, "a"),
    truncate: (path, length) => withFile(path, "r+", (fd) => descriptors().ftruncate(fd, length)),
  };
};
