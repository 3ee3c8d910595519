// Turns plain functions into Tidecell tools. It also runs in Node.js, for tests.

// Asked for on use, since a tool that touches no file need not load it.
const fs = () => process.getBuiltinModule("node:fs");
const events = globalThis.tidecellEvents ?? { output: console.log, progress() {} };

/**
 * @typedef {object} Tool
 * @property {string} description Tells a model what the tool does and when to use it.
 * @property {"reads" | "edits" | "acts"} [effect] What it may do; `acts` by default.
 * @property {object} [input] The JSON Schema of its arguments, or a Zod object. The host checks it.
 * @property {object} [traits] As in `{ show: "quiet" }`.
 * @property {(args: any) => unknown} run May be async. A returned string is text, a `Uint8Array`
 *   an image, `undefined` no content, and any other value JSON. The model reads what it throws.
 */

/**
 * Makes the object to export as `tools`. `state` says that it relies on {@link dataDir}.
 * @param {{name: string, version?: string, description?: string, needs?: string[], state?: boolean,
 *   tools: Record<string, Tool>}} plugin
 */
export function definePlugin({ name, version = "", description = "", needs = [], state = false, tools }) {
  return {
    describe() {
      const extra = JSON.stringify({ state });
      return { name, version, description, needs, extra, tools: Object.entries(tools).map(describeTool) };
    },

    async call(tool, args) {
      if (!Object.hasOwn(tools, tool)) throw new Error(`unknown tool: ${tool}`);
      const { input, run } = tools[tool];
      return toContent(await run(input?.toJSONSchema ? input.parse(JSON.parse(args)) : JSON.parse(args)));
    },
  };
}

/**
 * Streams text while the call runs. `console.log` is for you, and does not reach the model.
 * @param {string} text
 */
export function output(text) {
  events.output(String(text).toWellFormed());
}

/**
 * Replaces the call's status line.
 * @param {string} message
 * @param {number} [fraction] From 0 to 1.
 */
export function progress(message, fraction) {
  events.progress(String(message).toWellFormed(), fraction);
}

/**
 * Reads a UTF-8 file in a granted folder.
 * @param {string} path Absolute, or relative to the workspace.
 * @returns {string}
 */
export function readText(path) {
  return fs().readFileSync(path, "utf8").replace(/^\uFEFF/, "");
}

/**
 * Replaces a file in a granted folder, or creates it.
 * @param {string} path
 * @param {string} text
 */
export function writeText(path, text) {
  fs().writeFileSync(path, text);
}

/**
 * The plugin's private folder, which lasts between calls. A `reads` tool cannot write it.
 * @returns {string}
 */
export function dataDir() {
  if (!process.env.TIDECELL_DATA) throw new Error("TIDECELL_DATA is not set");
  return process.env.TIDECELL_DATA;
}

/**
 * Runs `work` while it holds a lock on a file, against other calls and native programs. It waits for the lock, and
 * makes the file if it is missing. Use a file of its own, because one that `writeText` replaces loses its lock.
 * @template T
 * @param {string} path
 * @param {() => T | Promise<T>} work
 * @param {{shared?: boolean}} [options] Shared locks keep out only those that are not shared.
 * @returns {Promise<T>}
 */
export async function withLock(path, work, { shared = false } = {}) {
  const tryLock = globalThis.tidecellEvents ? globalThis.tidecellLocks.tryLock : tryLockInProcess;
  let unlock;
  while (!(unlock = tryLock(path, !shared))) await new Promise((resolve) => setTimeout(resolve, 20));
  try {
    return await work();
  } finally {
    unlock();
  }
}

// Node.js has no locks on files, so in a test they hold only within the process.
const held = new Set();
function tryLockInProcess(path, exclusive) {
  if ([...held].some((other) => other.path === path && (exclusive || other.exclusive))) return undefined;
  const lock = { path, exclusive };
  held.add(lock);
  return () => held.delete(lock);
}

function describeTool([name, { description = "", effect = "acts", input, traits = {} }]) {
  const given = input?.toJSONSchema?.({ io: "input" }) ?? input;
  const schema = { type: "object", properties: {}, additionalProperties: false, ...given, $schema: undefined };
  return { name, description, effect, inputSchema: JSON.stringify(schema), extra: JSON.stringify(traits) };
}

// A cut in the middle of an emoji leaves half a character, which is no UTF-8.
const whole = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);

function toContent(value) {
  if (value === undefined) return [];
  if (typeof value === "string") return [{ tag: "text", val: value }];
  if (!(value instanceof Uint8Array)) return [{ tag: "json", val: JSON.stringify(value, whole) ?? "null" }];
  // The host reads the image's type from its bytes.
  const data = btoa(Array.from(value, (byte) => String.fromCharCode(byte)).join(""));
  return [{ tag: "other", val: JSON.stringify({ type: "image", mimeType: "", data }) }];
}
