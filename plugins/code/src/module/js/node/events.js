// `node:events`.
(host) => {
  // Older packages call it on an object of their own, which a class forbids, or never call it.
  function EventEmitter() {
    this._events = Object.hasOwn(this, "_events") ? this._events : Object.create(null);
  }

  const listOf = (emitter, name) => emitter._events?.[name] ?? [];

  // A list is replaced and never changed, so an event goes to those who listened when it began.
  function add(emitter, name, listener, isFirst) {
    if (typeof listener !== "function") throw host.load("errors").wrongType("listener", "a function");
    if (emitter._events?.newListener) emitter.emit("newListener", name, listener.listener ?? listener);
    const others = listOf(emitter, name);
    emitter._events ??= Object.create(null);
    emitter._events[name] = isFirst ? [listener, ...others] : [...others, listener];
    return emitter;
  }

  function single(emitter, name, listener) {
    let hasRun = false;
    function wrapper(...args) {
      if (hasRun) return;
      hasRun = true;
      emitter.removeListener(name, wrapper);
      return listener.apply(emitter, args);
    }
    return Object.assign(wrapper, { listener });
  }

  const methods = Object.assign(EventEmitter.prototype, {
    on(name, listener) {
      return add(this, name, listener, false);
    },
    prependListener(name, listener) {
      return add(this, name, listener, true);
    },
    once(name, listener) {
      return this.on(name, single(this, name, listener));
    },
    prependOnceListener(name, listener) {
      return this.prependListener(name, single(this, name, listener));
    },
    removeListener(name, listener) {
      const list = listOf(this, name);
      const index = list.findLastIndex((own) => own === listener || own.listener === listener);
      if (index < 0) return this;
      if (list.length === 1) delete this._events[name];
      else this._events[name] = list.toSpliced(index, 1);
      if (this._events.removeListener) this.emit("removeListener", name, list[index].listener ?? listener);
      return this;
    },
    removeAllListeners(name) {
      for (const each of name === undefined ? Reflect.ownKeys(this._events ?? {}) : [name]) {
        for (const listener of listOf(this, each).toReversed()) this.removeListener(each, listener);
      }
      return this;
    },
    emit(name, ...args) {
      const list = listOf(this, name);
      if (name === "error" && list.length === 0) {
        if (args[0] instanceof Error) throw args[0];
        throw host.load("errors").coded(Error, "ERR_UNHANDLED_ERROR", `Unhandled error. (${args[0]})`);
      }
      for (const listener of list) listener.apply(this, args);
      return list.length > 0;
    },
    listeners(name) {
      return listOf(this, name).map((own) => own.listener ?? own);
    },
    rawListeners(name) {
      return [...listOf(this, name)];
    },
    listenerCount(name) {
      return listOf(this, name).length;
    },
    eventNames() {
      return Reflect.ownKeys(this._events ?? {});
    },
    // The limit only governs a warning, which is never given here.
    setMaxListeners(count) {
      this._maxListeners = count;
      return this;
    },
    getMaxListeners() {
      return this._maxListeners ?? EventEmitter.defaultMaxListeners;
    },
  });
  Object.assign(methods, { addListener: methods.on, off: methods.removeListener });

  // Listens to an emitter or an `EventTarget`, and for what ends the wait. Gives the function that stops it.
  function watch(source, handlers, fail, signal) {
    const abort = () => fail(host.load("errors").aborted(signal));
    if (signal?.aborted) throw host.load("errors").aborted(signal);
    const all = source.on ? { error: fail, ...handlers } : handlers;
    const each = (method) => Reflect.ownKeys(all).forEach((name) => source[method](name, all[name]));
    each(source.on ? "on" : "addEventListener");
    signal?.addEventListener("abort", abort);
    return () => {
      each(source.on ? "removeListener" : "removeEventListener");
      signal?.removeEventListener("abort", abort);
    };
  }

  function once(source, name, options) {
    return new Promise((resolve, reject) => {
      const settle = (how, value) => (stop(), how(value));
      const handlers = { [name]: (...args) => settle(resolve, args) };
      const stop = watch(source, handlers, (error) => settle(reject, error), options?.signal);
    });
  }

  function on(source, name, options) {
    const queue = [];
    const waiting = [];
    let outcome;
    const wake = () => waiting.splice(0).forEach((resolve) => resolve());
    function finish(how) {
      outcome ??= how;
      stop();
      wake();
    }
    const handlers = { [name]: (...args) => (queue.push(args), wake()) };
    for (const closing of options?.close ?? []) handlers[closing] = () => finish({});
    const stop = watch(source, handlers, (error) => finish({ error }), options?.signal);
    return {
      async next() {
        while (queue.length === 0 && !outcome) await new Promise((resolve) => waiting.push(resolve));
        if (queue.length) return { value: queue.shift(), done: false };
        if (outcome.error) throw outcome.error;
        return { value: undefined, done: true };
      },
      async return() {
        finish({});
        return { value: undefined, done: true };
      },
      [Symbol.asyncIterator]() {
        return this;
      },
    };
  }

  return Object.assign(EventEmitter, {
    EventEmitter,
    defaultMaxListeners: 10,
    getEventListeners: (emitter, name) => emitter.listeners(name),
    listenerCount: (emitter, name) => emitter.listenerCount(name),
    on,
    once,
    setMaxListeners: (count, ...emitters) => emitters.forEach((emitter) => emitter.setMaxListeners?.(count)),
  });
};
