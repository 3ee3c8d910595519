// `node:tty`.
(host) => ({ isatty: () => false, ...host.load("errors").missing("tty", "ReadStream WriteStream") });
