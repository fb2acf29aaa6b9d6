"""Calls the slow write through the OpenAI Agents SDK, with its default 5 s timeout and its retries on.

Its argument is JSON: the proxy's URL, or its command line.
"""

import asyncio
import json
import sys

from agents.mcp import MCPServerStdio, MCPServerStreamableHttp


async def main(where):
    if isinstance(where, list):
        server = MCPServerStdio({"command": where[0], "args": where[1:]}, max_retry_attempts=3)
    else:
        server = MCPServerStreamableHttp({"url": where}, max_retry_attempts=3)
    async with server:
        await server.list_tools()
        print((await server.call_tool("change", {"do": "gate:go"})).model_dump_json(by_alias=True))


asyncio.run(main(json.loads(sys.argv[1])))
