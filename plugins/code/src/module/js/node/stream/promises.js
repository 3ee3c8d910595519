// `node:stream/promises`.
(host) => host.load("node/stream").promises;
