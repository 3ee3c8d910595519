// `AbortController` and `AbortSignal`.
(host) => {
  const { Event, EventTarget } = host.load("web/events");
  const ABORT = Symbol("abort");

  class AbortSignal extends EventTarget {
    #aborted = false;
    #reason;
    #timer;
    onabort = null;
    constructor() {
      super();
      this.addEventListener("abort", (event) => this.onabort?.(event));
    }
    static abort(reason) {
      const signal = new AbortSignal();
      signal[ABORT](reason);
      return signal;
    }
    static timeout(milliseconds) {
      const signal = new AbortSignal();
      // Alone, the timer is nothing to wait for.
      signal.#timer = host
        .load("timers")
        .setTimeout(() => signal.#timeOut(), milliseconds)
        .unref();
      return signal;
    }
    static any(signals) {
      const sources = [...signals];
      const first = sources.find((source) => source.aborted);
      if (first) return AbortSignal.abort(first.reason);
      const signal = new AbortSignal();
      for (const source of sources) source.addEventListener("abort", () => signal[ABORT](source.reason), { signal });
      return signal;
    }
    #timeOut() {
      this[ABORT](new DOMException("The operation was aborted due to timeout", "TimeoutError"));
    }
    [ABORT](reason = new DOMException("This operation was aborted", "AbortError")) {
      if (this.#aborted) return;
      this.#aborted = true;
      this.#reason = reason;
      this.dispatchEvent(new Event("abort"));
    }
    get aborted() {
      // A loop that only computes lets no timer run.
      if (!this.#aborted && this.#timer?.due <= Date.now()) this.#timeOut();
      return this.#aborted;
    }
    get reason() {
      return this.aborted ? this.#reason : undefined;
    }
    throwIfAborted() {
      if (this.aborted) throw this.#reason;
    }
    get [Symbol.toStringTag]() {
      return "AbortSignal";
    }
  }

  class AbortController {
    signal = new AbortSignal();
    abort(reason) {
      this.signal[ABORT](reason);
    }
  }

  return { AbortController, AbortSignal };
};
