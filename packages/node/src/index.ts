// Sandboxed tools and a coding agent.

export { Agent, type AgentOptions, type Run, type RunOptions } from "./agent.js";
export { type Answer, defineFunction, type FunctionTool, type OnQuestion } from "./callbacks.js";
export * from "./errors.js";
export type { Request } from "./request.js";
export type { JsonSchema, Schema } from "./schema.js";
export { type CallOptions, type InstallOptions, Toolbox, type ToolboxOptions } from "./toolbox.js";
export type * from "./types.js";
