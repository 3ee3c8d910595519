// `node:fs`: only its names. The work is in files/, each part of which is loaded on first use.
(host) => {
  const PARTS = {
    whole: "appendFile copyFile exists readFile truncate writeFile",
    descriptors: "close ftruncate open read write",
    folders: "cp mkdir mkdtemp readdir rename rm rmdir unlink",
    status: "access fstat lstat readlink realpath stat",
    // WASI or the host has none of these.
    "": "chmod chown fchmod fchown fdatasync fsync futimes glob link opendir statfs symlink utimes watch watchFile",
  };
  const fs = {
    constants: {
      ...{ F_OK: 0, X_OK: 1, W_OK: 2, R_OK: 4, COPYFILE_EXCL: 1 },
      ...{ O_RDONLY: 0, O_WRONLY: 1, O_RDWR: 2, O_CREAT: 64, O_EXCL: 128, O_TRUNC: 512, O_APPEND: 1024 },
    },
    createReadStream: (path, how) => new fs.ReadStream(path, how),
    createWriteStream: (path, how) => new fs.WriteStream(path, how),
    promises: {},
  };

  // The work is done at once, and the callback comes on a later turn.
  function callBack(name, work, args) {
    const done = args.pop();
    if (typeof done !== "function") throw host.load("errors").wrongType("callback", "a function");
    let results;
    try {
      const value = work(...args);
      results = name === "exists" ? [value] : [null, value];
      if (name === "read" || name === "write") results.push(args[1]);
    } catch (error) {
      results = [error];
    }
    host.load("timers").setImmediate(done, ...results);
  }

  for (const part in PARTS) {
    for (const name of PARTS[part].split(" ")) {
      const work = (...args) => {
        if (!part) throw host.load("errors").unsupported(`fs.${name}`);
        return host.load(`files/${part}`)[name](...args);
      };
      fs[`${name}Sync`] = work;
      fs[name] = name.startsWith("watch") ? work : (...args) => callBack(name, work, args);
      if (/^(f|(close|exists|read|write)$)/.test(name)) continue;
      fs.promises[name] = async (...args) => host.load("files/promises").run(name, work, args);
    }
  }
  fs.promises.constants = fs.constants;
  fs.realpath.native = fs.realpath;
  fs.realpathSync.native = fs.realpathSync;
  fs.close = (fd, done = () => {}) => callBack("close", fs.closeSync, [fd, done]);

  const custom = Symbol.for("nodejs.util.promisify.custom");
  fs.exists[custom] = async (path) => fs.existsSync(path);
  fs.read[custom] = async (...args) => ({ bytesRead: fs.readSync(...args), buffer: args[1] });
  fs.write[custom] = async (...args) => ({ bytesWritten: fs.writeSync(...args), buffer: args[1] });

  // They are not enumerable, as an import would then load them all.
  const CLASSES = { Dirent: "status", Stats: "status", ReadStream: "streams", WriteStream: "streams" };
  for (const name in CLASSES) {
    Object.defineProperty(fs, name, { configurable: true, get: () => host.load(`files/${CLASSES[name]}`)[name] });
  }
  return fs;
};
