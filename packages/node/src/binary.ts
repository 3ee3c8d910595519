// Finds the binary, which npm has installed as this platform's optional dependency.

import { createRequire } from "node:module";
import { ProcessError } from "./errors.js";

export function packagedBinary(): string {
  const name = `@tidecell/${process.platform}-${process.arch}`;
  try {
    return createRequire(import.meta.url).resolve(`${name}/bin/tidecell`);
  } catch {
    throw new ProcessError(
      `the package ${name} is missing. Install tidecell again on Linux or macOS, without --omit=optional`,
    );
  }
}
