// Listing, installing and calling tools.

/// <reference lib="esnext.disposable" preserve="true" />

import { resolve } from "node:path";
import { packagedBinary } from "./binary.js";
import { Connection } from "./connection.js";
import { ArgumentError, DeniedError, ToolError } from "./errors.js";
import { Request } from "./request.js";
import type { JsonSchema } from "./schema.js";
import type { Outcome, Plugin, Tool, ToolResult } from "./types.js";

/** Most are the options of the command line. */
export interface ToolboxOptions {
  workspace?: string;
  allow?: readonly string[];
  hide?: readonly string[];
  disable?: readonly string[];
  readOnly?: boolean;
  unconfined?: boolean;
  /** For each call, in seconds. */
  timeout?: number;
  /** A folder for plugins, sessions and settings, in place of the user's own. */
  home?: string;
  /** Adds to the variables of Tidecell's process. */
  env?: Record<string, string>;
  binary?: string;
}

export interface InstallOptions {
  allow?: readonly string[];
  /** Gives the plugin all that it asks for. */
  accept?: boolean;
  without?: readonly string[];
  name?: string;
  sha256?: string;
  key?: string;
  /** An MCP server's arguments. */
  args?: readonly string[];
}

export interface CallOptions {
  signal?: AbortSignal | undefined;
  /** With `false`, a failure is returned and not thrown. */
  check?: boolean;
}

const forgotten = new FinalizationRegistry((connection: Connection) => connection.abandon());

/** The tools of one workspace. Any number of calls may run at once. */
export class Toolbox {
  /** @internal */
  readonly connection: Connection;

  constructor(options: ToolboxOptions = {}) {
    const { workspace, allow, hide, disable, readOnly, unconfined, timeout, home, env, binary, ...unknown } = options;
    refuseUnknown(unknown);
    const args = ["rpc", "-C", resolve(workspace ?? ".")];
    for (const [flag, values] of Object.entries({ allow, hide, "disable-tool": disable, timeout })) {
      for (const value of [values ?? []].flat()) args.push(`--${flag}=${value}`);
    }
    if (readOnly) args.push("--read-only");
    if (unconfined) args.push("--unconfined");
    const variables = { ...env };
    if (home !== undefined) variables.TIDECELL_HOME = resolve(home);
    this.connection = new Connection(binary ?? packagedBinary(), args, variables);
    forgotten.register(this, this.connection);
  }

  /** Stops all calls and runs, and waits until their processes are gone. */
  close(): Promise<void> {
    return this.connection.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async list(): Promise<Tool[]> {
    const tools = await this.#ask<(Omit<Tool, "inputSchema"> & { input_schema: JsonSchema })[]>({ type: "tools" });
    return tools.map(({ input_schema, ...tool }) => ({ ...tool, inputSchema: input_schema }));
  }

  /** Gives a plugin, or else the built-in tools, one more grant for as long as this toolbox lasts. */
  async allow(grant: string, options: { plugin?: string | undefined } = {}): Promise<void> {
    const { plugin, ...unknown } = options;
    refuseUnknown(unknown);
    await this.#ask({ type: "allow", grant: plugin ? `${plugin}=${grant}` : grant });
  }

  /**
   * As `tidecell plugin install`. It throws ConsentError if the plugin asks for more than `allow` and `without`
   * name, unless you `accept`.
   */
  install(source: string, options: InstallOptions = {}): Promise<Plugin> {
    return this.#ask({ ...options, type: "install", source });
  }

  /** Runs a tool to its end. */
  async call(tool: string, args: unknown = {}, options: CallOptions = {}): Promise<ToolResult> {
    return this.#start(tool, args, options, false).result();
  }

  /** As `call`, but it returns at once, and reports events. */
  start(tool: string, args: unknown = {}, options: CallOptions = {}): Request<ToolResult> {
    return this.#start(tool, args, options, true);
  }

  #start(tool: string, args: unknown, options: CallOptions, events: boolean): Request<ToolResult> {
    const { signal, check = true, ...unknown } = options;
    refuseUnknown(unknown);
    const line = { type: "call", tool, arguments: args, events };
    return new Request(this.connection, { line, signal, finish: check ? checkedResult : result });
  }

  async #ask<T>(line: object): Promise<T> {
    return new Request(this.connection, { line, finish: (value: T) => value }).result();
  }
}

/** In plain JavaScript, a misspelled `readOnly` or `maxCost` would otherwise lift that limit. @internal */
export function refuseUnknown(options: object): void {
  const [name] = Object.keys(options);
  if (name === "0") throw new ArgumentError("give options as an object, by their names");
  if (name) throw new ArgumentError(`there is no option \`${name}\`. Check its spelling`);
}

function result({ status, content, structured, denials = [], omitted_bytes = 0 }: Outcome): ToolResult {
  const text = content.flatMap((block) => (block.type === "text" ? block.text : [])).join("\n");
  return { status, text, content, structured, denials, omittedBytes: omitted_bytes };
}

function checkedResult(outcome: Outcome): ToolResult {
  const ended = result(outcome);
  if (ended.status === "ok") return ended;
  if (outcome.mistake) throw new ArgumentError(ended.text);
  throw ended.status === "denied" ? new DeniedError(ended) : new ToolError(ended);
}
