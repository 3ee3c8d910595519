// `node:stream/web`.
(host) => ({ ...host.load("web/streams"), ...host.load("web/transforms") });
