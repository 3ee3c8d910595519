// Where `fs/promises` is more than its synchronous twin: open files, and data that comes in pieces.
(host) => {
  const fs = host.load("node/fs");

  class FileHandle {
    constructor(fd) {
      this.fd = fd;
    }
    async read(...args) {
      if (!ArrayBuffer.isView(args[0])) args.unshift(args[0]?.buffer ?? host.load("node/buffer").Buffer.alloc(16384));
      return { bytesRead: fs.readSync(this.fd, ...args), buffer: args[0] };
    }
    async write(...args) {
      return { bytesWritten: fs.writeSync(this.fd, ...args), buffer: args[0] };
    }
    async close() {
      if (this.fd !== -1) fs.closeSync(this.fd);
      this.fd = -1;
    }
    createReadStream(how) {
      return fs.createReadStream(undefined, { ...how, fd: this });
    }
    createWriteStream(how) {
      return fs.createWriteStream(undefined, { ...how, fd: this });
    }
    readLines(how) {
      return host.load("node/readline").createInterface({ input: this.createReadStream(how) });
    }
    static {
      for (const name of ["readFile", "writeFile", "appendFile"]) {
        this.prototype[name] = function (...args) {
          return fs.promises[name](this, ...args);
        };
      }
      for (const name of ["stat", "truncate", "sync", "datasync", "chmod", "chown", "utimes"]) {
        this.prototype[name] = async function (...args) {
          return fs[`f${name}Sync`](this.fd, ...args);
        };
      }
      this.prototype[Symbol.asyncDispose ?? "close"] = this.prototype.close;
    }
  }

  async function run(name, work, [target, ...rest]) {
    if (name === "open") return new FileHandle(work(target, ...rest));
    const [data, how] = rest;
    const isInPieces = data?.[Symbol.asyncIterator] || Array.isArray(data) || data?.next;
    if ((name === "writeFile" || name === "appendFile") && isInPieces) {
      const { dataBytes } = host.load("encodings");
      const encoding = typeof how === "string" ? how : how?.encoding;
      rest[0] = host.load("bytes").concat(await Array.fromAsync(data, (piece) => dataBytes(piece, encoding)));
    }
    return work(target instanceof FileHandle ? target.fd : target, ...rest);
  }

  return { run };
};
