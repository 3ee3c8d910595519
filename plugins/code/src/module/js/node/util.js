// `node:util`.
(host) => {
  const { missing, wrongType } = host.load("errors");
  const { TextDecoder, TextEncoder } = host.load("web/text");
  const CUSTOM = Symbol.for("nodejs.util.promisify.custom");

  function promisify(original) {
    if (typeof original !== "function") throw wrongType("original", "a function");
    if (original[CUSTOM]) return original[CUSTOM];
    return function (...args) {
      return new Promise((resolve, reject) => {
        original.call(this, ...args, (error, value) => (error ? reject(error) : resolve(value)));
      });
    };
  }

  const callbackify = (original) =>
    function (...args) {
      const done = args.pop();
      const { nextTick } = host.load("loop");
      const fail = (error) => nextTick(done, error || new Error("Promise was rejected with falsy value"));
      original.apply(this, args).then((value) => nextTick(done, null, value), fail);
    };

  function inherits(child, parent) {
    Object.defineProperty(child, "super_", { value: parent, writable: true, configurable: true });
    Object.setPrototypeOf(child.prototype, parent.prototype);
  }

  // Most packages import these and seldom call them.
  const inspect = (...args) => host.load("util/inspect").inspect(...args);
  const formatWithOptions = (...args) => host.load("util/format").format(...args);
  const debuglog = () => Object.assign(() => {}, { enabled: false });

  return {
    TextDecoder,
    TextEncoder,
    callbackify,
    debug: debuglog,
    debuglog,
    deprecate: (original) => original,
    format: (...args) => formatWithOptions({}, ...args),
    formatWithOptions,
    inherits,
    inspect: Object.assign(inspect, { custom: Symbol.for("nodejs.util.inspect.custom") }),
    isArray: Array.isArray,
    isDeepStrictEqual: (one, other) => host.load("util/equal").isDeepEqual(one, other, true),
    promisify: Object.assign(promisify, { custom: CUSTOM }),
    stripVTControlCharacters: (text) => text.replace(/\x1b\].*?(\x07|\x1b\\)|(\x1b\[|\x9b)[0-?]*[ -/]*[@-~]/g, ""),
    // As in Node, when the output is no terminal.
    styleText: (_, text) => text,
    toUSVString: (text) => String(text).toWellFormed(),
    types: host.load("node/util/types"),
    ...missing("util", "MIMEType getSystemErrorName parseArgs parseEnv"),
  };
};
