// `node:readline`, for the lines of a stream. A plugin has no terminal.
(host) => {
  const EventEmitter = host.load("node/events");
  const { StringDecoder } = host.load("node/string_decoder");
  const { missing } = host.load("errors");

  class Interface extends EventEmitter {
    #decoder = new StringDecoder();
    #partial = "";
    #endedInReturn = false;
    #take = (chunk) => this.#split(this.#decoder.write(chunk));
    closed = false;

    constructor(options) {
      super();
      this.input = options.input ?? options;
      this.input.on("data", this.#take).on("error", (error) => this.emit("error", error));
      this.input.on("end", () => {
        const last = this.#partial + this.#decoder.end();
        if (last && !this.closed) this.emit("line", last);
        this.close();
      });
      options.signal?.addEventListener("abort", () => this.close());
      this.input.resume();
    }
    #split(text) {
      if (!text) return;
      // A piece may end between the two letters of one line end.
      const lines = (this.#endedInReturn ? text.replace(/^\n/, "") : text).split(/\r\n|\n|\r/);
      this.#endedInReturn = text.endsWith("\r");
      lines[0] = this.#partial + lines[0];
      this.#partial = lines.pop();
      for (const line of lines) this.emit("line", line);
    }
    pause() {
      this.input.pause();
      return this;
    }
    resume() {
      this.input.resume();
      return this;
    }
    close() {
      if (this.closed) return;
      this.closed = true;
      this.pause().input.removeListener("data", this.#take);
      this.emit("close");
    }
    [Symbol.asyncIterator]() {
      // It listens from now on, and holds the input back until its lines are taken.
      const events = EventEmitter.on(this, "line", { close: ["close"] });
      let unread = 0;
      this.on("line", () => ++unread > 1024 && this.pause());
      const reader = this;
      return (async function* () {
        try {
          for await (const [line] of events) {
            if (--unread === 0 && !reader.closed) reader.resume();
            yield line;
          }
        } finally {
          reader.close();
        }
      })();
    }
  }
  Object.assign(Interface.prototype, missing("readline", "prompt question write"));

  return {
    Interface,
    createInterface: (options) => new Interface(options),
    ...missing("readline", "clearLine clearScreenDown cursorTo emitKeypressEvents moveCursor"),
  };
};
