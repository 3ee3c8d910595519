// `node:timers/promises`.
(host) => {
  const timers = host.load("timers");

  function setTimeout(delay, value, { signal, ref = true } = {}) {
    return new Promise((resolve, reject) => {
      function abort() {
        timer.close();
        reject(host.load("errors").aborted(signal));
      }
      const timer = timers.setTimeout(() => {
        signal?.removeEventListener("abort", abort);
        resolve(value);
      }, delay);
      if (!ref) timer.unref();
      if (signal?.aborted) abort();
      else signal?.addEventListener("abort", abort);
    });
  }

  return {
    setTimeout,
    setImmediate: (value, options) => setTimeout(0, value, options),
    async *setInterval(delay, value, options) {
      while (true) yield await setTimeout(delay, value, options);
    },
    scheduler: { wait: (delay, options) => setTimeout(delay, undefined, options), yield: () => setTimeout(0) },
  };
};
