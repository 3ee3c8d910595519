// Times calls through the TypeScript library: client.mjs BINARY CALLS SLEEPERS.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { Toolbox } from "tidecell";

const ROUNDS = 5;
const ECHO = { text: "hello" };
const binary = process.argv[2];
const [calls, sleepers] = process.argv.slice(3).map(Number);

async function timed(work, count = 1) {
  const started = performance.now();
  await Promise.all(Array.from({ length: count }, work));
  return (performance.now() - started) / 1000;
}

function median(values) {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}

const child = spawn(binary, ["call", "--batch", "-", "--json"]);
let finish;
createInterface({ input: child.stdout }).on("line", (line) => {
  const event = JSON.parse(line);
  if (event.type === "call.finished") finish(event.content[0].text);
});

async function throughBatch() {
  child.stdin.write(`${JSON.stringify({ tool: "probe_echo", arguments: ECHO })}\n`);
  assert.equal(await new Promise((resolve) => (finish = resolve)), "hello");
}

const tools = new Toolbox({ binary });
const throughLibrary = async () => assert.equal((await tools.call("probe_echo", ECHO)).text, "hello");
const batch = [];
const library = [];
const together = [];
for (let round = 0; round < ROUNDS; round++) {
  for (let n = 0; n < calls / 10; n++) batch.push(await timed(throughBatch));
  for (let n = 0; n < calls / 10; n++) library.push(await timed(throughLibrary));
}
child.stdin.end();
for (let round = 0; round < ROUNDS; round++) together.push((await timed(throughLibrary, calls)) / calls);
const sleeping = await timed(() => tools.call("probe_sleep", { ms: 3000 }), sleepers);
await tools.close();
console.log(JSON.stringify({ batch: median(batch), library: median(library), together: median(together), sleeping }));
