// Loaded before the conformance suite, which has no option for a bearer token.
import { subscribe } from "node:diagnostics_channel";

subscribe("undici:request:create", ({ request }) => {
  request.addHeader("authorization", `Bearer ${process.env.TIDECELL_MCP_TOKEN}`);
});
