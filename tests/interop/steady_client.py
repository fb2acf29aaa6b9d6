"""Writes in one session of the Python SDK 1.x until a file appears, and prints how often. Any error ends it."""

import asyncio
import sys
from pathlib import Path

from mcp import ClientSession
from mcp.client.streamable_http import streamablehttp_client


async def main(url, token, stop_file):
    count = 0
    transport = streamablehttp_client(url, headers={"Authorization": f"Bearer {token}"})
    async with transport as (read, write, _), ClientSession(read, write) as session:
        await session.initialize()
        while not Path(stop_file).exists():
            key = {"onceward/idempotency-key": f"python-{count}"}
            result = await session.call_tool("change", {"by": "python", "number": count}, meta=key)
            assert not result.isError, result
            count += 1
            await asyncio.sleep(0.1)
    print(count)


asyncio.run(main(*sys.argv[1:]))
