// `node:fs/promises`.
(host) => host.load("node/fs").promises;
