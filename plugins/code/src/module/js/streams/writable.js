// Node's `Writable`.
(host) => {
  const { LIFE, Stream, callHook, destroyIfDone, extend, lifetime, notImplemented, setUp, sideOptions, toBuffer } =
    host.load("streams/base");
  const { coded } = host.load("errors");
  const { nextTick } = host.load("loop");
  const IS_WRITABLE = Symbol("is writable");
  const destroyed = () => coded(Error, "ERR_STREAM_DESTROYED", "Cannot call write after a stream was destroyed");

  function Writable(given) {
    if (!(this instanceof Writable)) return new Writable(given);
    const options = given ?? {};
    const state = {
      ...sideOptions(options, "writable"),
      decodeStrings: options.decodeStrings !== false,
      defaultEncoding: options.defaultEncoding ?? "utf8",
      ...{ corked: 0, ended: false, finished: false, needDrain: false },
      queue: [],
      // The callbacks of `end`.
      onFinish: [],
      dropQueue: () => {
        const waiting = [...state.queue.splice(0).map((write) => write.done), ...state.onFinish.splice(0)];
        for (const done of waiting) done?.(this.errored ?? destroyed());
      },
    };
    this._writableState = state;
    setUp(this, options, ["write", "writev", "final"], advance);
  }

  // A duplex stream is a `Writable` too, though it can only extend `Readable`.
  Object.defineProperty(Writable, Symbol.hasInstance, {
    value(object) {
      return this.prototype.isPrototypeOf(object) || (this === Writable && Boolean(object?.[IS_WRITABLE]));
    },
  });

  // Hands the queue to `_write`, one piece at a time. It loops, as recursion would overflow on a long queue.
  function advance(stream) {
    const state = stream._writableState;
    if (state.isAdvancing || !stream[LIFE].isReady) return;
    state.isAdvancing = true;
    try {
      while (state.queue.length && !state.writing && !state.corked && !stream.destroyed) writeNext(stream, state);
    } finally {
      state.isAdvancing = false;
    }
    if (state.length === 0 && (state.ended || state.needDrain)) nextTick(settle, stream, state);
  }

  function writeNext(stream, state) {
    const writes = state.queue.splice(0, stream._writev ? Infinity : 1);
    function written(error) {
      state.writing = false;
      for (const { size, done } of writes) {
        state.length -= size;
        if (done) nextTick(done, error ?? null);
      }
      if (error) stream.destroy(error);
      else advance(stream);
    }
    state.writing = true;
    if (writes.length > 1)
      stream._writev(
        writes.map(({ chunk, encoding }) => ({ chunk, encoding })),
        written,
      );
    else stream._write(writes[0].chunk, writes[0].encoding, written);
  }

  // With nothing left to write, the stream asks for more or finishes.
  function settle(stream, state) {
    if (state.writing || state.queue.length || state.isFinishing || stream.destroyed) return;
    if (!state.ended) {
      if (!state.needDrain) return;
      state.needDrain = false;
      return void stream.emit("drain");
    }
    state.isFinishing = true;
    function finish() {
      if (stream.destroyed) return;
      state.finished = true;
      for (const done of state.onFinish.splice(0)) done(null);
      stream.emit("finish");
      destroyIfDone(stream);
    }
    callHook(
      (done) => (stream._final ? stream._final(done) : done()),
      (error) => (error ? stream.destroy(error) : (stream.emit("prefinish"), nextTick(finish))),
    );
  }

  const writing = {
    [IS_WRITABLE]: true,
    _write(chunk, encoding, done) {
      if (!this._writev) throw notImplemented("_write()");
      this._writev([{ chunk, encoding }], done);
    },
    write(chunk, encoding, done) {
      const state = this._writableState;
      if (typeof encoding === "function") [encoding, done] = [undefined, encoding];
      if (chunk === null) throw coded(TypeError, "ERR_STREAM_NULL_VALUES", "May not write null values to stream");
      encoding ||= state.defaultEncoding;
      if (!state.objectMode && (state.decodeStrings || typeof chunk !== "string")) {
        [chunk, encoding] = [toBuffer(chunk, encoding), "buffer"];
      }
      if (state.ended || this.destroyed) {
        const error = state.ended ? coded(Error, "ERR_STREAM_WRITE_AFTER_END", "write after end") : destroyed();
        if (done) nextTick(done, error);
        this.destroy(error);
        return false;
      }
      const size = state.objectMode ? 1 : chunk.length;
      state.length += size;
      const hasRoom = state.length < state.highWaterMark;
      state.needDrain ||= !hasRoom;
      state.queue.push({ chunk, encoding, done, size });
      advance(this);
      return hasRoom && !this.destroyed;
    },
    end(...args) {
      const state = this._writableState;
      const done = typeof args.at(-1) === "function" ? args.pop() : undefined;
      if (args[0] !== undefined && args[0] !== null) this.write(args[0], args[1]);
      if (done && (state.finished || this.destroyed)) nextTick(done, this.errored);
      else if (done) state.onFinish.push(done);
      Object.assign(state, { ended: true, corked: 0 });
      advance(this);
      return this;
    },
    cork() {
      this._writableState.corked++;
    },
    uncork() {
      if (this._writableState.corked) this._writableState.corked--;
      advance(this);
    },
    setDefaultEncoding(encoding) {
      this._writableState.defaultEncoding = encoding;
      return this;
    },
    get writable() {
      const state = this._writableState;
      return Boolean(state) && state.writable !== false && !this.destroyed && !state.ended;
    },
    set writable(value) {
      if (this._writableState) this._writableState.writable = value;
    },
  };
  for (const key of ["corked", "ended", "finished", "highWaterMark", "length", "needDrain", "objectMode"]) {
    Object.defineProperty(writing, `writable${key[0].toUpperCase()}${key.slice(1)}`, {
      configurable: true,
      get() {
        return this._writableState?.[key];
      },
    });
  }
  extend(Writable, Stream, lifetime, writing);

  Writable.fromWeb = (stream, options) => {
    const writer = stream.getWriter();
    const then = (promise, done) => void promise.then(() => done(), done);
    return new Writable({
      ...options,
      write: (chunk, _, done) => then(writer.write(chunk), done),
      final: (done) => then(writer.close(), done),
      destroy: (error, done) => then(writer.abort(error), () => done(error)),
    });
  };
  Writable.toWeb = (stream) => {
    const until = (work) => new Promise((resolve, reject) => work((error) => (error ? reject(error) : resolve())));
    return new (host.load("web/streams").WritableStream)({
      start: (controller) => void stream.on("error", (error) => controller.error(error)),
      write: (chunk) => until((done) => stream.write(chunk, done)),
      close: () => until((done) => stream.end(done)),
      abort: (reason) => void stream.destroy(reason),
    });
  };

  return { Writable, writing };
};
