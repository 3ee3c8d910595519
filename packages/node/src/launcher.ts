#!/usr/bin/env node
// The `tidecell` command: runs the binary, and ends as that does.

import { spawn } from "node:child_process";
import { isatty } from "node:tty";
import { packagedBinary } from "./binary.js";

function fail(error: unknown): never {
  console.error(`error: ${error instanceof Error ? error.message : String(error)}`);
  process.exit(1);
}

function launch(): void {
  const child = spawn(packagedBinary(), process.argv.slice(2), { stdio: "inherit" });
  // A terminal sends its Ctrl-C to the binary too, and a second one would cut its clean-up short.
  const hasTerminal = [0, 1, 2].some((descriptor) => isatty(descriptor));
  process.on("SIGINT", () => hasTerminal || child.kill("SIGINT"));
  process.on("SIGTERM", () => child.kill("SIGTERM"));
  process.on("SIGHUP", () => child.kill("SIGHUP"));
  child.on("error", fail);
  child.on("exit", (status, signal) => {
    if (signal) {
      process.removeAllListeners(signal);
      process.kill(process.pid, signal);
    }
    process.exitCode = status ?? 1;
  });
}

try {
  launch();
} catch (error) {
  fail(error);
}
