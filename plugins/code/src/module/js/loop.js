// The event loop: it waits for timers and for the updates of requests.
(host) => {
  // Each has `due`, `fire()` and `hasRef()`. The soonest is first.
  const timers = [];
  // By the host's id. Each has `wants()`, `isAwaited()` and `handle(update)`.
  const exchanges = new Map();
  let timerWasLast = false;

  function schedule(timer) {
    let [low, high] = [0, timers.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (timers[middle].due <= timer.due) low = middle + 1;
      else high = middle;
    }
    timers.splice(low, 0, timer);
  }

  function unschedule(timer) {
    const index = timers.lastIndexOf(timer);
    if (index >= 0) timers.splice(index, 1);
  }

  function fireTimer() {
    if (timers.length === 0 || timers[0].due > Date.now()) return false;
    timerWasLast = true;
    timers.shift().fire();
    return true;
  }

  function takeUpdates() {
    timerWasLast = false;
    let took = false;
    for (const [id, exchange] of [...exchanges]) {
      const update = exchange.wants() && host.next(id);
      if (!update) continue;
      exchange.handle(update);
      took = true;
    }
    return took;
  }

  // Says whether there was anything to wait for.
  function turn() {
    // They take turns, so that neither a busy timer nor a fast download starves the other.
    if (timerWasLast ? takeUpdates() || fireTimer() : fireTimer() || takeUpdates()) return true;
    const isAwaited = exchanges.values().some((exchange) => exchange.isAwaited());
    if (!isAwaited && !timers.some((timer) => timer.hasRef())) return false;
    const ids = [...exchanges.keys()].filter((id) => exchanges.get(id).wants());
    const next = timers[0];
    host.wait(ids, next && Math.min(Math.max(0, Math.ceil(next.due - Date.now())), 2 ** 31 - 1));
    return true;
  }

  // Fails the call, as an uncaught error ends Node. What a job throws would be lost.
  function raise(error) {
    const fire = () => {
      throw error;
    };
    schedule({ due: 0, fire, hasRef: () => true });
  }

  function nextTick(run, ...args) {
    queueMicrotask(() => {
      try {
        run(...args);
      } catch (error) {
        raise(error);
      }
    });
  }

  return { exchanges, schedule, unschedule, turn, raise, nextTick };
};
