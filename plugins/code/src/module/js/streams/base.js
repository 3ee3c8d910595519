// What Node's streams share: how one is set up and torn down. They are functions and not classes, because older
// packages call them on an object of their own. Packages also read `_readableState` and `_writableState`.
(host) => {
  const EventEmitter = host.load("node/events");
  const { aborted, coded } = host.load("errors");
  const { nextTick } = host.load("loop");
  const LIFE = Symbol("life");
  const PIPES = Symbol("pipes");

  function Stream() {
    EventEmitter.call(this);
  }

  // Makes `child` extend `parent`, with the methods and accessors of each of the `parts`.
  function extend(child, parent, ...parts) {
    Object.setPrototypeOf(child, parent);
    Object.setPrototypeOf(child.prototype, parent.prototype);
    for (const part of parts) Object.defineProperties(child.prototype, Object.getOwnPropertyDescriptors(part));
  }

  function addAbortSignal(signal, stream) {
    if (signal.aborted) stream.destroy(aborted(signal));
    else signal.addEventListener("abort", () => stream.destroy(aborted(signal)));
    return stream;
  }

  // Runs a method that takes a callback. What it throws counts as its error.
  function callHook(hook, done) {
    let isDone = false;
    const once = (...results) => isDone || ((isDone = true), done(...results));
    try {
      hook(once);
    } catch (error) {
      if (isDone) throw error;
      once(error);
    }
  }

  // Each side of a stream calls this. `hooks` are the options that stand for its methods, and `start` sets it going.
  function setUp(stream, options, hooks, start) {
    for (const name of [...hooks, "construct", "destroy"]) {
      if (typeof options[name] === "function") stream[`_${name}`] = options[name];
    }
    if (Object.hasOwn(stream, LIFE)) return void stream[LIFE].starts.push(start);
    Stream.call(stream);
    const { autoDestroy = true, emitClose = true } = options;
    const life = { autoDestroy, emitClose, isReady: !stream._construct, starts: [start], errored: null };
    stream[LIFE] = life;
    if (options.signal) nextTick(addAbortSignal, options.signal, stream);
    if (life.isReady) return;
    nextTick(
      callHook,
      (done) => stream._construct(done),
      (error) => {
        life.isReady = true;
        if (life.destroyed) life.tearDown?.();
        else if (error) stream.destroy(error);
        else for (const each of life.starts) nextTick(each, stream);
      },
    );
  }

  // Once both sides are through, a stream frees what it holds.
  function destroyIfDone(stream) {
    const isDone = stream._readableState?.endEmitted !== false && stream._writableState?.finished !== false;
    if (isDone && stream[LIFE].autoDestroy) stream.destroy();
  }

  const lifetime = {
    destroy(error) {
      const life = this[LIFE];
      if (life.destroyed) return this;
      Object.assign(life, { destroyed: true, errored: error ?? null });
      const announce = (failure) => {
        life.closed = true;
        life.errored ??= failure ?? null;
        this._writableState?.dropQueue();
        if (failure) this.emit("error", failure);
        if (life.emitClose) this.emit("close");
      };
      life.tearDown = () =>
        callHook(
          (done) => this._destroy(life.errored, done),
          (last) => nextTick(announce, last),
        );
      if (life.isReady) life.tearDown();
      return this;
    },
    _destroy(error, done) {
      done(error);
    },
    get destroyed() {
      return Boolean(this[LIFE]?.destroyed);
    },
    set destroyed(value) {
      if (this[LIFE]) this[LIFE].destroyed = value;
    },
    get closed() {
      return Boolean(this[LIFE]?.closed);
    },
    get errored() {
      return this[LIFE]?.errored ?? null;
    },
  };

  // The options of one side. A duplex stream can have its own for each.
  function sideOptions(options, side) {
    const objectMode = Boolean(options.objectMode || options[`${side}ObjectMode`]);
    const highWaterMark = options.highWaterMark ?? options[`${side}HighWaterMark`] ?? (objectMode ? 16 : 16384);
    return { objectMode, highWaterMark, length: 0 };
  }

  function toBuffer(chunk, encoding) {
    const { dataBytes, present } = host.load("encodings");
    return present(dataBytes(chunk, encoding));
  }

  const notImplemented = (name) => coded(Error, "ERR_METHOD_NOT_IMPLEMENTED", `The ${name} method is not implemented`);

  extend(Stream, EventEmitter, {
    pipe(destination, { end = true } = {}) {
      const onData = (chunk) => {
        if (destination.write(chunk) !== false || !this.pause) return;
        pipe.isFull = true;
        this.pause();
      };
      const onDrain = () => {
        pipe.isFull = false;
        if (!this[PIPES].some((each) => each.isFull)) this.resume?.();
      };
      // The standard streams never end, and have no `end`.
      const onEnd = () => end && destination.end?.();
      const stop = () => {
        this[PIPES] = this[PIPES].filter((each) => each !== pipe);
        this.removeListener("data", onData).removeListener("end", onEnd);
        for (const name of ["close", "finish"]) destination.removeListener(name, stop);
        destination.removeListener("drain", onDrain);
        if (this[PIPES].length === 0) this.pause?.();
        else if (pipe.isFull) onDrain();
        destination.emit("unpipe", this);
      };
      const pipe = { destination, stop, isFull: false };
      this[PIPES] = [...(this[PIPES] ?? []), pipe];
      for (const name of ["close", "finish"]) destination.on(name, stop);
      destination.on("drain", onDrain);
      this.on("data", onData).on("end", onEnd);
      if (this.readableEnded) nextTick(onEnd);
      destination.emit("pipe", this);
      this.resume?.();
      return destination;
    },
    unpipe(destination) {
      for (const pipe of this[PIPES] ?? []) if (!destination || pipe.destination === destination) pipe.stop();
      return this;
    },
  });

  return {
    ...{ LIFE, Stream, addAbortSignal, callHook, destroyIfDone, extend, lifetime },
    ...{ notImplemented, setUp, sideOptions, toBuffer },
  };
};
