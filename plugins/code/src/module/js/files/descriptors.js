// Open files.
(host) => {
  const { attempt, checkMode } = host.load("files/paths");
  const { toBytes } = host.load("bytes");
  // With the numbers that `fs.constants` make for them.
  const FLAGS = { r: 0, "r+": 2, w: 577, wx: 705, "w+": 578, a: 1089, ax: 1217, "a+": 1090 };
  // Each of these means the file's own position.
  const place = (position) => (position === null || !(position >= 0) ? undefined : Number(position));

  function open(path, flags, mode) {
    checkMode(mode, 0o644);
    const flag = Object.keys(FLAGS).find((name) => name === (flags ?? "r") || FLAGS[name] === flags);
    if (!flag) throw host.load("errors").unsupported(`the flag \`${flags}\``);
    return attempt("open", path, (file) => host.open(file, flag));
  }

  // The part of a buffer and the position that the arguments name, whether one by one or in an object.
  function span(buffer, rest) {
    const named = typeof rest[0] === "object" && rest[0];
    const [offset, length, position] = named ? [named.offset, named.length, named.position] : rest;
    const bytes = toBytes(buffer).subarray(offset ?? 0);
    if (length > bytes.length || length < 0) throw host.load("errors").outOfRange("length", length);
    return [bytes.subarray(0, length ?? undefined), place(position)];
  }

  function read(fd, buffer, ...rest) {
    const [target, position] = span(buffer, rest);
    const bytes = attempt("read", fd, () => host.readFd(fd, target.length, position));
    target.set(bytes);
    return bytes.length;
  }

  function write(fd, data, ...rest) {
    const isText = typeof data === "string";
    const [bytes, position] = isText ? [host.load("encodings").dataBytes(data, rest[1]), rest[0]] : span(data, rest);
    attempt("write", fd, () => host.writeFd(fd, bytes, place(position)));
    return bytes.length;
  }

  return {
    open,
    read,
    write,
    close: (fd) => void attempt("close", fd, host.closeFd),
    ftruncate: (fd, length = 0) => void attempt("ftruncate", fd, () => host.truncateFd(fd, length)),
  };
};
