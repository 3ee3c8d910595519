// The web's streams, of the default kind.
(host) => {
  // For `bodyUsed`, which must not load this file.
  const USED = Symbol.for("tidecell.stream.used");
  const STATE = Symbol("state");
  const ignore = () => {};
  // Runs at once, and turns what it throws into a rejection.
  const attempt = async (work) => work();

  function deferred() {
    const made = Promise.withResolvers();
    made.promise.catch(ignore);
    return made;
  }

  // What a readable stream, its controller and its reader share.
  class Readable {
    status = "open";
    queue = [];
    queued = 0;
    reads = [];
    closed = deferred();
    // It is busy until `start` has ended, and during each `pull`.
    isBusy = true;

    constructor(source, { highWaterMark = 1, size = () => 1 }) {
      Object.assign(this, { source, highWaterMark, size });
      const state = this;
      this.controller = {
        get desiredSize() {
          return state.status === "errored" ? null : state.status === "closed" ? 0 : highWaterMark - state.queued;
        },
        enqueue: (chunk) => this.enqueue(chunk),
        close: () => this.close(),
        error: (error) => this.fail(error),
      };
      this.pullsAgain = true;
      this.after(source.start?.(this.controller));
    }
    after(work) {
      const resume = () => {
        this.isBusy = false;
        if (this.pullsAgain) this.pull();
      };
      Promise.resolve(work).then(resume, (error) => this.fail(error));
    }
    get wants() {
      return this.status === "open" && (this.reads.length > 0 || this.queued < this.highWaterMark);
    }
    pull() {
      this.pullsAgain = this.isBusy && (this.pullsAgain || this.wants);
      if (this.isBusy || !this.wants) return;
      this.isBusy = true;
      this.after(attempt(() => this.source.pull?.(this.controller)));
    }
    enqueue(value) {
      if (this.status !== "open") throw new TypeError("the stream is already closed");
      if (this.reads.length) this.reads.shift().resolve({ value, done: false });
      else {
        const size = this.size(value);
        this.queue.push([value, size]);
        this.queued += size;
      }
      this.pull();
    }
    close() {
      if (this.status !== "open") throw new TypeError("the stream is already closed");
      this.status = "closing";
      if (this.queue.length === 0) this.finish();
    }
    finish() {
      this.status = "closed";
      this.queue = [];
      for (const read of this.reads.splice(0)) read.resolve({ value: undefined, done: true });
      this.closed.resolve();
    }
    fail(error) {
      if (this.status === "closed" || this.status === "errored") return;
      Object.assign(this, { status: "errored", error, queue: [] });
      for (const read of this.reads.splice(0)) read.reject(error);
      this.closed.reject(error);
    }
    read() {
      this.isUsed = true;
      if (this.status === "errored") return Promise.reject(this.error);
      if (this.status === "closed") return Promise.resolve({ value: undefined, done: true });
      const read = Promise.withResolvers();
      if (this.queue.length) {
        const [value, size] = this.queue.shift();
        this.queued -= size;
        read.resolve({ value, done: false });
        if (this.status === "closing" && this.queue.length === 0) this.finish();
      } else this.reads.push(read);
      this.pull();
      return read.promise;
    }
    async cancel(reason) {
      this.isUsed = true;
      if (this.status === "errored") throw this.error;
      if (this.status === "closed") return;
      this.finish();
      await this.source.cancel?.(reason);
    }
  }

  // What a reader and a writer share: each has its stream to itself until it lets go.
  class Holder {
    #state;
    #closed = deferred();
    constructor(stream) {
      if (stream.locked) throw new TypeError("the stream is locked");
      this.#state = stream[STATE];
      this.#state.isLocked = true;
      this.#state.closed.promise.then(this.#closed.resolve, this.#closed.reject);
    }
    get [STATE]() {
      if (!this.#state) throw new TypeError("the stream's lock was released");
      return this.#state;
    }
    get closed() {
      return this.#closed.promise;
    }
    releaseLock() {
      if (!this.#state) return;
      const error = new TypeError("the stream's lock was released");
      for (const read of this.#state.reads?.splice(0) ?? []) read.reject(error);
      this.#closed.reject(error);
      this.#state.isLocked = false;
      this.#state = undefined;
    }
  }

  class ReadableStreamDefaultReader extends Holder {
    async read() {
      return await this[STATE].read();
    }
    async cancel(reason) {
      return this[STATE].cancel(reason);
    }
  }

  class ReadableStream {
    constructor(source, strategy) {
      if (source?.autoAllocateChunkSize) throw host.load("errors").unsupported("`autoAllocateChunkSize`");
      this[STATE] = new Readable(source ?? {}, strategy ?? {});
    }
    static from(iterable) {
      const iterator = (iterable[Symbol.asyncIterator] ?? iterable[Symbol.iterator]).call(iterable);
      async function pull(controller) {
        const { value, done } = await iterator.next();
        if (done) controller.close();
        else controller.enqueue(await value);
      }
      return new ReadableStream({ pull, cancel: (reason) => iterator.return?.(reason) }, { highWaterMark: 0 });
    }
    get locked() {
      return Boolean(this[STATE].isLocked);
    }
    get [USED]() {
      return this[STATE].isUsed;
    }
    getReader(options) {
      if (options?.mode) throw host.load("errors").unsupported(`a reader of the mode ${options.mode}`);
      return new ReadableStreamDefaultReader(this);
    }
    async cancel(reason) {
      if (this.locked) throw new TypeError("the stream is locked");
      return this[STATE].cancel(reason);
    }
    values({ preventCancel = false } = {}) {
      const reader = this.getReader();
      let isOver = false;
      const stop = () => ((isOver = true), reader.releaseLock());
      return {
        async next() {
          if (isOver) return { value: undefined, done: true };
          try {
            const result = await reader.read();
            if (result.done) stop();
            return result;
          } catch (error) {
            stop();
            throw error;
          }
        },
        async return(value) {
          const cancelled = isOver || preventCancel || reader.cancel(value);
          stop();
          await cancelled;
          return { value, done: true };
        },
        [Symbol.asyncIterator]() {
          return this;
        },
      };
    }
    [Symbol.asyncIterator](options) {
      return this.values(options);
    }
    tee() {
      const reader = this.getReader();
      const open = new Set();
      let isReading = false;
      async function pull() {
        if (isReading) return;
        isReading = true;
        const { value, done } = await reader.read();
        isReading = false;
        for (const controller of open) done ? controller.close() : controller.enqueue(value);
      }
      reader.closed.catch((error) => open.forEach((controller) => controller.error(error)));
      function branch() {
        let own;
        const start = (controller) => void open.add((own = controller));
        const cancel = (reason) => (open.delete(own), open.size ? undefined : reader.cancel(reason));
        return new ReadableStream({ start, pull, cancel });
      }
      return [branch(), branch()];
    }
    pipeThrough({ readable, writable }, options) {
      if (this.locked || writable.locked) throw new TypeError("the stream is locked");
      this.pipeTo(writable, options).catch(ignore);
      return readable;
    }
    async pipeTo(destination, { preventAbort, preventCancel, preventClose, signal } = {}) {
      const reader = this.getReader();
      const writer = destination.getWriter();
      const copy = async () => {
        signal?.throwIfAborted();
        let written;
        for (let next; await writer.ready, !(next = await reader.read()).done;) {
          written = writer.write(next.value);
          written.catch(ignore);
        }
        await (preventClose ? written : writer.close());
      };
      // The copy may be waiting for a source that stays silent.
      const stopped = deferred();
      const abort = () => stopped.reject(signal.reason);
      signal?.addEventListener("abort", abort);
      writer.closed.catch(stopped.reject);
      try {
        await Promise.race([copy(), stopped.promise]);
      } catch (error) {
        await Promise.allSettled([preventAbort || writer.abort(error), preventCancel || reader.cancel(error)]);
        throw error;
      } finally {
        signal?.removeEventListener("abort", abort);
        reader.releaseLock();
        writer.releaseLock();
      }
    }
    get [Symbol.toStringTag]() {
      return "ReadableStream";
    }
  }

  // What a writable stream, its controller and its writer share.
  class Writable {
    status = "open";
    queued = 0;
    closed = deferred();
    // While the queue is full, what `ready` waits for.
    room;

    constructor(sink, { highWaterMark = 1, size = () => 1 }) {
      Object.assign(this, { sink, highWaterMark, size });
      const state = this;
      this.controller = {
        error: (error) => this.fail(error),
        get signal() {
          return (state.aborter ??= new (host.load("web/abort").AbortController)()).signal;
        },
      };
      this.last = Promise.resolve(sink.start?.(this.controller)).catch((error) => this.fail(error));
    }
    // The sink does one thing at a time.
    inTurn(work) {
      const done = this.last.then(() => {
        if (this.status === "errored") throw this.error;
        return work();
      });
      this.last = done.catch((error) => this.fail(error));
      return done;
    }
    check() {
      if (this.status === "errored") throw this.error;
      if (this.status !== "open") throw new TypeError("the stream is already closed");
    }
    write(chunk) {
      this.check();
      const size = this.size(chunk);
      this.queued += size;
      if (this.queued >= this.highWaterMark) this.room ??= deferred();
      return this.inTurn(async () => {
        await this.sink.write?.(chunk, this.controller);
        this.queued -= size;
        if (this.queued >= this.highWaterMark && this.queued > 0) return;
        this.room?.resolve();
        this.room = undefined;
      });
    }
    close() {
      this.check();
      this.status = "closing";
      return this.inTurn(async () => {
        await this.sink.close?.();
        this.status = "closed";
        this.closed.resolve();
      });
    }
    async abort(reason) {
      if (this.status === "closed" || this.status === "errored") return;
      this.aborter?.abort(reason);
      this.fail(reason);
      await this.last;
      await this.sink.abort?.(reason);
    }
    fail(error) {
      if (this.status === "closed" || this.status === "errored") return;
      Object.assign(this, { status: "errored", error });
      this.room?.reject(error);
      this.closed.reject(error);
    }
  }

  class WritableStreamDefaultWriter extends Holder {
    get desiredSize() {
      const { status, highWaterMark, queued } = this[STATE];
      return status === "errored" ? null : status === "closed" ? 0 : highWaterMark - queued;
    }
    get ready() {
      const { status, closed, room } = this[STATE];
      return status === "errored" ? closed.promise : Promise.resolve(room?.promise);
    }
    async write(chunk) {
      return this[STATE].write(chunk);
    }
    async close() {
      return this[STATE].close();
    }
    async abort(reason) {
      return this[STATE].abort(reason);
    }
  }

  class WritableStream {
    constructor(sink, strategy) {
      this[STATE] = new Writable(sink ?? {}, strategy ?? {});
    }
    get locked() {
      return Boolean(this[STATE].isLocked);
    }
    getWriter() {
      return new WritableStreamDefaultWriter(this);
    }
    async close() {
      if (this.locked) throw new TypeError("the stream is locked");
      return this[STATE].close();
    }
    async abort(reason) {
      if (this.locked) throw new TypeError("the stream is locked");
      return this[STATE].abort(reason);
    }
    get [Symbol.toStringTag]() {
      return "WritableStream";
    }
  }

  class TransformStream {
    constructor(given, writableStrategy, readableStrategy) {
      const transformer = given ?? {};
      // Lets a write go on that waits for a reader.
      let wake = ignore;
      const fail = (error) => {
        output.fail(error);
        input.fail(error);
        wake();
      };
      const cancel = (reason) => (fail(reason), transformer.cancel?.(reason));
      this.readable = new ReadableStream({ pull: () => wake(), cancel }, { highWaterMark: 0, ...readableStrategy });
      const output = this.readable[STATE];
      const controller = {
        get desiredSize() {
          return output.controller.desiredSize;
        },
        enqueue: (chunk) => output.enqueue(chunk),
        error: fail,
        terminate: () => {
          if (output.status === "open") output.close();
          input.fail(new TypeError("the stream was terminated"));
        },
      };
      const guarded = (work) => attempt(work).catch((error) => (fail(error), Promise.reject(error)));
      const write = async (chunk) => {
        while (output.status === "open" && !output.wants && input.status !== "errored") {
          await new Promise((resolve) => (wake = resolve));
        }
        if (input.status === "errored") throw input.error;
        await (transformer.transform ? transformer.transform(chunk, controller) : output.enqueue(chunk));
      };
      async function close() {
        await transformer.flush?.(controller);
        if (output.status === "open") output.close();
      }
      let started;
      const sink = {
        start: () => Promise.resolve().then(() => guarded(() => started)),
        write: (chunk) => guarded(() => write(chunk)),
        close: () => guarded(close),
        abort: cancel,
      };
      this.writable = new WritableStream(sink, writableStrategy);
      const input = this.writable[STATE];
      // An abort waits for the write under way, which may be waiting for a reader.
      input.closed.promise.catch(() => wake());
      started = transformer.start?.(controller);
    }
  }

  class CountQueuingStrategy {
    size = () => 1;
    constructor({ highWaterMark }) {
      this.highWaterMark = highWaterMark;
    }
  }

  class ByteLengthQueuingStrategy extends CountQueuingStrategy {
    size = (chunk) => chunk.byteLength;
  }

  return {
    ByteLengthQueuingStrategy,
    CountQueuingStrategy,
    ReadableStream,
    ReadableStreamDefaultReader,
    TransformStream,
    WritableStream,
    WritableStreamDefaultWriter,
  };
};
