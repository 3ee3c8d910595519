// `setTimeout` and its kin.
(host) => {
  const { schedule, unschedule } = host.load("loop");
  // Those that were asked for their number, by which they can be cleared too.
  const numbered = new Map();
  let made = 0;

  class Timeout {
    #id = ++made;
    #hasRef = true;
    #isClosed = false;
    #run;
    #delay;
    #repeats;
    constructor(run, delay, repeats, args) {
      if (typeof run !== "function") throw host.load("errors").wrongType("callback", "a function");
      this.#run = () => run.apply(this, args);
      this.#delay = Math.max(0, Number(delay) || 0);
      this.#repeats = repeats;
      this.#start();
    }
    #start() {
      this.due = Date.now() + this.#delay;
      schedule(this);
    }
    fire() {
      if (this.#repeats) this.#start();
      else numbered.delete(this.#id);
      this.#run();
    }
    refresh() {
      unschedule(this);
      if (!this.#isClosed) this.#start();
      return this;
    }
    close() {
      this.#isClosed = true;
      numbered.delete(this.#id);
      unschedule(this);
      return this;
    }
    ref() {
      this.#hasRef = true;
      return this;
    }
    unref() {
      this.#hasRef = false;
      return this;
    }
    hasRef() {
      return this.#hasRef;
    }
    [Symbol.toPrimitive]() {
      numbered.set(this.#id, this);
      return this.#id;
    }
  }

  const clear = (timer) => void (timer instanceof Timeout ? timer : numbered.get(Number(timer)))?.close();
  const timers = {
    setTimeout: (run, delay, ...args) => new Timeout(run, delay, false, args),
    setInterval: (run, delay, ...args) => new Timeout(run, delay, true, args),
    setImmediate: (run, ...args) => new Timeout(run, 0, false, args),
    clearTimeout: clear,
    clearInterval: clear,
    clearImmediate: clear,
  };
  for (const name of ["setTimeout", "setImmediate"]) {
    timers[name][Symbol.for("nodejs.util.promisify.custom")] = (...args) =>
      host.load("node/timers/promises")[name](...args);
  }
  return timers;
};
