// Calls the slow write as an application would: a 5 s timeout, and the same call again when it runs out.
// Its argument is JSON: the proxy's URL, or its command line.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ErrorCode } from "@modelcontextprotocol/sdk/types.js";

const where = JSON.parse(process.argv[2]);
const client = new Client({ name: "interop", version: "1" });
await client.connect(
  Array.isArray(where)
    ? new StdioClientTransport({ command: where[0], args: where.slice(1) })
    : new StreamableHTTPClientTransport(new URL(where)),
);
await client.listTools();
for (let attempt = 1; ; attempt++) {
  try {
    const result = await client.callTool({ name: "change", arguments: { do: "gate:go" } }, undefined, { timeout: 5000 });
    console.log(JSON.stringify(result));
    break;
  } catch (error) {
    if (error.code !== ErrorCode.RequestTimeout || attempt === 4) throw error;
  }
}
await client.close();
