// `require`, for the CommonJS packages of a bundle. It has only Node's modules.
(host) => {
  function resolve(name) {
    const { builtins } = host.load("driver");
    if (builtins.includes(String(name).replace(/^node:/, ""))) return name;
    const message = `Cannot find module '${name}': it is not in the bundle, nor one of ${builtins.join(", ")}`;
    throw Object.assign(new Error(message), { code: "MODULE_NOT_FOUND" });
  }
  const require = (name) => host.load("driver").builtin(resolve(name));
  return { require: Object.assign(require, { resolve, cache: {} }) };
};
