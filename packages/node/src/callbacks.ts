// Answers what one run asks of the program: calls of its functions, and questions.

import { inspect } from "node:util";
import { type CallbackLine, type Connection, isLast, type Line } from "./connection.js";
import { load, type Schema } from "./schema.js";
import type { Question } from "./types.js";

/** `true` allows what is asked, and a text replies to the model. Anything else is a no. */
export type Answer = boolean | string | undefined;

/** `signal` is aborted once nothing waits for the callback. */
export type OnQuestion = (question: Question, context: { signal: AbortSignal }) => Answer | Promise<Answer>;

/** A function that the model may call. It runs in this process, outside the sandbox. */
export interface FunctionTool<Input = unknown> {
  description: string;
  /** Of an object. */
  input: Schema<Input>;
  /** Says that it changes no file in the workspace, which spares the snapshots that an undo would need. */
  readOnly?: boolean;
  run(input: Input, context: { signal: AbortSignal }): unknown;
}

/** Lets TypeScript infer the argument of `run` from `input`. */
export function defineFunction<Input>(tool: FunctionTool<Input>): FunctionTool<Input> {
  return tool;
}

/** @internal */
export class Callbacks {
  readonly #open = new Map<string, AbortController>();
  /** What `onQuestion` has thrown. */
  failure: { error: unknown } | undefined;

  constructor(
    private readonly connection: Connection,
    private readonly functions: Record<string, FunctionTool>,
    private readonly onQuestion: OnQuestion | undefined,
  ) {}

  /** Says whether the line was one for it. */
  take(line: Line): boolean {
    if (isLast(line)) for (const open of this.#open.values()) open.abort();
    if (!("callback" in line)) return false;
    if (line.type === "withdrawn") this.#open.get(line.callback)?.abort();
    else void this.#answer(line);
    return true;
  }

  async #answer(line: Exclude<CallbackLine, { type: "withdrawn" }>): Promise<void> {
    const controller = new AbortController();
    const context = { signal: controller.signal };
    const reply = { id: line.callback, type: "return" };
    this.#open.set(line.callback, controller);
    try {
      const tool = line.type === "function" ? this.functions[line.name] : undefined;
      const value =
        line.type === "function"
          ? await tool?.run(await load(tool.input, line.arguments), context)
          : answerOf(await this.onQuestion?.(questionOf(line), context));
      this.connection.send({ ...reply, value });
    } catch (error) {
      if (line.type === "function") {
        this.connection.send({ ...reply, error: error instanceof Error ? String(error) : inspect(error) });
      } else if (!controller.signal.aborted) {
        // The model can work around a function's failure, but this one is the program's to handle.
        this.failure = { error };
        this.connection.send({ id: line.id, type: "cancel" });
      }
    } finally {
      this.#open.delete(line.callback);
    }
  }
}

function answerOf(returned: unknown): Answer {
  return typeof returned === "string" ? returned : returned === true;
}

function questionOf({ kind, question }: CallbackLine & { type: "question" }): Question {
  const { reason: text, plugin, grant, outside: command, options } = question;
  return { kind, text, plugin, grant, command, options } as Question;
}
