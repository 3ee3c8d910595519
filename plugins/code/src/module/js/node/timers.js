// `node:timers`.
(host) => ({ ...host.load("timers"), promises: host.load("node/timers/promises") });
