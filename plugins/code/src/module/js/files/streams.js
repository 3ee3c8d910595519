// Files as Node's streams.
(host) => {
  const { checkMode, options } = host.load("files/paths");
  const files = host.load("files/descriptors");
  const { Readable, Writable } = host.load("node/stream");
  const { Buffer } = host.load("node/buffer");
  const OPTIONS = ["autoClose", "emitClose", "encoding", "fd", "flags", "highWaterMark", "mode", "signal", "start"];

  // What a stream does to open and to close its file.
  function lifetime(path, { fd, flags, mode, autoClose = true }, usualFlags) {
    checkMode(mode, 0o644);
    return {
      autoDestroy: autoClose,
      construct(done) {
        this.fd = fd?.fd ?? fd ?? files.open(path, flags ?? usualFlags);
        this.pending = false;
        done();
        this.emit("open", this.fd);
        this.emit("ready");
      },
      destroy(error, done) {
        if (fd?.close) fd.close();
        else if (this.fd !== null) files.close(this.fd);
        this.fd = null;
        done(error);
      },
    };
  }

  class ReadStream extends Readable {
    #position;
    #left;
    constructor(path, how) {
      const given = options(how, ...OPTIONS, "end");
      super({ ...given, highWaterMark: given.highWaterMark ?? 65536, ...lifetime(path, given, "r") });
      Object.assign(this, { path, fd: null, pending: true, bytesRead: 0 });
      this.#position = given.start;
      this.#left = (given.end ?? Infinity) + 1 - (given.start ?? 0);
    }
    _read(size) {
      const buffer = Buffer.alloc(Math.min(size, this.#left));
      const count = files.read(this.fd, buffer, 0, buffer.length, this.#position);
      if (this.#position !== undefined) this.#position += count;
      this.#left -= count;
      this.bytesRead += count;
      this.push(count ? buffer.subarray(0, count) : null);
    }
    close(done) {
      if (done) host.load("node/stream").finished(this, () => done());
      this.destroy();
    }
  }

  class WriteStream extends Writable {
    #position;
    constructor(path, how) {
      const given = options(how, ...OPTIONS);
      super({ ...given, defaultEncoding: given.encoding, ...lifetime(path, given, "w") });
      Object.assign(this, { path, fd: null, pending: true, bytesWritten: 0 });
      this.#position = given.start;
    }
    _write(chunk, _, done) {
      try {
        files.write(this.fd, chunk, 0, chunk.length, this.#position);
      } catch (error) {
        return done(error);
      }
      if (this.#position !== undefined) this.#position += chunk.length;
      this.bytesWritten += chunk.length;
      done();
    }
    close(done) {
      if (done) host.load("node/stream").finished(this, done);
      this.end();
    }
  }

  return { ReadStream, WriteStream };
};
