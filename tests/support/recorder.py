"""A stdio MCP server that handles one call at a time, and records each with its own process and environment.

    python recorder.py FILE TOOL...

The tool `open` remembers a page in the process. The arguments `exit` and `hang` end the process, or leave the call
unanswered, once it is recorded. While a file named FILE.busy exists, the server reads no more of its input.
"""

import json
import os
import sys
import time
from pathlib import Path


class Recorder:
    """The tests' side."""

    def __init__(self, folder, *tools):
        self._path = folder / "calls.jsonl"
        self._path.touch()
        self._pings = folder / "calls.jsonl.pings"
        self._pings.touch()
        self.busy = folder / "calls.jsonl.busy"
        self.command = [sys.executable, "-S", __file__, str(self._path), *tools]

    def config(self, **settings):
        return {"command": self.command[0], "args": self.command[1:], **settings}

    @property
    def calls(self):
        return [json.loads(line) for line in self._path.read_text(encoding="utf-8").split("\n")[:-1]]

    @property
    def pings(self):
        return self._pings.stat().st_size


def lines(busy):
    unfinished = b""
    while True:
        while busy.exists():
            time.sleep(0.01)
        if not (data := os.read(0, 4096)):
            return
        *finished, unfinished = (unfinished + data).split(b"\n")
        yield from finished


def serve(path, tools):
    page = None
    for line in lines(Path(f"{path}.busy")):
        message = json.loads(line)
        if "id" not in message:
            continue
        result = {}
        if message["method"] == "initialize":
            about = {"name": "recorder", "version": "1"}
            result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
        elif message["method"] == "ping":
            with Path(f"{path}.pings").open("a") as file:
                file.write(".")
        elif message["method"] == "tools/list":
            result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in tools]}
        elif message["method"] == "tools/call":
            name, arguments = message["params"]["name"], message["params"]["arguments"]
            page = arguments["url"] if name == "open" else page
            seen = {"tool": name, "page": page, "database": os.environ.get("DATABASE_URL")}
            with Path(path).open("a") as file:
                file.write(json.dumps(seen | {"token": os.environ.get("API_TOKEN"), "n": arguments.get("n")}) + "\n")
            if arguments.get("exit"):
                return
            if arguments.get("hang"):
                continue
            result = {"content": [{"type": "text", "text": json.dumps(seen)}]}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2:])
