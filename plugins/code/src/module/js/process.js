// `process`. It has no `versions.node`, on which packages would reach for sockets and native code.
(host) => {
  function write(data, encoding, done = encoding) {
    host.log(typeof data === "string" ? data.toWellFormed() : host.decode(data));
    if (typeof done === "function") process.nextTick(done);
    return true;
  }

  // Gives an object the methods of an EventEmitter, whose file few plugins need.
  function emitter(object) {
    const names = "on once off addListener prependListener removeListener removeAllListeners listeners listenerCount";
    for (const name of `${names} emit setMaxListeners getMaxListeners`.split(" ")) {
      object[name] = (...args) => host.load("node/events").prototype[name].apply(object, args);
    }
    return object;
  }

  const nanoseconds = () => BigInt(Math.round(performance.now() * 1e6));
  function hrtime([seconds, rest] = [0, 0]) {
    const passed = nanoseconds() - BigInt(seconds) * 1000000000n - BigInt(rest);
    return [Number(passed / 1000000000n), Number(passed % 1000000000n)];
  }

  const process = emitter({
    get env() {
      return host.env;
    },
    set env(value) {
      Object.defineProperty(process, "env", { value, writable: true });
    },
    // Paths and line ends are Linux's on every host.
    platform: "linux",
    arch: "wasm32",
    pid: 1,
    argv: [],
    execArgv: [],
    versions: {},
    stdout: emitter({ fd: 1, isTTY: false, writable: true, write }),
    stderr: emitter({ fd: 2, isTTY: false, writable: true, write }),
    cwd: () => host.env.PWD,
    hrtime: Object.assign(hrtime, { bigint: nanoseconds }),
    uptime: () => performance.now() / 1000,
    nextTick: (...args) => host.load("loop").nextTick(...args),
    emitWarning: (warning) => void write(`Warning: ${warning?.message ?? warning}\n`),
    getBuiltinModule: (name) => host.load("driver").builtin(name),
  });
  for (const name of ["chdir", "exit", "kill", "memoryUsage", "umask"]) {
    process[name] = () => {
      throw host.load("errors").unsupported(`process.${name}`);
    };
  }
  return { process };
};
