// Writes in one session of the TypeScript SDK until a file appears, and prints how often. Any error ends it.
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, token, stopFile] = process.argv.slice(2);
const client = new Client({ name: "interop", version: "1" });
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
let count = 0;
while (!existsSync(stopFile)) {
  const _meta = { "onceward/idempotency-key": `typescript-${count}` };
  const result = await client.callTool({ name: "change", arguments: { by: "typescript", number: count }, _meta });
  if (result.isError) throw new Error(JSON.stringify(result));
  count++;
  await sleep(100);
}
console.log(count);
await client.close();
