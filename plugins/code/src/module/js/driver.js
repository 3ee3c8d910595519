// What Rust calls. This file and globals.js are parsed for every call, so all else is loaded on first use.
(host) => {
  host.load("globals");

  const builtins = `assert assert/strict buffer crypto events fs fs/promises module os path path/posix perf_hooks
    process querystring readline stream stream/promises stream/web string_decoder timers timers/promises tty url util
    util/types zlib`.split(/\s+/);
  // Promises that a call waits for, though its tool did not.
  const unfinished = new Set();

  return {
    builtins,
    unfinished,
    turn: () => host.load("loop").turn(),
    explain: (error, file, source) => host.load("explain")(error, file, source),

    builtin(name) {
      const bare = name.replace(/^node:/, "");
      return builtins.includes(bare) ? host.load(`node/${bare}`) : undefined;
    },

    async run({ tools }, method, name, args) {
      if (!tools?.describe) throw "it exports no `tools`. Write: export const tools = definePlugin({…})";
      const whole = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);
      try {
        return JSON.stringify(await tools[method](name, args), whole);
      } finally {
        for (const promise of unfinished) await promise;
      }
    },
  };
};
