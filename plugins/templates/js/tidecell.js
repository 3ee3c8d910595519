// Turns plain functions into Tidecell tools.

import * as events from "tidecell:tool/events@1.0.0";
import * as files from "tidecell:tool/files@1.0.0";

/**
 * @typedef {object} Tool
 * @property {string} description Tells a model what the tool does and when to use it.
 * @property {"reads" | "edits" | "acts"} [effect] What it may do; `acts` by default.
 * @property {object} [input] The JSON Schema of its arguments, which the host checks.
 * @property {(args: any) => unknown} run May be async. A returned string is text, `undefined` is
 *   no content, and any other value is JSON. Throwing fails the call; the model reads the message.
 */

/**
 * Makes the object that implements the contract's `tools` interface.
 * @param {{name: string, version: string, description: string, needs?: string[],
 *   tools: Record<string, Tool>}} plugin
 */
export function definePlugin({ name, version, description, needs = [], tools }) {
  return {
    describe() {
      return { name, version, description, needs, tools: Object.entries(tools).map(describeTool) };
    },

    async call(tool, args) {
      try {
        if (!Object.hasOwn(tools, tool)) throw new Error(`unknown tool: ${tool}`);
        return toContent(await tools[tool].run(JSON.parse(args)));
      } catch (error) {
        // Only a thrown string becomes the call's error; an Error would trap.
        throw messageOf(error);
      }
    },
  };
}

/**
 * Streams text while the call runs.
 * @param {string} text
 */
export function output(text) {
  events.output(text);
}

/**
 * Replaces the call's status line.
 * @param {string} message
 * @param {number} [fraction] From 0 to 1.
 */
export function progress(message, fraction) {
  events.progress(message, fraction);
}

/**
 * Reads a UTF-8 file in a granted folder.
 * @param {string} path Absolute, or relative to the workspace.
 * @returns {string}
 */
export function readText(path) {
  try {
    return new TextDecoder().decode(files.read(path).contents);
  } catch (error) {
    const message = messageOf(error);
    throw new Error(message.includes(path) ? message : `${path}: ${message}`);
  }
}

function describeTool([name, { description, effect = "acts", input }]) {
  const schema = { type: "object", properties: {}, additionalProperties: false, ...input };
  return { name, description, effect, inputSchema: JSON.stringify(schema) };
}

function toContent(value) {
  if (value === undefined) return [];
  if (typeof value === "string") return [{ tag: "text", val: value }];
  return [{ tag: "json", val: JSON.stringify(value) ?? "null" }];
}

function messageOf(error) {
  // A failed host function puts its error in `payload`.
  return String(error?.payload ?? error?.message ?? error);
}
