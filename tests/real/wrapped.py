"""A coding agent's client, connected to a server through `onceward wrap` with no configuration."""

import json
import uuid

from real.services import onceward

from support.wire import HANDSHAKE, ONCEWARD, StdioClient, until


class Wrapped(StdioClient):
    def __init__(self, folder, *server, **options):
        self.folder = folder
        wrap = [*ONCEWARD, "wrap", "real", "--store", folder / "ledger.db", "--", *server]
        super().__init__(wrap, cwd=folder, **options)

    async def greet(self):
        """Give the name of a client that is known to cancel, so that a slow machine makes no answer look unheard."""
        client = {"name": "claude-code", "version": "1"}
        await self.request("initialize", {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": client})
        await self.notify("notifications/initialized")

    async def run(self, tool, /, **arguments):
        """Make a call that must reach the server and come back with no notice, and return its text."""
        answer = await self.call(tool, arguments)
        assert "[onceward]" not in json.dumps(answer), answer.text
        return answer.text

    async def time_out(self, tool, /, *, once, **arguments):
        """Make a call, and give up on it as the official SDKs do, as soon as `once()` is true."""
        request_id = str(uuid.uuid4())
        params = {"name": tool, "arguments": arguments}
        await self.send({"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params})
        await until(once)
        reason = "McpError: MCP error -32001: Request timed out"
        await self.notify("notifications/cancelled", {"requestId": request_id, "reason": reason})
        await self.request("ping")

    def queue(self):
        """Return the steps that wait for a person."""
        return json.loads(onceward(self.folder, "queue", "--json", "--store", "ledger.db").stdout)
