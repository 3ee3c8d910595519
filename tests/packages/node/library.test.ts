import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import * as tidecell from "tidecell";
import { Agent, defineFunction, Toolbox } from "tidecell";
import { z } from "zod";

const PROBE = process.env.PROBE!;
const SERVER = `rpc -C ${process.cwd()}`;

function processesWith(marker: string): number[] {
  const has = (pid: string) => {
    try {
      return readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ").includes(marker);
    } catch {
      return false;
    }
  };
  return readdirSync("/proc").filter(has).map(Number);
}

async function eventually(holds: () => unknown) {
  while (!holds()) await setTimeout(20);
}

function script(...replies: object[]): string {
  writeFileSync("../model.jsonl", replies.map((reply) => JSON.stringify(reply)).join("\n"));
  return `script/${resolve("../model.jsonl")}`;
}

function call(id: string, tool: string, args: object = {}) {
  return { id, tool, arguments: args };
}

async function results(run: tidecell.Run<unknown>) {
  const ended: Record<string, [string, string]> = {};
  for await (const event of run) {
    if (event.type !== "call.finished") continue;
    ended[event.call] = [event.status, event.content.map((it) => ("text" in it ? it.text : "")).join("")];
  }
  return ended;
}

test("text goes in and comes out whole", async () => {
  await using tools = new Toolbox();
  await tools.install(PROBE);
  const text = "tide \u2028 \u{1f30a} \\ud800\n".repeat(20_000);
  assert.equal((await tools.call("probe_echo", { text })).text, text);
  assert.equal((await tools.call("probe_echo", { text: "\u{1f30a}".slice(0, 1) })).text, "\ufffd");
});

test("each kind of failure has its type, and fails alone", async () => {
  await using tools = new Toolbox();
  const deep = JSON.parse("[".repeat(200) + "]".repeat(200));
  await assert.rejects(tools.call("raed"), tidecell.ArgumentError);
  for (const path of [[], 1n, deep]) await assert.rejects(tools.call("read", { path }), tidecell.ArgumentError);
  await assert.rejects(tools.call("shell", { command: "exit 3" }), { name: "ToolError" });
  await assert.rejects(tools.install("jq"), { name: "ConsentError", needs: ["read:."] });
  assert.equal((await tools.call("shell", { command: "exit 3" }, { check: false })).status, "error");
});

test("a bad option is named", async () => {
  await assert.rejects(new Toolbox({ allow: ["nett:x"] }).list(), { name: "ArgumentError", message: /nett/ });
  await assert.rejects(new Toolbox({ binary: "absent" }).list(), { name: "ProcessError", message: /absent/ });
  assert.throws(() => new Toolbox({ read_only: true } as object), { name: "ArgumentError", message: /read_only/ });
  await using tools = new Toolbox();
  await assert.rejects(tools.call("shell", {}, { timeout: 1 } as object), /no option `timeout`/);
  await assert.rejects(new Agent(tools).run("go", { maxTurns: 1 } as object), /no option `maxTurns`/);
  for (const options of ["jq", { plugn: "jq" }]) {
    await assert.rejects(tools.allow("read:/usr", options as object), tidecell.ArgumentError);
  }
  assert.throws(() => new Agent(tools, { maxCost: Number.NaN }), tidecell.ArgumentError);
  await assert.rejects(results(new Agent(tools, { model: "nope/x" }).start("go")), tidecell.ArgumentError);
});

test("a denial names the grant that then works", async () => {
  await using tools = new Toolbox();
  const write = { path: resolve("../outside/note"), content: "x" };
  const error = await tools.call("write", write).catch((error) => error);
  assert(error instanceof tidecell.DeniedError && !existsSync(write.path));
  await tools.allow(error.grant!, { plugin: error.plugin });
  await tools.call("write", write);
  assert.equal(readFileSync(write.path, "utf8"), "x");
});

test("a thousand calls run at once", async () => {
  await using tools = new Toolbox();
  await tools.install(PROBE);
  const calls = Array.from({ length: 1_000 }, () => tools.start("probe_sleep", { ms: 500_000 }, { check: false }));
  for (const started of calls) assert.equal((await started[Symbol.asyncIterator]().next()).value.type, "call.started");
  for (const started of calls) started.cancel();
  for (const started of calls) assert.equal((await started.result()).status, "cancelled");
});

test("a signal ends a command", async () => {
  await using tools = new Toolbox();
  const controller = new AbortController();
  const ended = tools.call("shell", { command: "sleep 4181" }, { signal: controller.signal, check: false });
  await eventually(() => processesWith("sleep 4181 ").length);
  controller.abort();
  assert.equal((await ended).status, "cancelled");
  assert.deepEqual(processesWith("sleep 4181"), []);
});

test("a dead or closed process fails every call", async () => {
  const dying = new Toolbox();
  const started = dying.start("shell", { command: "sleep 4182" });
  await eventually(() => processesWith("sleep 4182 ").length);
  process.kill(processesWith(SERVER)[0], "SIGKILL");
  await assert.rejects(started.result(), { name: "ProcessError", message: /SIGKILL/ });
  await assert.rejects(dying.list(), tidecell.ProcessError);
  await dying.close();
  const closed = new Toolbox();
  await closed.call("shell", { command: "sleep 4182", background: true });
  await closed.close();
  assert.deepEqual(processesWith(SERVER), []);
  await assert.rejects(closed.list(), { name: "ProcessError", message: /closed/ });
  await eventually(() => !processesWith("sleep 4182").length);
});

test("nothing outlives the program, and nothing keeps it alive", async () => {
  const start = `const tools = new (await import("${import.meta.resolve("tidecell")}")).Toolbox();`;
  const program = (code: string) => ["--input-type=module", "-e", start + code];
  const forgetful = program(`console.log((await tools.call("shell", { command: "echo hi" })).text.trim())`);
  assert.equal(spawnSync(process.execPath, forgetful, { encoding: "utf8" }).stdout, "hi\n");
  const killed = spawn(process.execPath, program(`await tools.call("shell", { command: "sleep " + 4183 })`));
  await eventually(() => processesWith("sleep 4183 ").length);
  killed.kill("SIGKILL");
  await once(killed, "exit");
  await eventually(() => !processesWith("sleep 4183").length && !processesWith(SERVER).length);
});

test("a forgotten toolbox is closed once its calls have ended", async () => {
  const started = new Toolbox().start("shell", { command: "sleep 0.5; echo hi" });
  await setTimeout(100);
  globalThis.gc!();
  assert.equal((await started.result()).text, "hi\n");
  await eventually(() => !processesWith(SERVER).length);
});

test("runs continue a session, and give typed answers", async () => {
  await using tools = new Toolbox();
  const model = script({ text: "one" }, { text: '{"size": "big"}' }, { text: '{"size": 3}' }, { text: "1" });
  const agent = new Agent(tools, { model });
  assert.equal((await agent.run("first")).text, "one");
  const resumed = new Agent(tools, { session: agent.session });
  const { output, session } = await resumed.run("second", { output: z.object({ size: z.number() }) });
  const size: number = output.size;
  assert.deepEqual([size, session], [3, agent.session]);
  const even = z.number().refine((number) => number % 2 === 0);
  await assert.rejects(resumed.run("third", { output: even }), { name: "RunError", reason: "output_schema" });
});

test("functions and questions reach the program", async () => {
  await using tools = new Toolbox();
  const input = z.object({ n: z.number() });
  const functions = {
    double: defineFunction({ description: "Doubles.", input, readOnly: true, run: async ({ n }) => ({ n: n * 2 }) }),
    broken: { description: "Fails.", input: { type: "object" }, run: () => assert.fail("lost") },
  };
  const write = { path: resolve("../outside/asked"), content: "x" };
  const calls = [call("a", "double", { n: 2 }), call("b", "broken"), call("c", "write", write)];
  calls.push(call("d", "ask", { question: "Which?", options: ["tabs", "spaces"] }));
  const model = script({ calls }, { after: [..."abcd"], text: "done" });
  const onQuestion = (question: tidecell.Question) => (question.kind === "ask" ? question.options[1] : true);
  const { a, b, c, d } = await results(new Agent(tools, { model, functions, onQuestion }).start("go"));
  assert.deepEqual([a, b[0], c[0]], [["ok", '{"n":4}'], "error", "ok"]);
  assert.match(b[1] + d[1], /lost.*spaces/s);
});

test("a run is steered and cancelled, with its functions", async () => {
  await using tools = new Toolbox();
  let signal: AbortSignal | undefined;
  const forever = defineFunction({
    description: "Waits.",
    input: { type: "object" },
    run: (_, context) => once((signal = context.signal), "abort"),
  });
  const model = script({ calls: [call("a", "forever")] });
  const agent = new Agent(tools, { model, functions: { forever } });
  const run = agent.start("go");
  await assert.rejects(agent.run("too"), /under way/);
  await eventually(() => signal);
  await run.send("use tabs");
  run.cancel();
  await assert.rejects(run.result(), { name: "RunError", reason: "cancelled" });
  const accepted = [];
  for await (const event of run) if (event.type === "input.accepted") accepted.push(event.text);
  assert.deepEqual([accepted, signal?.aborted], [["go", "use tabs", null], true]);
  await assert.rejects(run.send("too late"), tidecell.ArgumentError);
});

test("a run that is cancelled at once stays in the conversation", async () => {
  await using tools = new Toolbox();
  const agent = new Agent(tools, { model: script({ text: "done" }, { text: "done" }) });
  const first = agent.start("one");
  first.cancel();
  const { session } = await agent.run("two");
  const ended = await first.result().catch((error: tidecell.RunError) => error.result);
  assert.deepEqual([ended.session, agent.session], [session, session]);
});

test("maps and sets reach the model, and an answer that is no JSON declines", async () => {
  await using tools = new Toolbox();
  const tags = { description: "Tags.", input: { type: "object" }, run: () => new Map([["a", new Set([1])]]) };
  const calls = [call("a", "tags"), call("b", "write", { path: resolve("../outside/declined"), content: "x" })];
  const model = script({ calls }, { after: ["a", "b"], text: "done" });
  const onQuestion = () => 1n as never;
  const { a, b } = await results(new Agent(tools, { model, functions: { tags }, onQuestion }).start("go"));
  assert.deepEqual([a[1], b[0]], ['{"a":[1]}', "denied"]);
});

test("a failing callback ends the run with its error", async () => {
  await using tools = new Toolbox();
  const model = script({ calls: [call("a", "ask", { question: "Which?" })] });
  const agent = new Agent(tools, { model, onQuestion: () => Promise.reject(new RangeError("mine")) });
  await assert.rejects(agent.run("go"), RangeError);
});
