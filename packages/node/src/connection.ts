// One `tidecell rpc` process, and the lines to and from it.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { ArgumentError } from "./errors.js";
import type { Denial, Event } from "./types.js";

export type LastLine =
  | { type: "result"; value: unknown }
  | { type: "error"; kind: "usage" | "consent" | "failed" | "process"; message: string; needs?: string[] };

export type CallbackLine = { id: string; callback: string } & (
  | { type: "function"; name: string; arguments: unknown }
  | { type: "question"; kind: string; question: Denial & { outside?: string; options?: string[] } }
  | { type: "withdrawn" }
);

export type Line = LastLine | CallbackLine | { type: "event"; event: Event };

type Received = (Line & { id: string }) | { type: "warning"; message: string };

const USAGE_STATUS = 2;
const STOP_MS = 10_000;

export function isLast(line: Line): line is LastLine {
  return line.type === "result" || line.type === "error";
}

export function warn(message: string): void {
  process.emitWarning(message, "TidecellWarning");
}

export class Connection {
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #ended: Promise<void>;
  readonly #receivers = new Map<string, (line: Line) => void>();
  #lastId = 0;
  #failure: LastLine | undefined;
  #isClosed = false;
  #isAbandoned = false;

  constructor(binary: string, args: string[], env: Record<string, string>) {
    // Detached, it outlasts a Ctrl-C. It ends when its input does, however this process ends.
    const child = spawn(binary, args, { env: { ...process.env, ...env }, detached: true });
    this.#child = child;
    let said = "";
    let partial = "";
    child.on("error", (error) => (said = `${error.message}. Install the package again`));
    child.stdin.on("error", () => {}); // The process has died, which `close` reports.
    child.stderr.setEncoding("utf8").on("data", (text: string) => (said = (said + text).slice(-2000)));
    child.stdout.setEncoding("utf8").on("data", (text: string) => {
      const lines = text.split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop() ?? "";
      for (const line of lines) this.#route(JSON.parse(line));
    });
    this.#ended = new Promise((resolve) => {
      child.on("close", (status, signal) => {
        this.#failAll(status, signal, said.trim());
        resolve();
      });
    });
    this.#keepProgramAlive(false);
  }

  /** With a receiver, the line is a request, and gets the id that this returns. */
  send(line: object, receiver?: (line: Line) => void): string {
    const id = String(++this.#lastId);
    const text = encode({ id, ...line });
    if (this.#failure) {
      receiver?.(this.#failure);
      return id;
    }
    if (receiver && this.#receivers.set(id, receiver).size === 1) this.#keepProgramAlive(true);
    this.#child.stdin.write(`${text}\n`);
    return id;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#keepProgramAlive(true);
    this.#child.kill("SIGTERM");
    const timer = setTimeout(() => this.#child.kill("SIGKILL"), STOP_MS);
    await this.#ended;
    clearTimeout(timer);
  }

  /** Its toolbox has been collected. The requests that are open may still end. */
  abandon(): void {
    this.#isAbandoned = true;
    if (this.#receivers.size === 0) void this.close();
  }

  /** A toolbox that was never closed must not keep the program from ending. */
  #keepProgramAlive(keeps: boolean): void {
    const child = this.#child;
    for (const handle of [child, child.stdout as Socket, child.stderr as Socket]) {
      if (keeps) handle.ref();
      else handle.unref();
    }
  }

  #route(line: Received): void {
    if (line.type === "warning") return warn(line.message);
    const receiver = this.#receivers.get(line.id);
    if (isLast(line) && this.#receivers.delete(line.id) && this.#receivers.size === 0) {
      this.#keepProgramAlive(this.#isClosed);
      if (this.#isAbandoned) void this.close();
    }
    receiver?.(line);
  }

  #failAll(status: number | null, signal: string | null, said: string): void {
    const how = signal ?? `status ${status}`;
    const failure: LastLine = {
      type: "error",
      kind: "process",
      message: `Tidecell's process ended with ${how}. ${said || "Make a new toolbox"}`,
    };
    if (this.#isClosed) {
      failure.message = "the toolbox is closed";
    } else if (status === USAGE_STATUS) {
      failure.kind = "usage";
      failure.message = said.replace(/^error: |\n\n.*/gs, "");
    }
    this.#failure = failure;
    for (const receiver of this.#receivers.values()) receiver(failure);
    this.#receivers.clear();
  }
}

function encode(line: object): string {
  try {
    return JSON.stringify(line, (_, value: unknown) => plain(value));
  } catch (error) {
    throw new ArgumentError(`this cannot be sent as JSON: ${String(error)}`);
  }
}

/** One step towards JSON, for a value that `JSON.stringify` would spoil. */
function plain(value: unknown): unknown {
  // Half a surrogate pair, as a cut string may end in, is no Unicode. It becomes U+FFFD, as in a file.
  if (typeof value === "string") return value.toWellFormed();
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set) return [...value];
  return value;
}
