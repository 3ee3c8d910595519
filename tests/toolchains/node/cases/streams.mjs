import { once } from "node:events";
import stream, { Duplex, PassThrough, Readable, Transform, Writable } from "node:stream";
import { finished, pipeline } from "node:stream/promises";
import { setImmediate as turn } from "node:timers/promises";
import { inherits } from "node:util";

const collector = (chunks, options) =>
  new Writable({ ...options, write: (chunk, _, done) => (chunks.push(`${chunk}`), setImmediate(done)) });

function record(source, heard = []) {
  for (const name of ["end", "finish", "error", "close"]) source.on(name, () => heard.push(name));
  return heard;
}

export const cases = {
  async flowing() {
    const pieces = [Buffer.of(0xc3), Buffer.of(0xa9), "a", null];
    const source = new Readable({ encoding: "utf8", read: () => source.push(pieces.shift()) });
    const heard = record(source);
    await once(
      source.on("data", (text) => heard.push(text)),
      "close",
    );
    return [heard, source.readable, source.readableEnded, source.destroyed];
  },

  async paused() {
    const source = new PassThrough();
    const heard = [];
    source.on("readable", () => {
      for (let chunk; (chunk = source.read(3)) !== null;) {
        if (heard.push(`${chunk}`) === 1) source.unshift("X");
      }
    });
    source.write("ab");
    await turn();
    source.end("cdefgh");
    await finished(source);
    return heard;
  },

  async writing({ outcome }) {
    const chunks = [];
    const sink = collector(chunks, { highWaterMark: 3, final: (done) => (chunks.push("final"), done()) });
    record(sink, chunks);
    const room = [sink.write("ab"), sink.write("cd"), sink.writableLength, sink.writableNeedDrain];
    await once(sink, "drain");
    await once(
      sink.end("e", () => chunks.push("ended")),
      "close",
    );
    const late = collector([]).end();
    late.write("x");
    return [room, chunks, await outcome(() => finished(late)), await outcome(() => collector([]).write(1))];
  },

  async corked() {
    const batches = [];
    const sink = new Writable({ writev: (writes, done) => (batches.push(writes.length), done()) });
    sink.cork();
    ["a", "b", "c"].forEach((text) => sink.write(text));
    sink.uncork();
    await finished(sink.end("d"));
    return batches;
  },

  async backpressure() {
    let made = 0;
    const source = new Readable({ objectMode: true, read: () => source.push(++made) });
    source.pipe(new PassThrough({ objectMode: true })).pipe(new Writable({ objectMode: true, write() {} }));
    await turn();
    await turn();
    return made > 16 && made < 100;
  },

  async pipelines() {
    function Upper() {
      Transform.call(this);
    }
    inherits(Upper, Transform);
    Upper.prototype._transform = (chunk, _, done) => done(null, `${chunk}`.toUpperCase());
    Upper.prototype._flush = (done) => done(null, "!");
    async function* twice(source) {
      for await (const chunk of source) yield `${chunk}${chunk}`;
    }
    const chunks = [];
    await pipeline(["a", "b"], twice, new Upper(), collector(chunks));
    const many = Readable.from(Array(20000).keys());
    const count = await pipeline(
      many,
      new PassThrough({ objectMode: true }),
      async (it) => (await it.toArray()).length,
    );
    const kinds = [Writable, Readable, Duplex, stream].map((Kind) => new Upper() instanceof Kind);
    return [
      chunks.join(""),
      count,
      kinds,
      await Readable.from([1, 2, 3])
        .filter((n) => n > 1)
        .map(String)
        .toArray(),
    ];
  },

  async failures({ outcome }) {
    const [source, sink] = [Readable.from(["a", "b"]), collector([])];
    const broken = new Transform({ transform: (_, __, done) => done(new RangeError()) });
    const [left, cut] = [Readable.from([1, 2]), new PassThrough()];
    for await (const _ of left) break;
    setImmediate(() => cut.destroy());
    return [
      await outcome(() => cut.toArray()),
      [await outcome(() => pipeline(source, broken, sink)), sink.destroyed, left.destroyed],
      await outcome(() => pipeline(new PassThrough(), collector([]), { signal: AbortSignal.abort() })),
      await outcome(() => pipeline(["a"], () => Promise.reject(new URIError()))),
    ];
  },

  async web({ url }) {
    const chunks = [];
    await pipeline((await fetch(`${url}/large?size=8`)).body, collector(chunks));
    await ReadableStream.from(["!"]).pipeTo(Writable.toWeb(collector(chunks)));
    const back = Readable.toWeb(Readable.fromWeb(new Blob(["round"]).stream()));
    return [chunks.join(""), await new Response(back).text()];
  },
};
