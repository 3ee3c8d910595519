const text = async (...args) => (await fetch(...args)).text();
const json = async (...args) => (await fetch(...args)).json();

export const cases = {
  concurrent: ({ url }) => Promise.all([1, 2, 3, 4, 5].map((n) => text(`${url}/five?n=${n}`))),

  async streamed({ url }) {
    const response = await fetch(`${url}/pieces`);
    const pieces = [];
    for await (const piece of response.body.pipeThrough(new TextDecoderStream())) {
      pieces.push(piece);
      await fetch(`${url}/tell?of=arrived`);
    }
    return [pieces, response.bodyUsed];
  },

  async abortedBeforeTheHead({ url, outcome }) {
    const controller = new AbortController();
    const answer = outcome(() => fetch(`${url}/silent`, { signal: controller.signal }));
    await text(`${url}/await?of=heard`);
    controller.abort();
    return [await answer, await text(`${url}/await?of=closed`)];
  },

  async abortedInTheBody({ url, outcome }) {
    const controller = new AbortController();
    const reader = (await fetch(`${url}/pieces`, { signal: controller.signal })).body.getReader();
    await reader.read();
    const next = outcome(() => reader.read());
    controller.abort(new RangeError());
    return [await next, await text(`${url}/await?of=closed`)];
  },

  async cancelled({ url }) {
    for await (const _ of (await fetch(`${url}/pieces`)).body) break;
    return text(`${url}/await?of=closed`);
  },

  async signals({ url, outcome }) {
    const timeout = AbortSignal.timeout(50);
    return [
      await outcome(() => fetch(`${url}/echo`, { signal: AbortSignal.abort() })),
      await outcome(() => fetch(`${url}/silent`, { signal: AbortSignal.any([new AbortController().signal, timeout]) })),
      timeout.aborted,
      await outcome(() => text(`${url}/pieces`, { signal: AbortSignal.timeout(100) })),
      await json(`${url}/echo`, { signal: AbortSignal.timeout(1e9) }),
    ];
  },

  async timersRunMeanwhile({ url }) {
    setTimeout(() => fetch(`${url}/tell?of=timer`), 10);
    const busy = setInterval(() => {}, 0);
    return text(`${url}/await?of=timer`).finally(() => clearInterval(busy));
  },

  async bodies({ url }) {
    const stream = ReadableStream.from(["a", "b"]).pipeThrough(new TextEncoderStream());
    const bodies = ["é", Uint8Array.of(0, 255), new URLSearchParams({ a: "b c" }), new Blob(["x"], { type: "a/b" })];
    return Promise.all([...bodies, stream].map((body) => json(`${url}/echo`, { method: "put", body, duplex: "half" })));
  },

  async form({ url }) {
    const body = new FormData();
    body.append('né"', "one\ntwo");
    body.append("file", new Blob([Uint8Array.of(255, 13, 10)], { type: "image/png" }), "a.png");
    const sent = await json(`${url}/echo`, { method: "POST", body });
    const back = await (await fetch(`${url}/mirror`, { method: "POST", body })).formData();
    const file = back.get("file");
    const wire = sent.body.replaceAll(sent.type.split("=")[1], "BOUNDARY").trimEnd();
    return [wire, back.get('né"'), file.name, file.type, [...new Uint8Array(await file.arrayBuffer())]];
  },

  async redirects({ url, other, outcome }) {
    const options = { method: "POST", body: "data", headers: { authorization: "secret" } };
    const found = [];
    for (const query of ["code=302&to=echo", "code=303&to=echo", "code=307&to=echo", `code=308&to=${other}/echo`]) {
      const response = await fetch(`${url}/redirect?${query}`, options);
      found.push([response.redirected, response.url.endsWith("/echo"), await response.json()]);
    }
    const moved = `${url}/redirect?code=301&to=echo`;
    found.push((await fetch(moved, { redirect: "manual" })).status);
    return [found, await outcome(() => fetch(moved, { redirect: "error" })), await outcome(() => fetch(`${url}/loop`))];
  },

  async heads({ url }) {
    const responses = await Promise.all([200, 204, 404, 503].map((code) => fetch(`${url}/status?code=${code}`)));
    return responses.map((it) => [it.status, it.statusText, it.ok, it.body === null, it.headers.getSetCookie()]);
  },

  compressed: ({ url, outcome }) =>
    Promise.all(["gzip", "deflate", "raw", "broken"].map((as) => outcome(() => text(`${url}/packed?as=${as}`)))),

  async failures({ url, outcome }) {
    const response = await fetch(`${url}/cut`);
    await fetch(`${url}/tell?of=arrived`);
    const works = [() => response.text(), () => fetch(`${url}/drop`), () => fetch("nowhere")];
    return Promise.all(works.map(outcome));
  },

  async cloned({ url }) {
    const response = await fetch(`${url}/large?size=3000000`);
    const copy = response.clone();
    return [
      (await response.arrayBuffer()).byteLength,
      (await copy.blob()).size,
      copy.status,
      copy.url === response.url,
    ];
  },

  async moreThanAreOpenAtOnce({ url }) {
    let good = 0;
    for (let n = 0; n < 300; n++) good += (await fetch(`${url}/large?size=10`)).ok;
    const texts = await Promise.all(Array.from({ length: 300 }, () => text(`${url}/large?size=4`)));
    return [good, texts.join("").length];
  },

  async messages({ outcome }) {
    const request = new Request("http://a.example/b", {
      method: "POST",
      body: "x",
      headers: [
        ["B", "1"],
        ["b", " 2"],
      ],
    });
    const response = Response.json({ a: 1 }, { status: 201 });
    return [
      [[...request.headers], await request.clone().text(), await new Request(request).text(), request.signal.aborted],
      [response.status, [...response.headers], response.bodyUsed, await response.json(), response.bodyUsed],
      await outcome(() => new Headers({ "a b": "c" })),
      await outcome(() => new Headers({ a: "b\nc" })),
      await outcome(() => new Response("", { status: 99 })),
      await new Response(new Response("nested").body).text(),
    ];
  },
};

export const own = {
  agent: [({ url }) => text(`${url}/agent`), "tidecell-plugin"],
  readTwice: [
    async ({ url }) => {
      const response = await fetch(`${url}/large?size=4`);
      return [await response.text(), await response.text()];
    },
    ["tide", "tide"],
  ],
  unreadBodiesMakeRoom: [
    async ({ url }) => {
      const responses = await Promise.all(Array.from({ length: 140 }, () => fetch(`${url}/large?size=300000`)));
      return (await responses[0].text()).length;
    },
    300000,
  ],
};
