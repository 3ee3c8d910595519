// `EventTarget`, with no tree for an event to bubble through.
(host) => {
  const STOPPED = Symbol("stopped");

  class Event {
    target = null;
    currentTarget = null;
    defaultPrevented = false;
    timeStamp = performance.now();
    constructor(type, { bubbles = false, cancelable = false, composed = false } = {}) {
      Object.assign(this, { type: String(type), bubbles, cancelable, composed });
    }
    preventDefault() {
      if (this.cancelable) this.defaultPrevented = true;
    }
    stopPropagation() {}
    stopImmediatePropagation() {
      this[STOPPED] = true;
    }
  }

  class CustomEvent extends Event {
    constructor(type, options) {
      super(type, options);
      this.detail = options?.detail ?? null;
    }
  }

  class EventTarget {
    // For each type, a map from a listener to its options.
    #types = new Map();
    addEventListener(type, listener, options) {
      if (!listener || options?.signal?.aborted) return;
      if (!this.#types.has(type)) this.#types.set(type, new Map());
      const listeners = this.#types.get(type);
      if (!listeners.has(listener)) listeners.set(listener, options);
      options?.signal?.addEventListener("abort", () => listeners.delete(listener));
    }
    removeEventListener(type, listener) {
      this.#types.get(type)?.delete(listener);
    }
    dispatchEvent(event) {
      event.target = event.currentTarget = this;
      const listeners = this.#types.get(event.type) ?? [];
      for (const [listener, options] of [...listeners]) {
        if (event[STOPPED]) break;
        if (!listeners.has(listener)) continue;
        if (options?.once) listeners.delete(listener);
        try {
          if (typeof listener === "function") listener.call(this, event);
          else listener.handleEvent(event);
        } catch (error) {
          host.load("loop").raise(error);
        }
      }
      event.currentTarget = null;
      event[STOPPED] = false;
      return !event.defaultPrevented;
    }
  }

  return { CustomEvent, Event, EventTarget };
};
