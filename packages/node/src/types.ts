// What Tidecell reports. The manual's page on events describes the fields.

import type { JsonSchema } from "./schema.js";

export type Status = "ok" | "error" | "denied" | "timeout" | "cancelled" | "interrupted";

export type StopReason =
  | "completed"
  | "cancelled"
  | "interrupted"
  | "max_turns"
  | "max_cost"
  | "max_tokens"
  | "refusal"
  | "stop_hook"
  | "output_schema"
  | "error";

export interface Tool {
  name: string;
  description: string;
  inputSchema: JsonSchema;
  effect: "reads" | "edits" | "acts";
  plugin: string;
}

export interface Plugin {
  name: string;
  sha256: string;
  grants: string[];
  tools: string[];
}

/** Something that the sandbox refused. `grant` would allow it, unless that is null. */
export interface Denial {
  plugin: string;
  grant: string | null;
  reason: string;
}

/** An MCP content block. */
export type Content =
  | { type: "text"; text: string }
  | { type: "image"; data: string; mimeType: string }
  | { type: "audio" | "resource" | "resource_link"; [key: string]: unknown };

export interface ToolResult {
  status: Status;
  text: string;
  content: Content[];
  /** The JSON value that the tool returned, if it did. */
  structured: unknown;
  denials: Denial[];
  /** How much of the middle of a very long output is missing from `text`. */
  omittedBytes: number;
}

/** What a run waits for: a grant, leave to run a command outside the sandbox, or a reply to the model. */
export type Question = { text: string; plugin: string } & (
  | { kind: "grant"; grant: string }
  | { kind: "outside"; command: string }
  | { kind: "ask"; options: string[] }
);

export interface Usage {
  input: number;
  cached: number;
  cache_write: number;
  output: number;
  reasoning: number;
}

export interface RunResult<T = unknown> {
  session: string;
  status: Status;
  reason: StopReason;
  text: string;
  /** The answer as the type that was asked for. */
  output: T;
  usage: Usage;
  /** In US dollars, for the whole session. */
  cost: number | null;
}

export interface FileChange {
  path: string;
  kind: "added" | "modified" | "deleted";
  added: number;
  removed: number;
}

/** A call's result, as events and the protocol have it. */
export interface Outcome {
  status: Status;
  content: Content[];
  structured?: unknown;
  denials?: Denial[];
  omitted_bytes?: number;
  background?: boolean;
  mistake?: "unknown_tool" | "invalid_arguments";
}

interface Spending {
  usage: Usage;
  cost: number | null;
}

type CallEvent = { call: string } & (
  | { type: "call.started"; tool: string; arguments: Record<string, unknown>; subject: string }
  | { type: "call.output" | "call.log"; text: string }
  | { type: "call.progress"; message: string; fraction: number | null }
  | ({ type: "call.edited" } & FileChange)
  | { type: "call.accessed"; kind: string; method?: string; origin?: string; path?: string; secrets?: string[] }
  | ({ type: "call.denied" | "call.asking" } & Denial)
  | { type: "call.answered"; allowed: boolean }
  | ({ type: "call.finished" | "call.exited" } & Outcome)
  | { type: "subagent.started"; name: string; session: string; model: string; depth: number }
  | ({ type: "subagent.spent" } & Spending)
);

type RunEvent =
  | { type: "session.started"; session: string; version: string; model: string }
  | { type: "input.accepted"; id: string; text: string | null }
  | { type: "turn.started"; turn: number; delivered: string[] }
  | { type: "text.delta" | "reasoning.delta"; turn: number; text: string }
  | { type: "turn.aborted"; turn: number; reason: string; fatal: boolean }
  | ({ type: "turn.finished"; turn: number; text: string } & Spending)
  | { type: "context.cleared" | "context.compacted"; tokens_before: number; tokens_after: number }
  | { type: "context.compacting" | "context.summary_rejected" | "session.idle" }
  | { type: "files.changed"; files: FileChange[]; more: number; repository: boolean }
  | ({ type: "session.finished"; status: Status; reason: StopReason; answer: string | null } & Spending)
  | { type: "warning"; message: string }
  | { type: "error"; message: string; reason?: StopReason };

/** Something that has happened in a call or a run. Later versions add types. */
export type Event = { seq: number; time: number; parent?: string; ancestry?: string[] } & (CallEvent | RunEvent);
