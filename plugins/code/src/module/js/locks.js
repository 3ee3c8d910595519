// What `withLock` of tidecell.js builds on.
(host) => {
  const { attempt } = host.load("files/paths");

  // Gives the function that unlocks, or nothing if another holds the lock.
  function tryLock(path, exclusive) {
    const { existsSync, mkdirSync, appendFileSync } = host.load("node/fs");
    // The host locks only a file that exists. To replace one would part it from another call's lock.
    if (!existsSync(path)) {
      mkdirSync(host.load("node/path").dirname(path), { recursive: true });
      appendFileSync(path, "");
    }
    const id = attempt("lock", path, (file) => host.lock(file, exclusive));
    return id === undefined ? undefined : () => host.unlock(id);
  }

  return { tidecellLocks: { tryLock } };
};
