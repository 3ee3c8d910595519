import assert from "node:assert/strict";
import { Buffer as Imported } from "node:buffer";
import crypto, { createHash, createHmac } from "node:crypto";
import EventEmitter, { on, once } from "node:events";
import { createRequire } from "node:module";
import { EOL } from "node:os";
import path from "node:path";
import querystring from "node:querystring";
import { StringDecoder } from "node:string_decoder";
import { setTimeout as sleep } from "node:timers/promises";
import url from "node:url";
import util from "node:util";
import zlib from "node:zlib";

const ENCODINGS = ["utf8", "utf16le", "latin1", "ascii", "hex", "base64", "base64url"];

export const cases = {
  paths() {
    const paths = [
      "",
      ".",
      "..",
      "/",
      "a/",
      "/a",
      "/a/b.c.d",
      "a//b/../c/",
      "../../a",
      "/../a",
      ".rc",
      "a.",
      "./a/.b.c",
    ];
    const methods = ["normalize", "dirname", "basename", "extname", "isAbsolute", "parse"];
    const pairs = paths.flatMap((one) => paths.map((other) => [one, other]));
    return [
      paths.map((it) => [...methods.map((name) => path[name](it)), path.format(path.parse(it))]),
      pairs.map(([a, b]) =>
        [path.join(a, b), path.resolve("/r/s", a, b), path.relative(`/r/${a}`, `/r/${b}`)].join(" "),
      ),
      [path.basename("a/b.js", ".js"), path.format({ name: "a", ext: "b" }), path.resolve() === process.cwd(), EOL],
    ];
  },

  encodings: () => [
    ENCODINGS.map((name) => Buffer.from("é😀?>").toString(name)),
    ENCODINGS.map((name) => Buffer.from("c3a9 Zg==x", name).toString("hex")),
    ENCODINGS.map((name) => {
      const decoder = new StringDecoder(name);
      const bytes = Buffer.from("é😀!", name === "utf16le" ? name : "utf8");
      return [...bytes].map((byte) => decoder.write(Buffer.of(byte))).join("") + decoder.end();
    }),
  ],

  async buffers({ outcome }) {
    const buffer = Buffer.from("hello world");
    buffer.slice(0, 1).fill("J");
    const numbers = Buffer.alloc(32);
    let at = numbers.writeUInt16BE(258);
    at = numbers.writeInt32LE(-2, at);
    at = numbers.writeDoubleBE(1.5, at);
    at = numbers.writeBigUInt64LE(2n ** 63n, at);
    at = numbers.writeIntBE(-70000, at, 3);
    return [
      [buffer, `${buffer.subarray(6)}`, `${buffer.map((byte) => byte + 1)}`, buffer instanceof Uint8Array],
      [buffer.indexOf("o"), buffer.lastIndexOf("o"), buffer.indexOf("or", -5), buffer.includes(0), buffer.indexOf("")],
      [numbers.toString("hex"), at, numbers.readUint16LE(0), numbers.readIntBE(22, 3), numbers.readFloatBE(6)],
      [Buffer.concat([buffer, buffer], 13).toString(), buffer.copy(numbers, 28), Buffer.alloc(3).write("éé")],
      [Buffer.compare(buffer, numbers), Buffer.byteLength("é"), Buffer.from(buffer.toJSON()).equals(buffer)],
      [Imported === Buffer, buffer.constructor.name, Buffer.alloc(5, "YWI=", "base64"), Buffer.of(1, 2).swap16()],
      await Promise.all(
        [() => buffer.readUInt32BE(9), () => buffer.writeUInt8(256), () => Buffer.from(1)].map(outcome),
      ),
    ];
  },

  async hashes({ outcome }) {
    const names = ["md5", "sha1", "sha224", "SHA256", "sha384", "sha512"];
    const used = createHash("md5");
    used.digest();
    return [
      names.map((name) => createHash(name).update("é").update("00ff", "hex").digest("base64")),
      names.map((name) => createHmac(name, "key").update(Buffer.from("data")).digest().toString("hex")),
      crypto.pbkdf2Sync("a", "b", 3, 40, "sha256").toString("hex"),
      Buffer.from(crypto.hkdfSync("sha256", "a", "", "c", 70)).toString("hex"),
      [(await util.promisify(crypto.randomBytes)(5)).length, crypto.randomInt(4, 5), crypto.randomUUID().length],
      ["ab", "ac"].map((text) => crypto.timingSafeEqual(Buffer.from("ab"), Buffer.from(text))),
      await outcome(() => crypto.timingSafeEqual(Buffer.alloc(1), Buffer.alloc(2))),
      await outcome(() => used.update("")),
    ];
  },

  async events({ outcome }) {
    function Old() {
      EventEmitter.call(this);
    }
    util.inherits(Old, EventEmitter);
    const [emitter, heard] = [new Old(), []];
    const listener = (n) => heard.push(n);
    emitter
      .on("a", listener)
      .once("a", (n) => heard.push(-n))
      .prependListener("a", () => emitter.off("a", listener));
    heard.push(emitter.emit("a", 1), emitter.emit("a", 2), emitter.emit("b"), emitter.eventNames());
    const [first, each] = [once(emitter, "n"), on(emitter, "n")];
    [1, 2].forEach((n) => emitter.emit("n", n, n));
    for await (const [n] of each) if (heard.push(n) && n === 2) break;
    return [
      [heard, await first, emitter.listenerCount("n"), await outcome(() => emitter.emit("error", new URIError()))],
      await outcome(() => once(emitter, "never", { signal: AbortSignal.abort() })),
      [await sleep(1, "slept"), await outcome(() => sleep(1e9, 0, { signal: AbortSignal.timeout(1) }))],
    ];
  },

  inspect() {
    class Point {
      x = 1;
    }
    const cycle = { list: [] };
    cycle.list.push(cycle);
    const values = [
      ...["it's\n\0", -0, 1n, Symbol("s"), [], [1, "a", [null, [undefined, [2]]]], { a: { b: { c: { d: 1 } } } }],
      ...[new Map([["a", { b: 1 }]]), new Set([1]), new Date(0), /a/g, Point, new Point(), () => {}, cycle],
      ...[Buffer.from("ab"), Uint8Array.of(1), Object.create(null), { "a-b": 1, get c() {} }, new Number(1)],
      { one: "x".repeat(40), two: { three: "y".repeat(40), four: "z".repeat(40) } },
      { [util.inspect.custom]: () => "mine" },
    ];
    return [
      values.map((value) => util.inspect(value)),
      util.format(
        "%s %d %i %f %j %O %% %c%s",
        "a",
        "1.5",
        2.9,
        "3.5x",
        { a: 1 },
        [1],
        "css",
        { a: { b: 1 } },
        "rest",
        {},
      ),
      [util.format("%s %s", 1), util.format(1, "a"), util.format("%%"), util.stripVTControlCharacters("\x1b[1ma")],
    ];
  },

  async equality({ outcome }) {
    const values = () => [
      ...[0, -0, NaN, "0", [1], [1, undefined], { 0: 1 }, { a: undefined }, {}, Object.create(null), new Date(1)],
      ...[new Date(2), new Set([{}, 1]), new Set([1, []]), new Map([[{}, 1]]), new Map([[{}, 2]]), /a/, /a/g],
      ...[Buffer.of(1), Uint8Array.of(1), new Error("a"), new Error("b")],
    ];
    const fail = () => assert.fail(new RangeError("bad"));
    const checks = [
      () => assert(0),
      () => assert.equal(1, "1"),
      () => assert.deepEqual({ a: [1] }, { a: [1] }),
      () => assert.notDeepEqual([1], [1]),
      () => assert.match("a", /a/),
      () => assert.throws(fail, { name: "RangeError", message: /ba/ }),
      () => assert.throws(fail, TypeError),
      () => assert.throws(() => {}),
      () => assert.rejects(async () => fail(), RangeError),
    ];
    return [
      values().map((one) =>
        values()
          .map((other) => Number(util.isDeepStrictEqual(one, other)))
          .join(""),
      ),
      await Promise.all(checks.map(outcome)),
      values().map((value) => ["isDate", "isMap", "isNativeError", "isUint8Array"].find((is) => util.types[is](value))),
    ];
  },

  urls: () => [
    [url.pathToFileURL("/a b/#é%").href, url.fileURLToPath("file:///a%20b"), url.resolve("/a/b", "c")],
    ["https://u:p@A.example:8/b c?d=1&d=2#e", "/a?b", "http://a.example"].map((it) => url.parse(it, true)),
    url.format({ protocol: "https", hostname: "a.example", pathname: "b", query: { c: [1, 2] } }),
    [querystring.parse("a=1&a=%C3%A9+x&b&c=d=e&f=%zz"), querystring.stringify({ a: [1, "é "], b: null, c: true })],
  ],

  async compression({ outcome }) {
    const pairs = [
      ["gzip", "gunzip"],
      ["deflate", "inflate"],
      ["deflateRaw", "inflateRaw"],
      ["gzip", "unzip"],
    ];
    return [
      pairs.map(([pack, unpack]) => `${zlib[`${unpack}Sync`](zlib[`${pack}Sync`]("émeu", { level: 9 }))}`),
      `${await util.promisify(zlib.inflate)(Buffer.from("eJwryUxJBQAEPAGn", "base64"))}`,
      await outcome(() => zlib.gunzipSync("this is no gzip")),
    ];
  },

  async required({ outcome }) {
    const require = createRequire("/plugin.js");
    const [seconds, nanoseconds] = process.hrtime(process.hrtime());
    return [
      [require("path") === path, require("node:path/posix") === path, process.getBuiltinModule("nothing")],
      [await outcome(() => require("left-out")), seconds >= 0 && nanoseconds >= 0, typeof process.hrtime.bigint()],
    ];
  },
};

export const own = {
  everyModuleLoads: [() => require("module").builtinModules.filter((name) => !Object.keys(require(name)).length), []],
  refusals: [
    ({ outcome }) => {
      const works = [() => createHash("sha3-256"), crypto.createCipheriv, zlib.brotliCompressSync, process.exit];
      return Promise.all(works.map(outcome));
    },
    Array(4).fill("TypeError"),
  ],
};
