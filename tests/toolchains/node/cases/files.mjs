import { once } from "node:events";
import fs from "node:fs";
import promises from "node:fs/promises";
import os from "node:os";
import path from "node:path";
import readline from "node:readline";
import { pipeline } from "node:stream/promises";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import zlib from "node:zlib";

function tree() {
  const first = fs.mkdirSync("a/b/c", { recursive: true });
  fs.writeFileSync("a/one", "1");
  fs.writeFileSync("a/b/two", "22");
  return path.relative(".", first);
}

export const cases = {
  folders() {
    const found = [tree(), fs.mkdirSync("a/b", { recursive: true }), fs.readdirSync("a", { recursive: true }).sort()];
    found.push(fs.readdirSync("a", { withFileTypes: true }).map((it) => [it.name, it.isFile(), it.parentPath]));
    fs.cpSync("a", "copy", { recursive: true });
    fs.renameSync("copy/b", "moved");
    fs.copyFileSync("moved/two", "three");
    fs.rmSync("a", { recursive: true });
    fs.rmSync("a", { force: true });
    fs.rmdirSync("moved/c");
    fs.unlinkSync("copy/one");
    return [found, fs.readdirSync(".", { recursive: true }).sort(), fs.readFileSync(pathToFileURL("three"), "hex")];
  },

  status() {
    tree();
    const stats = fs.statSync("a/b/two");
    return [
      [stats.size, stats.isFile(), stats.mtime.getFullYear() > 2000, stats instanceof fs.Stats],
      [fs.lstatSync("a").isDirectory(), fs.statSync("no", { throwIfNoEntry: false }), fs.existsSync("")],
      [path.relative(".", fs.realpathSync("a/b/../one")), fs.accessSync("a/one", fs.constants.W_OK)],
    ];
  },

  errors() {
    tree();
    const works = [
      () => fs.readFileSync("no"),
      () => fs.statSync("a/one/x"),
      () => fs.readdirSync("no"),
      () => fs.readdirSync("a/one"),
      () => fs.mkdirSync("a"),
      () => fs.mkdirSync("no/x"),
      () => fs.rmdirSync("a"),
      () => fs.renameSync("no", "x"),
      () => fs.unlinkSync("no"),
      () => fs.accessSync("no"),
      () => fs.openSync("no"),
      () => fs.readlinkSync("a/one"),
      () => fs.writeFileSync("a/one", "", { flag: "wx" }),
    ];
    const caught = (work) => {
      try {
        work();
      } catch (error) {
        return error;
      }
    };
    const coded = [
      () => fs.rmSync("a"),
      () => fs.readFileSync("a"),
      () => fs.writeFileSync("a", ""),
      () => fs.statSync(),
    ];
    return [works.map(caught).map((it) => ({ ...it, message: it?.message })), coded.map((work) => caught(work)?.code)];
  },

  descriptors() {
    const fd = fs.openSync("file", "w+");
    const buffer = Buffer.alloc(6, ".");
    const counts = [fs.writeSync(fd, "héllo"), fs.writeSync(fd, Buffer.from("abc"), 1, 1, 0), fs.writeSync(fd, "!")];
    counts.push(fs.readSync(fd, buffer, 1, 3, 0), fs.readSync(fd, buffer), fs.fstatSync(fd).size);
    fs.ftruncateSync(fd, 4);
    fs.closeSync(fd);
    fs.appendFileSync("file", "21", "hex");
    return [counts, `${buffer}`, fs.readFileSync("file", "utf8")];
  },

  async later({ outcome }) {
    const folder = await promises.mkdtemp(path.join(os.tmpdir(), "case-"));
    const file = `${folder}/file`;
    await promises.writeFile(file, ["one\n", Buffer.from("two")]);
    const handle = await promises.open(file, "r+");
    const { bytesRead } = await handle.read(Buffer.alloc(4), 0, 4);
    const found = [bytesRead, await handle.readFile("utf8"), (await handle.stat()).size];
    await handle.close();
    found.push(await promisify(fs.readFile)(file, "utf8"), await new Promise((resolve) => fs.exists(file, resolve)));
    await promises.rm(folder, { recursive: true });
    return [found, await outcome(() => promises.stat(file)), await outcome(() => promisify(fs.stat)(file))];
  },

  async streams({ outcome }) {
    const output = fs.createWriteStream("lines");
    for (let n = 0; n < 5000; n++) if (!output.write(`é ${n}\r\n`)) await once(output, "drain");
    await once(output.end("last"), "close");
    await pipeline(fs.createReadStream("lines"), zlib.createGzip(), fs.createWriteStream("lines.gz"));
    const lines = [];
    const input = fs.createReadStream("lines", { highWaterMark: 7 });
    for await (const line of readline.createInterface({ input, crlfDelay: Infinity })) lines.push(line);
    return [
      [lines.length, lines[4999], lines.at(-1), output.bytesWritten],
      zlib.gunzipSync(fs.readFileSync("lines.gz")).equals(fs.readFileSync("lines")),
      await fs.createReadStream("lines", { start: 3, end: 7, encoding: "utf8" }).toArray(),
      await outcome(() => fs.createReadStream("no").toArray()),
      await outcome(() => pipeline(["a"], fs.createWriteStream("no/file"))),
    ];
  },
};

export const own = {
  makesFolders: [() => (fs.writeFileSync("a/b/c", "made"), fs.readFileSync("a/b/c", "utf8")), "made"],
  refusals: [
    ({ outcome }) =>
      Promise.all([
        outcome(() => fs.writeFileSync("key", "", { mode: 0o600 })),
        outcome(() => fs.chmodSync("key", 0o600)),
        outcome(() => promises.symlink("a", "b")),
        outcome(() => fs.readFileSync("key", { unheard: true })),
      ]),
    Array(4).fill("TypeError"),
  ],
  locks: [
    async ({ sdk, outcome }) => {
      const order = [];
      const hold = (name, options) => {
        const work = async () => {
          order.push(`${name} in`);
          await new Promise((resolve) => setTimeout(resolve, 30));
          order.push(`${name} out`);
        };
        return sdk.withLock("folder/lock", work, options);
      };
      await outcome(() => sdk.withLock("folder/lock", () => Promise.reject(new Error())));
      await Promise.all([hold("a", { shared: true }), hold("b", { shared: true }), hold("c")]);
      return order;
    },
    ["a in", "b in", "a out", "b out", "c in", "c out"],
  ],
};
