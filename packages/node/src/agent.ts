// Letting a model work with a toolbox.

import { Callbacks, type FunctionTool, type OnQuestion } from "./callbacks.js";
import { type Line, warn } from "./connection.js";
import { ArgumentError, RunError } from "./errors.js";
import { Request } from "./request.js";
import { load, type Schema, toJsonSchema } from "./schema.js";
import { refuseUnknown, type Toolbox } from "./toolbox.js";
import type { RunResult } from "./types.js";

export interface AgentOptions {
  /** As in `anthropic/NAME`. By default it is the user's. */
  model?: string;
  /** Resumes a stored conversation. */
  session?: string | undefined;
  /** Adds to the system prompt. */
  instructions?: string;
  functions?: Record<string, FunctionTool>;
  /** Without it, nothing is asked and nothing more is allowed. */
  onQuestion?: OnQuestion;
  baseUrl?: string;
  effort?: "low" | "medium" | "high" | "xhigh" | "max";
  /** For each run. */
  maxTurns?: number;
  /** For each run, in US dollars. */
  maxCost?: number;
}

export interface RunOptions<T> {
  /** What the answer must fit. */
  output?: Schema<T>;
  signal?: AbortSignal | undefined;
}

type Ended = Omit<RunResult, "text" | "output"> & { answer: string | null; error: string | null };

export class Run<T> extends Request<RunResult<T>> {
  /** Steers the run with another message. It throws ArgumentError if the run has ended. */
  async send(text: string): Promise<void> {
    await new Request(this.connection, { line: { type: "send", run: this.id, text }, finish() {} }).result();
  }
}

/** One conversation. Each run goes on from the last, and only one can be under way. */
export class Agent {
  /** The conversation's id, once a run has begun. */
  session: string | undefined;
  readonly #tools: Toolbox;
  readonly #functions: Record<string, FunctionTool>;
  readonly #onQuestion: OnQuestion | undefined;
  readonly #options: object;
  #lastRun: Run<unknown> | undefined;

  constructor(tools: Toolbox, options: AgentOptions = {}) {
    const { session, functions = {}, onQuestion, ...settings } = options;
    const { model, instructions, baseUrl, effort, maxTurns, maxCost, ...unknown } = settings;
    refuseUnknown(unknown);
    // JSON would turn NaN into null, which is no limit.
    if ([maxTurns, maxCost].some(Number.isNaN)) throw new ArgumentError("give `maxTurns` and `maxCost` a number");
    this.session = session;
    this.#tools = tools;
    this.#functions = functions;
    this.#onQuestion = onQuestion;
    this.#options = {
      model,
      instructions,
      effort,
      base_url: baseUrl,
      max_turns: maxTurns,
      max_cost: maxCost,
      questions: onQuestion !== undefined,
      functions: Object.entries(functions).map(([name, { description, input, readOnly }]) => ({
        name,
        description,
        input_schema: toJsonSchema(input),
        effect: readOnly ? "reads" : "acts",
      })),
    };
  }

  /** Works until the model has answered. */
  async run<T = unknown>(prompt: string, options: RunOptions<T> = {}): Promise<RunResult<T>> {
    return this.#start(prompt, options, false).result();
  }

  /** As `run`, but it returns at once, and reports events. */
  start<T = unknown>(prompt: string, options: RunOptions<T> = {}): Run<T> {
    return this.#start(prompt, options, true);
  }

  #start<T>(prompt: string, { output, signal, ...unknown }: RunOptions<T>, reportsEvents: boolean): Run<T> {
    refuseUnknown(unknown);
    if (this.#lastRun?.isUnderWay) {
      throw new ArgumentError("this agent has a run under way. Wait for that, steer it, or make another agent");
    }
    const { connection } = this.#tools;
    const callbacks = new Callbacks(connection, this.#functions, this.#onQuestion);
    const intercept = (line: Line): boolean => {
      if (line.type !== "event") return callbacks.take(line);
      if (line.event.type === "session.started") this.session = line.event.session;
      if (line.event.type === "warning") warn(line.event.message);
      return !reportsEvents;
    };
    const finish = (ended: Ended): Promise<RunResult<T>> => {
      if (callbacks.failure) throw callbacks.failure.error;
      return resultOf(ended, output);
    };
    const schema = output && toJsonSchema(output);
    const conversation = { session: this.session, replaces: this.#lastRun?.id };
    const line = { type: "run", prompt, output_schema: schema, ...conversation, ...this.#options };
    const run = new Run<T>(connection, { line, finish, intercept, signal });
    this.#lastRun = run;
    return run;
  }
}

async function resultOf<T>({ answer, error, ...ended }: Ended, schema: Schema<T> | undefined): Promise<RunResult<T>> {
  const result = { ...ended, text: answer ?? "", output: undefined };
  if (ended.status !== "ok") throw new RunError(error ?? `the run was ${ended.reason}`, result);
  try {
    return { ...result, output: (schema && (await load(schema, JSON.parse(result.text)))) as T };
  } catch (refusal) {
    const message = `the answer fits the JSON Schema, but its schema refuses it: ${String(refusal)}`;
    throw new RunError(message, { ...result, status: "error", reason: "output_schema" });
  }
}
