// One request and its answer, as the host carries them.
(host) => {
  const { exchanges } = host.load("loop");
  // Each takes a connection and one of a call's handles, so further requests wait their turn.
  const MAX_OPEN = 128;
  // A body that nobody reads, if it is no larger, ends and frees its handle.
  const READ_AHEAD = 256 * 1024;
  const queued = new Set();

  class Exchange {
    #request;
    #signal;
    #fail;
    #id;
    // The head and the pieces of the body that nobody has read yet.
    #ready = [];
    #size = 0;
    // Once it is over: `{}`, or `{ error }`.
    #outcome;
    #reader;
    #abort = () => {
      this.#ready = [];
      this.#finish({ error: this.#signal.reason });
    };

    // `request` is what `host.start` takes, and `fail` makes an error of the host's reason.
    constructor(request, signal, fail) {
      [this.#request, this.#signal, this.#fail] = [request, signal, fail];
      signal?.addEventListener("abort", this.#abort);
      if (exchanges.size < MAX_OPEN) this.#start();
      else queued.add(this);
    }

    #start() {
      queued.delete(this);
      try {
        this.#id = host.start(...this.#request);
        exchanges.set(this.#id, this);
      } catch (error) {
        this.#finish({ error: this.#fail(error.message) });
      }
      this.#request = undefined;
    }

    #finish(outcome) {
      this.#outcome = outcome;
      this.#signal?.removeEventListener("abort", this.#abort);
      queued.delete(this);
      if (exchanges.delete(this.#id)) {
        host.close(this.#id);
        this.#id = undefined;
        for (const next of queued) {
          if (exchanges.size >= MAX_OPEN) break;
          next.#start();
        }
      }
      this.#reader?.();
    }

    // Unread bodies must make room for a request that waits.
    isAwaited() {
      return Boolean(this.#reader) || queued.size > 0;
    }

    wants() {
      return !this.#outcome && (this.#size < READ_AHEAD || this.isAwaited());
    }

    handle([kind, value, fields]) {
      if (kind === "end") return this.#finish({});
      if (kind === "failed") return this.#finish({ error: this.#fail(value) });
      this.#ready.push(kind === "head" ? { status: value, fields } : value);
      this.#size += value.length ?? 0;
      this.#reader?.();
    }

    // Gives the head, then each piece of the body, and then nothing.
    async read() {
      while (this.#ready.length === 0 && !this.#outcome) {
        await new Promise((resolve) => (this.#reader = resolve));
        this.#reader = undefined;
      }
      this.#signal?.throwIfAborted();
      if (this.#ready.length === 0 && "error" in this.#outcome) throw this.#outcome.error;
      const next = this.#ready.shift();
      this.#size -= next?.length ?? 0;
      return next;
    }

    cancel() {
      this.#ready = [];
      this.#finish({});
    }
  }

  return { Exchange };
};
