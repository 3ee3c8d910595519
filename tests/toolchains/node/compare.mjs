// Runs each case in Node.js and, as a plugin, in the `tidecell` on PATH. Fails on any difference.
//
//   node compare.mjs [FILE[:CASE]...]      in a scratch folder, with TIDECELL_HOME set to another
//
// A file of cases/ exports `cases`, and maybe `own`: pairs of a case and its result, where Tidecell is unlike Node.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { serve } from "./server.mjs";

assert(process.env.TIDECELL_HOME, "set TIDECELL_HOME to a scratch folder");
const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const tidecell = async (...args) => (await promisify(execFile)("tidecell", args, { timeout: 900_000 })).stdout;
const scratch = fs.realpathSync(fs.mkdtempSync("compare-"));
process.chdir(scratch);
const wanted = process.argv.slice(2);

// Every case may call it, for what some work gives or throws.
async function outcome(work) {
  try {
    return await work();
  } catch (error) {
    return `${error.name} ${typeof error.code === "string" ? error.code : ""}`.trim();
  }
}

const AS_PLUGIN = `
import * as sdk from "./tidecell.js";
${outcome}
async function run({ name, ...given }) {
  const result = await (cases[name] ?? own[name][0])({ ...given, outcome, sdk });
  // Tidecell would print control characters in a way of its own.
  return encodeURI(JSON.stringify(result));
}
export const tools = sdk.definePlugin({ name: "node", tools: { run: { input: { additionalProperties: true }, run } } });
`;

// Each run has its own workspace, and its own paths on the servers.
const [first, second] = [await serve(), await serve()];
let runs = 0;
function prepare() {
  process.chdir(fs.mkdtempSync(`${scratch}/work-`));
  return { url: `${first.origin}/${++runs}`, other: `${second.origin}/${runs}` };
}

let [passed, failed] = [0, 0];
for (const file of fs.readdirSync(here("cases")).map((name) => name.replace(".mjs", ""))) {
  if (wanted.length && !wanted.some((name) => name.split(":")[0] === file)) continue;
  const { cases, own = {} } = await import(`./cases/${file}.mjs`);
  fs.writeFileSync(`${scratch}/${file}.js`, fs.readFileSync(here(`cases/${file}.mjs`), "utf8") + AS_PLUGIN);
  const grants = ["write:.", `net:${first.origin}`, `net:${second.origin}`].flatMap((grant) => ["--allow", grant]);
  await tidecell("plugin", "install", `${scratch}/${file}.js`, "--name", `node-${file}`, "--yes", ...grants);

  for (const name of [...Object.keys(cases), ...Object.keys(own)]) {
    if (wanted.length && !wanted.includes(file) && !wanted.includes(`${file}:${name}`)) continue;
    try {
      const expected = own[name] ? own[name][1] : await cases[name]({ ...prepare(), outcome });
      const args = JSON.stringify({ name, ...prepare() });
      const found = JSON.parse(decodeURI(await tidecell("call", `node-${file}_run`, args)));
      assert.deepEqual(found, JSON.parse(JSON.stringify(expected)));
      passed++;
    } catch (error) {
      console.error(`${file}:${name} fails (+ is Tidecell, - is expected)\n${error.message}${error.stdout ?? ""}\n`);
      failed++;
    }
  }
  await tidecell("plugin", "remove", `node-${file}`);
}
fs.rmSync(scratch, { recursive: true });
console.log(`${passed} cases agree, and ${failed} do not`);
process.exit(failed || !passed ? 1 : 0);
