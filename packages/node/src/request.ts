// A request that is under way.

import { type Connection, isLast, type LastLine, type Line } from "./connection.js";
import { ArgumentError, ConsentError, ProcessError, TidecellError } from "./errors.js";
import type { Event } from "./types.js";

/** What to send, and what to make of the result. */
export interface Plan<Value, T> {
  line: object;
  finish(value: Value): T | Promise<T>;
  /** Sees each line first, and says whether it has dealt with it. */
  intercept?(line: Line): boolean;
  signal?: AbortSignal | undefined;
}

/** A call or a run that has started. Iterate over it for its events, which are kept until they are read. */
export class Request<T> implements AsyncIterable<Event> {
  /** @internal */
  readonly id: string;
  /** @internal */
  protected readonly connection: Connection;
  readonly #finish: (value: never) => T | Promise<T>;
  readonly #ended: Promise<LastLine>;
  #unread: Event[] = [];
  #hasEnded = false;
  #isCancelled = false;
  #readers: (() => void)[] = [];

  /** @internal */
  constructor(connection: Connection, { line, finish, intercept, signal }: Plan<never, T>) {
    signal?.throwIfAborted();
    this.connection = connection;
    this.#finish = finish;
    let end: (line: LastLine) => void;
    this.#ended = new Promise((resolve) => (end = resolve));
    this.id = connection.send(line, (received) => {
      if (intercept?.(received)) return;
      if (received.type === "event") this.#unread.push(received.event);
      if (isLast(received)) {
        this.#hasEnded = true;
        end(received);
      }
      for (const wake of this.#readers.splice(0)) wake();
    });
    if (signal) {
      const cancel = () => this.cancel();
      signal.addEventListener("abort", cancel);
      void this.#ended.then(() => signal.removeEventListener("abort", cancel));
    }
  }

  /** Stops it, with all its processes. Its result then says so, unless it had ended already. */
  cancel(): void {
    this.#isCancelled = true;
    this.connection.send({ id: this.id, type: "cancel" });
  }

  async result(): Promise<T> {
    const line = await this.#ended;
    if (line.type === "error") throw errorOf(line);
    return this.#finish(line.value as never);
  }

  /** @internal */
  get isUnderWay(): boolean {
    return !this.#hasEnded && !this.#isCancelled;
  }

  async *[Symbol.asyncIterator](): AsyncIterator<Event> {
    while (this.#unread.length > 0 || !this.#hasEnded) {
      const event = this.#unread.shift();
      if (event) yield event;
      else await new Promise<void>((resolve) => this.#readers.push(resolve));
    }
    const line = await this.#ended;
    if (line.type === "error") throw errorOf(line);
  }
}

function errorOf({ kind, message, needs = [] }: LastLine & { type: "error" }): TidecellError {
  if (kind === "consent") return new ConsentError(message, needs);
  return new { usage: ArgumentError, process: ProcessError, failed: TidecellError }[kind](message);
}
