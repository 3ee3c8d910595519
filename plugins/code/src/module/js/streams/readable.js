// Node's `Readable`.
(host) => {
  const { LIFE, Stream, destroyIfDone, extend, lifetime, notImplemented, setUp, sideOptions, toBuffer } =
    host.load("streams/base");
  const { coded, missing } = host.load("errors");
  const { nextTick } = host.load("loop");

  function Readable(given) {
    if (!(this instanceof Readable)) return new Readable(given);
    const options = given ?? {};
    const state = { ...sideOptions(options, "readable"), buffer: [], flowing: null, ended: false, endEmitted: false };
    this._readableState = state;
    setUp(this, options, ["read"], wake);
    if (options.encoding) Readable.prototype.setEncoding.call(this, options.encoding);
  }

  const sizeOf = (state, chunk) => (state.objectMode ? 1 : chunk.length);

  // Whatever changes a stream calls this, and on the next tick the stream does what is then due.
  function wake(stream) {
    const state = stream._readableState;
    if (state.isAwake) return;
    state.isAwake = true;
    nextTick(() => {
      state.isAwake = false;
      if (stream.destroyed || state.endEmitted) return;
      if (state.hasNews && (state.length || state.ended)) {
        state.hasNews = false;
        stream.emit("readable");
      }
      while (state.flowing && stream.read() !== null);
      if (state.hasReader) stream.read(0);
    });
  }

  // Asks the source for more, unless it still owes an answer.
  function fill(stream, state) {
    if (state.reading || state.ended || !stream[LIFE].isReady) return;
    state.reading = state.sync = true;
    try {
      stream._read(state.highWaterMark);
    } catch (error) {
      stream.destroy(error);
    }
    state.sync = false;
  }

  function take(state, size) {
    if (state.length === 0 || size === 0 || (!state.objectMode && size > state.length && !state.ended)) return null;
    const { buffer } = state;
    if (state.objectMode || (size === undefined && state.flowing)) return buffer.shift();
    const wanted = Math.min(size ?? Infinity, state.length);
    let count = 0;
    for (let gathered = 0; gathered < wanted; count++) gathered += buffer[count].length;
    const parts = buffer.splice(0, count);
    const join = () => (state.decoder ? parts.join("") : host.load("node/buffer").Buffer.concat(parts));
    const whole = count === 1 ? parts[0] : join();
    if (whole.length > wanted) buffer.unshift(whole.slice(wanted));
    return whole.slice(0, wanted);
  }

  function deliver(stream, state, chunk) {
    if (!state.objectMode && chunk.length === 0) return;
    if (state.flowing && state.length === 0 && !state.sync && stream.listenerCount("data")) {
      return void stream.emit("data", chunk);
    }
    state.buffer.push(chunk);
    state.length += sizeOf(state, chunk);
    state.hasNews = true;
  }

  function end(stream, state) {
    // Something may have been put back since.
    if (state.endEmitted || state.length || stream.destroyed) return;
    state.endEmitted = true;
    stream.emit("end");
    if (stream.allowHalfOpen === false) stream.end();
    destroyIfDone(stream);
  }

  extend(Readable, Stream, lifetime, {
    _read() {
      throw notImplemented("_read()");
    },
    push(chunk, encoding) {
      const state = this._readableState;
      state.reading = false;
      wake(this);
      if (chunk === null) {
        const rest = state.decoder?.end();
        if (rest) deliver(this, state, rest);
        state.hasNews ||= !state.ended;
        state.ended = true;
      } else if (state.ended) this.destroy(coded(Error, "ERR_STREAM_PUSH_AFTER_EOF", "stream.push() after EOF"));
      else if (this.destroyed) return false;
      else if (state.objectMode) deliver(this, state, state.decoder?.write(chunk) ?? chunk);
      else if (chunk !== undefined) {
        const bytes = toBuffer(chunk, encoding);
        deliver(this, state, state.decoder ? state.decoder.write(bytes) : bytes);
      }
      return !state.ended && (state.length < state.highWaterMark || state.length === 0);
    },
    unshift(chunk, encoding) {
      const state = this._readableState;
      if (chunk === null) return void this.push(null);
      let piece = state.objectMode ? chunk : toBuffer(chunk, encoding ?? state.encoding);
      if (state.decoder && !state.objectMode) piece = piece.toString(state.encoding);
      if (sizeOf(state, piece) === 0) return;
      state.buffer.unshift(piece);
      state.length += sizeOf(state, piece);
      wake(this);
    },
    read(size) {
      const state = this._readableState;
      if (this.destroyed) return null;
      state.hasReader = true;
      if (size > state.highWaterMark) state.highWaterMark = size;
      const wasFull = state.length >= state.highWaterMark && state.length > 0;
      if (!wasFull && (size === 0 || state.length < (size ?? 1))) fill(this, state);
      if (this.destroyed) return null;
      const chunk = take(state, size ?? undefined);
      if (chunk !== null) {
        state.length -= sizeOf(state, chunk);
        wake(this);
        this.emit("data", chunk);
      }
      if (state.ended && state.length === 0) nextTick(end, this, state);
      return chunk;
    },
    on(name, listener) {
      Stream.prototype.on.call(this, name, listener);
      const state = this._readableState;
      if (name === "data" && state.flowing !== false) this.resume();
      if (name === "readable") {
        Object.assign(state, { flowing: false, hasReader: true, hasNews: true });
        wake(this);
      }
      return this;
    },
    addListener(name, listener) {
      return this.on(name, listener);
    },
    removeListener(name, listener) {
      Stream.prototype.removeListener.call(this, name, listener);
      if (name === "readable" && !this.listenerCount(name)) {
        this._readableState.flowing = null;
        if (this.listenerCount("data")) this.resume();
      }
      return this;
    },
    off(name, listener) {
      return this.removeListener(name, listener);
    },
    resume() {
      const state = this._readableState;
      if (!state.flowing) nextTick(() => this.emit("resume"));
      state.flowing = !this.listenerCount("readable");
      wake(this);
      return this;
    },
    pause() {
      if (this._readableState.flowing === false) return this;
      this._readableState.flowing = false;
      this.emit("pause");
      return this;
    },
    isPaused() {
      return this._readableState.flowing === false;
    },
    setEncoding(encoding) {
      const state = this._readableState;
      state.decoder = new (host.load("node/string_decoder").StringDecoder)(encoding);
      state.encoding = state.decoder.encoding;
      state.buffer = state.buffer.map((chunk) => state.decoder.write(chunk)).filter(Boolean);
      state.length = state.buffer.reduce((sum, chunk) => sum + sizeOf(state, chunk), 0);
      return this;
    },
    async *iterator({ destroyOnReturn = true } = {}) {
      let resume;
      let outcome;
      const onReadable = () => resume?.();
      this.on("readable", onReadable);
      host.load("streams/pipeline").finished(this, { writable: false }, (error) => ((outcome = { error }), resume?.()));
      try {
        while (true) {
          const chunk = this.read();
          if (chunk !== null) yield chunk;
          else if (outcome?.error) throw outcome.error;
          else if (outcome) return;
          else await new Promise((resolve) => (resume = resolve));
        }
      } finally {
        this.removeListener("readable", onReadable);
        if (!outcome && destroyOnReturn) this.destroy();
      }
    },
    [Symbol.asyncIterator]() {
      return this.iterator();
    },
    toArray() {
      return Array.fromAsync(this);
    },
    async forEach(visit) {
      for await (const chunk of this) await visit(chunk);
    },
    map(convert) {
      return through(this, async (chunk) => [await convert(chunk)]);
    },
    filter(keeps) {
      return through(this, async (chunk) => ((await keeps(chunk)) ? [chunk] : []));
    },
    flatMap(convert) {
      return through(this, convert);
    },
    ...missing("Readable", "compose drop every find reduce some take wrap"),
    get readable() {
      const state = this._readableState;
      return Boolean(state) && state.readable !== false && !this.destroyed && !state.endEmitted;
    },
    set readable(value) {
      if (this._readableState) this._readableState.readable = value;
    },
  });

  const SHOWN = { Encoding: "encoding", Ended: "endEmitted", Flowing: "flowing", Length: "length" };
  for (const [name, key] of Object.entries({ ...SHOWN, HighWaterMark: "highWaterMark", ObjectMode: "objectMode" })) {
    Object.defineProperty(Readable.prototype, `readable${name}`, {
      configurable: true,
      get() {
        return this._readableState?.[key] ?? null;
      },
    });
  }

  function through(source, expand) {
    async function* chunks() {
      for await (const chunk of source) yield* await expand(chunk);
    }
    return Readable.from(chunks());
  }

  // `next` gives a promise of an iterator's result, and `stop` is for a reader who leaves early.
  function pulling(next, stop, options) {
    return new Readable({
      ...options,
      async read() {
        try {
          const { value, done } = await next();
          const chunk = done ? null : await value;
          if (!done && chunk === null) throw coded(TypeError, "ERR_STREAM_NULL_VALUES", "May not write null values");
          this.push(chunk);
        } catch (error) {
          this.destroy(error);
        }
      },
      destroy(error, done) {
        // The source may be in a wait that never ends, so nothing waits for it.
        Promise.resolve(stop(error)).catch(() => {});
        done(error);
      },
    });
  }

  Readable.from = (source, options) => {
    const iterable = typeof source === "string" || source instanceof Uint8Array ? [source] : source;
    const iterator = (iterable[Symbol.asyncIterator] ?? iterable[Symbol.iterator]).call(iterable);
    const stop = () => iterator.return?.();
    return pulling(() => iterator.next(), stop, { objectMode: true, highWaterMark: 1, ...options });
  };
  Readable.fromWeb = (stream, options) => {
    const reader = stream.getReader();
    return pulling(
      () => reader.read(),
      (error) => reader.cancel(error),
      options,
    );
  };
  Readable.toWeb = (stream) => host.load("web/streams").ReadableStream.from(stream);

  return { Readable };
};
