// The loopback server of the cases. A path is /RUN/ROUTE, and each run has its own state.

import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import zlib from "node:zlib";

// A promise with its `resolve`, by name.
const marks = new Map();
function mark(name) {
  if (!marks.has(name)) {
    let resolve;
    marks.set(name, Object.assign(new Promise((given) => (resolve = given)), { resolve, count: 0 }));
  }
  return marks.get(name);
}

const PACKERS = { gzip: zlib.gzipSync, deflate: zlib.deflateSync, raw: zlib.deflateRawSync, broken: () => "no gzip" };

const ROUTES = {
  async echo({ request, response }) {
    const { method, headers } = request;
    const body = (await buffer(request)).toString("latin1");
    response.end(JSON.stringify({ method, body, type: headers["content-type"], secret: headers.authorization }));
  },
  async mirror({ request, response }) {
    response.setHeader("content-type", request.headers["content-type"]).end(await buffer(request));
  },
  agent: ({ request, response }) => response.end(request.headers["user-agent"]),
  status: ({ response, query }) => response.writeHead(Number(query.code), { "set-cookie": ["a=1", "b=2"] }).end(),
  redirect: ({ response, query }) => response.writeHead(Number(query.code), { location: query.to ?? "" }).end(),
  loop: ({ response }) => response.writeHead(302, { location: "loop" }).end(),
  large: ({ response, query }) => response.end(Buffer.alloc(Number(query.size), "tide")),
  packed({ response, query }) {
    response.setHeader("content-encoding", { raw: "deflate", broken: "gzip" }[query.as] ?? query.as);
    response.end(PACKERS[query.as]("émeu ".repeat(50)));
  },
  // Nobody is answered until five are waiting.
  async five({ response, query, at }) {
    if (++at("five").count === 5) at("five").resolve();
    await at("five");
    response.end(query.n);
  },
  // The second piece comes only once the first is known to have arrived. It ends a character that the first began.
  async pieces({ response, at }) {
    response.on("close", at("closed").resolve).write(Buffer.from("one \xc3", "latin1"));
    await at("arrived");
    response.end(Buffer.from("\xa9 two", "latin1"));
  },
  silent({ response, at }) {
    response.on("close", at("closed").resolve);
    at("heard").resolve();
  },
  async cut({ response, at }) {
    response.writeHead(200, { "content-length": 100 }).write("some");
    await at("arrived");
    response.destroy();
  },
  drop: ({ response }) => response.destroy(),
  tell: ({ response, query, at }) => (at(query.of).resolve(), response.end()),
  await: ({ response, query, at }) => at(query.of).then(() => response.end(query.of)),
};

export async function serve() {
  const server = createServer((request, response) => {
    const { pathname, searchParams } = new URL(request.url, "http://any");
    const [, run, route] = pathname.split("/");
    ROUTES[route]({ request, response, query: Object.fromEntries(searchParams), at: (name) => mark(`${run} ${name}`) });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { origin: `http://127.0.0.1:${server.address().port}` };
}
