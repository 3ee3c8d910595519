// `node:assert/strict`.
(host) => host.load("node/assert").strict;
