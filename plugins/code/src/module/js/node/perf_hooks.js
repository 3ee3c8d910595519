// `node:perf_hooks`.
(host) => ({ performance, ...host.load("errors").missing("perf_hooks", "PerformanceObserver") });
