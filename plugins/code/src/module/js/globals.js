// The globals that QuickJS lacks. Each loads its file on first use.
(host) => {
  const FILES = {
    console: "console",
    locks: "tidecellLocks",
    timers: "setTimeout setInterval setImmediate clearTimeout clearInterval clearImmediate",
    "node/buffer": "Buffer",
    process: "process",
    require: "require",
    "web/abort": "AbortController AbortSignal",
    "web/blob": "Blob File",
    "web/clone": "structuredClone",
    "web/crypto": "crypto CryptoKey",
    "web/events": "CustomEvent Event EventTarget",
    "web/fetch": "fetch",
    "web/form": "FormData",
    "web/headers": "Headers",
    "web/messages": "Request Response",
    "web/streams": "ReadableStream WritableStream TransformStream ByteLengthQueuingStrategy CountQueuingStrategy",
    "web/text": "TextDecoder TextEncoder",
    "web/transforms": "CompressionStream DecompressionStream TextDecoderStream TextEncoderStream",
    "web/url": "URL URLSearchParams",
  };
  for (const file in FILES) {
    for (const name of FILES[file].split(" ")) {
      const set = (value) => (Object.defineProperty(globalThis, name, { value, writable: true }), value);
      Object.defineProperty(globalThis, name, { configurable: true, set, get: () => set(host.load(file)[name]) });
    }
  }

  // QuickJS has these, but ignores their arguments.
  const localize = (kind, name, ours) => {
    kind.prototype[name] = function (first, second, third) {
      return host.load("locale")[ours](this, first, second, third);
    };
  };
  localize(String, "localeCompare", "compare");
  localize(Number, "toLocaleString", "number");
  localize(Array, "toLocaleString", "list");
  localize(Date, "toLocaleString", "dateAndTime");
  localize(Date, "toLocaleDateString", "date");
  localize(Date, "toLocaleTimeString", "time");
  Object.defineProperty(BigInt.prototype, "toLocaleString", { writable: true, configurable: true });
  localize(BigInt, "toLocaleString", "number");

  // The runtime's own frames must not crowd out the author's line.
  Error.stackTraceLimit = 30;
  globalThis.self = globalThis.global = globalThis;
  globalThis.tidecellEvents = { output: host.output, progress: host.progress };
};
