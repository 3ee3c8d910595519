// Watches a module while it is loaded ahead of its calls. Whatever could differ between two calls spoils the attempt:
// a file, the network, the clock or a random number. A variable that was read must be unset in the call too.
(host) => {
  const PURE = ["compress", "decode", "decompress", "digest", "encode", "hmac", "load", "pbkdf2", "url"];
  const ALWAYS_SET = ["PWD", "TMPDIR"];
  const variablesRead = new Set();
  let isLoading = true;
  let isSpoiled = false;
  let endPause;

  function spoil() {
    if (!isLoading) return;
    isSpoiled = true;
    throw new Error("there is no call yet");
  }
  const watched = (real) => (...args) => (spoil(), real(...args));

  for (const name of Object.keys(host)) {
    if (!PURE.includes(name)) host[name] = watched(host[name]);
  }

  const variables = {};
  const reading = (trap) => (target, name) => (variablesRead.add(name), Reflect[trap](target, name));
  host.env = new Proxy(variables, {
    get: reading("get"),
    has: reading("has"),
    getOwnPropertyDescriptor: reading("getOwnPropertyDescriptor"),
    ownKeys: watched(Reflect.ownKeys),
    defineProperty: watched(Reflect.defineProperty),
  });

  // A package may keep these, so each goes on working after the pause.
  const RealDate = Date;
  Date.now = watched(Date.now);
  globalThis.Date = Date.prototype.constructor = new Proxy(RealDate, {
    apply: watched(Reflect.apply),
    construct: (target, args, made) => (args.length || spoil(), Reflect.construct(target, args, made)),
  });
  const clock = performance;
  let start = 0;
  globalThis.performance = { now: watched(() => clock.now() - start) };
  // QuickJS's own would give each call the same numbers.
  let numbers = [];
  Math.random = watched(() => {
    if (numbers.length === 0) numbers = [...new BigUint64Array(host.random(1024).buffer)];
    return Number(numbers.pop() >> 11n) / 2 ** 53;
  });

  globalThis.tidecellPause = () => new Promise((resolve) => (endPause = resolve));

  return {
    isClean: () => endPause !== undefined && !isSpoiled && !ALWAYS_SET.some((name) => variablesRead.has(name)),

    resume(given) {
      if (Object.keys(given).some((name) => variablesRead.has(name))) return false;
      isLoading = false;
      Object.assign(variables, given);
      start = clock.now();
      performance.timeOrigin = Date.now();
      delete globalThis.tidecellPause;
      endPause();
      return true;
    },
  };
};
