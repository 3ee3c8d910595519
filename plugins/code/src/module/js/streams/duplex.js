// Node's streams that are both read and written.
(host) => {
  const { callHook, extend, notImplemented } = host.load("streams/base");
  const { Readable } = host.load("streams/readable");
  const { Writable, writing } = host.load("streams/writable");
  // The callback of a write that waits for a reader.
  const HELD = Symbol("held");

  function Duplex(options) {
    if (!(this instanceof Duplex)) return new Duplex(options);
    Readable.call(this, options);
    Writable.call(this, options);
    this.allowHalfOpen = options?.allowHalfOpen !== false;
    if (options?.readable === false) Object.assign(this._readableState, { ended: true, endEmitted: true });
    if (options?.writable === false) {
      Object.assign(this._writableState, { ended: true, isFinishing: true, finished: true });
    }
  }
  extend(Duplex, Readable, writing);
  Object.assign(Duplex, host.load("errors").missing("Duplex", "from fromWeb toWeb"));

  function flush(stream, done) {
    callHook(
      (flushed) => (stream._flush ? stream._flush(flushed) : flushed()),
      (error, last) => {
        if (error) return done(error);
        if (last !== undefined && last !== null) stream.push(last);
        stream.push(null);
        done();
      },
    );
  }

  function Transform(options) {
    if (!(this instanceof Transform)) return new Transform(options);
    Duplex.call(this, options);
    if (typeof options?.transform === "function") this._transform = options.transform;
    if (typeof options?.flush === "function") this._flush = options.flush;
    // A `_final` of its own takes the place of the one that flushes.
    this.on("prefinish", () => {
      if (this._final !== Transform.prototype._final) flush(this, (error) => error && this.destroy(error));
    });
  }
  extend(Transform, Duplex, {
    _transform() {
      throw notImplemented("_transform()");
    },
    _write(chunk, encoding, done) {
      const state = this._readableState;
      const before = state.length;
      this._transform(chunk, encoding, (error, output) => {
        if (error) return done(error);
        if (output !== undefined && output !== null) this.push(output);
        if (this.writableEnded || state.length === before || state.length < state.highWaterMark) done();
        else this[HELD] = done;
      });
    },
    _read() {
      const done = this[HELD];
      this[HELD] = undefined;
      done?.();
    },
    _final(done) {
      flush(this, done);
    },
  });

  function PassThrough(options) {
    if (!(this instanceof PassThrough)) return new PassThrough(options);
    Transform.call(this, options);
  }
  extend(PassThrough, Transform, { _transform: (chunk, _, done) => done(null, chunk) });

  return { Duplex, PassThrough, Transform };
};
