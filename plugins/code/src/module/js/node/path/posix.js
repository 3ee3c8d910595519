// `node:path/posix`.
(host) => host.load("node/path");
