// All that the library throws.

import type { RunResult, StopReason, ToolResult } from "./types.js";

/** The base of the others. By itself, it is a failure such as that of a download. */
export class TidecellError extends Error {
  override readonly name: string = this.constructor.name;
}

/** An option, a tool's name or its arguments are wrong, and nothing has run. */
export class ArgumentError extends TidecellError {}

/** Tidecell's process could not start, has died or has been closed. */
export class ProcessError extends TidecellError {}

/** A plugin asks for more than it was given, and is not installed. */
export class ConsentError extends TidecellError {
  constructor(
    message: string,
    readonly needs: string[],
  ) {
    super(message);
  }
}

/** A call has failed, run out of time or been cancelled. `result.status` says which. */
export class ToolError extends TidecellError {
  constructor(readonly result: ToolResult) {
    super(result.text || result.status);
  }
}

/** A call has failed because the sandbox refused it something. `grant` would allow that. */
export class DeniedError extends ToolError {
  readonly grant: string | undefined;
  readonly plugin: string | undefined;

  constructor(result: ToolResult) {
    super(result);
    const denial = result.denials.find((it) => it.grant);
    this.grant = denial?.grant ?? undefined;
    this.plugin = denial?.plugin;
  }
}

/** A run has ended without its answer. */
export class RunError extends TidecellError {
  readonly reason: StopReason;

  constructor(
    message: string,
    readonly result: RunResult<undefined>,
  ) {
    super(message);
    this.reason = result.reason;
  }
}
