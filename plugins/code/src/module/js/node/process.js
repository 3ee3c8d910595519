// `node:process`.
(host) => host.load("process").process;
