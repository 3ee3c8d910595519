const hex = (bytes) => Buffer.from(bytes).toString("hex");
const utf8 = (text) => new TextEncoder().encode(text);
const sleep = (delay) => new Promise((resolve) => setTimeout(resolve, delay));
async function all(stream) {
  const chunks = [];
  for await (const chunk of stream) chunks.push(chunk);
  return chunks;
}

export const cases = {
  async timers() {
    const order = [];
    clearTimeout(Number(setTimeout(() => order.push("cleared"))));
    clearImmediate(setImmediate(() => order.push("cleared")));
    setImmediate((word) => order.push(word), "immediate");
    process.nextTick(() => order.push("tick"));
    const idle = setTimeout(() => {}, 1e9).unref();
    await new Promise((resolve) => setImmediate(resolve));
    await new Promise((resolve) => {
      const timer = setInterval(() => order.push("again") === 5 && resolve(clearInterval(timer)), 1);
    });
    return [order, idle.hasRef(), global === globalThis];
  },

  events() {
    const [target, controller, heard] = [new EventTarget(), new AbortController(), []];
    target.addEventListener("a", (event) => heard.push(event.detail), { once: true });
    target.addEventListener("a", { handleEvent: (event) => event.preventDefault() }, { signal: controller.signal });
    controller.signal.onabort = (event) => heard.push(event.type, event.target.reason.message);
    heard.push(target.dispatchEvent(new CustomEvent("a", { detail: 1, cancelable: true })));
    controller.abort();
    heard.push(target.dispatchEvent(new CustomEvent("a", { detail: 2, cancelable: true })));
    return [heard, controller.signal instanceof EventTarget, controller.signal.reason instanceof DOMException];
  },

  async urls({ outcome }) {
    const url = new URL("../b?z=%C3%A9+1&a=2&z=3#h", "https://é.example/a/c");
    url.searchParams.set("z", "~(!)&");
    const before = url.href;
    url.searchParams.sort();
    const sorted = url.search;
    url.search = "q=%zz";
    return [before, sorted, [...url.searchParams], url, URL.canParse("x"), await outcome(() => new URL("x"))];
  },

  async text({ outcome }) {
    const byBytes = (bytes, label) => {
      const decoder = new TextDecoder(label);
      return (
        [...bytes].map((byte) => decoder.decode(Uint8Array.of(byte), { stream: true })).join("") + decoder.decode()
      );
    };
    return [
      byBytes(utf8("\uFEFFé\uFEFF😀")),
      byBytes(Buffer.from("\uFEFFé😀", "utf16le"), "utf-16le"),
      byBytes(Buffer.from("\uFEFFé😀", "utf16le").swap16(), "utf-16be"),
      byBytes([0x61, 0xe2, 0x82]),
      new TextDecoder("latin1").decode(Uint8Array.of(0xe9, 0x41)),
      new TextDecoder("utf-8", { ignoreBOM: true }).decode(utf8("\uFEFFa")),
      (await outcome(() => new TextDecoder("utf8", { fatal: true }).decode(Uint8Array.of(255)))).split(" ")[0],
      new TextEncoder().encodeInto("a😀", new Uint8Array(3)),
    ];
  },

  async blobs() {
    const file = new File(["é", new Blob(["bc"]), Uint8Array.of(100)], "a.txt", { type: "Text/Plain" });
    return [file.size, file.type, file.name, await file.slice(-3, -1).text(), await new Response(file.stream()).text()];
  },

  async clone({ outcome }) {
    const value = { map: new Map([[1, new Set([2])]]), date: new Date(5), bytes: Uint16Array.of(7), pattern: /a/g };
    Object.assign(value, { self: value, error: new RangeError("no", { cause: 1 }), list: [1, , 3n] });
    const copy = structuredClone(value);
    return [
      [copy.self === copy, copy.map !== value.map, [...copy.map.get(1)], copy.date, copy.bytes, `${copy.pattern}`],
      [`${copy.error}`, copy.error.cause, 1 in copy.list, await outcome(() => structuredClone({ run() {} }))],
    ];
  },

  async backpressure() {
    let pulls = 0;
    const stream = new ReadableStream({ pull: (controller) => controller.enqueue(++pulls) }, { highWaterMark: 3 });
    await sleep(0);
    const before = pulls;
    const reader = stream.getReader();
    const first = await reader.read();
    await sleep(0);
    reader.releaseLock();
    return [before, first, pulls, stream.locked];
  },

  async pipes() {
    const [one, two] = ReadableStream.from([1, 2, 3]).tee();
    const written = [];
    const doubler = new TransformStream({
      start: (controller) => controller.enqueue("start"),
      transform: async (n, controller) => controller.enqueue(n * 2),
      flush: (controller) => controller.enqueue("flush"),
    });
    const sink = new WritableStream({
      write: (n) => sleep(1).then(() => written.push(n)),
      close: () => written.push(0),
    });
    await one.pipeThrough(doubler).pipeTo(sink);
    const packed = new Blob(["tide"]).stream().pipeThrough(new CompressionStream("gzip"));
    return [written, await all(two), await new Response(packed.pipeThrough(new DecompressionStream("gzip"))).text()];
  },

  async brokenPipes({ outcome }) {
    const heard = [];
    const fail = () => Promise.reject(new RangeError());
    const endless = () => new ReadableStream({ pull: (it) => it.enqueue(1), cancel: (why) => heard.push(why.name) });
    const sink = () => new WritableStream({ abort: (why) => heard.push(`abort ${why.name}`) });
    const controller = new AbortController();
    setTimeout(() => controller.abort(), 1);
    const found = [
      await outcome(() => endless().pipeTo(new WritableStream({ write: fail }))),
      await outcome(() => new ReadableStream({ pull: fail }).pipeTo(sink())),
      await outcome(() => all(endless().pipeThrough(new TransformStream({ transform: fail })))),
      await outcome(() => new ReadableStream().pipeTo(sink(), { signal: controller.signal })),
    ];
    return [found, heard];
  },

  async subtle({ outcome }) {
    const { subtle } = crypto;
    const key = await subtle.importKey("raw", utf8("key"), { name: "HMAC", hash: "SHA-256" }, false, [
      "sign",
      "verify",
    ]);
    const signature = await subtle.sign("HMAC", key, utf8("data"));
    const derive = async (name, more) => {
      const base = await subtle.importKey("raw", utf8("password"), name, false, ["deriveBits"]);
      return hex(await subtle.deriveBits({ name, hash: "SHA-1", salt: utf8("salt"), ...more }, base, 400));
    };
    return [
      await Promise.all(["SHA-1", "sha-384"].map(async (name) => hex(await subtle.digest(name, utf8("é"))))),
      [hex(signature), key.algorithm, key instanceof CryptoKey, await outcome(() => subtle.digest("MD5", utf8("")))],
      await Promise.all(["data", "date"].map((data) => subtle.verify("HMAC", key, signature, utf8(data)))),
      [await derive("PBKDF2", { iterations: 10 }), await derive("HKDF", { info: utf8("info") })],
      /^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/.test(crypto.randomUUID()),
    ];
  },

  numbers() {
    const values = [0, -0, 1234567.891234, -1234.5, 1.005, 0.5, 2.5, 999.9995, 1e21, 1e-7, NaN, -Infinity, 12345n];
    const options = [{}, { maximumFractionDigits: 0 }, { minimumFractionDigits: 2, maximumFractionDigits: 2 }];
    options.push({ style: "percent" }, { useGrouping: false, minimumIntegerDigits: 2, minimumFractionDigits: 5 });
    return options.map((how) => values.toLocaleString("en-US", how));
  },

  dates() {
    const dates = [new Date(0), new Date("2024-11-05T13:04:05Z"), new Date(NaN)];
    const methods = ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"];
    return dates.map((date) => methods.map((name) => date[name]("en-US", { timeZone: "UTC" }).replace(/\s/g, " ")));
  },

  collation() {
    const words = "b A a B é e E f É è a10 a2 a02 a_b a-b a.b ab a/b _x 10 9 Z ß ss st ø p æ af résumé resume".split(
      " ",
    );
    const options = [{}, { numeric: true }, ...["base", "accent", "case"].map((sensitivity) => ({ sensitivity }))];
    return options.map((how) => words.toSorted((one, other) => one.localeCompare(other, "en", how)).join(" "));
  },
};

export const own = {
  noIntl: [
    ({ outcome }) =>
      Promise.all([
        outcome(() => (1).toLocaleString("de-DE")),
        outcome(() => (1).toLocaleString("en-US", { style: "currency", currency: "USD" })),
        outcome(() => new Date().toLocaleDateString("en-US", { month: "long" })),
        outcome(() => "a".localeCompare("b", "sv")),
      ]),
    Array(4).fill("RangeError"),
  ],
  globalsCanBeReplaced: [
    () => [(globalThis.FormData = 1), FormData, delete globalThis.File, typeof File],
    [1, 1, true, "undefined"],
  ],
  timeoutSeenWithoutATurn: [
    () => {
      const signal = AbortSignal.timeout(5);
      while (!signal.aborted);
      return signal.reason.name;
    },
    "TimeoutError",
  ],
};
