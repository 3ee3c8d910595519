// `node:os`, as a sandbox sees it.
(host) => {
  const { missing, unsupported } = host.load("errors");

  function variable(name, what) {
    if (!host.env[name]) throw unsupported(`without the variable ${name}, ${what}`);
    return host.env[name];
  }

  return {
    EOL: "\n",
    arch: () => "wasm32",
    availableParallelism: () => 1,
    // Node gives none either, where it cannot tell.
    cpus: () => [],
    endianness: () => "LE",
    homedir: () => variable("HOME", "os.homedir"),
    platform: () => "linux",
    tmpdir: () => variable("TMPDIR", "os.tmpdir"),
    type: () => "Linux",
    ...missing("os", "freemem hostname loadavg machine networkInterfaces release totalmem uptime userInfo version"),
  };
};
