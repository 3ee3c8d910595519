// `node:module`.
(host) => ({
  builtinModules: [...host.load("driver").builtins],
  createRequire: () => host.load("require").require,
  isBuiltin: (name) => host.load("driver").builtins.includes(name.replace(/^node:/, "")),
});
