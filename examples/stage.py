"""What the example scripts share: an agent, which is the SDK's client, and a person, who uses the command line."""

import asyncio
import io
import json
import os
import shlex
import sys
import tempfile
import textwrap
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters

ONCEWARD = ["-m", "onceward"]


@dataclass
class Answer:
    step: dict[str, Any]
    """What the proxy says of a write: its id, code, effect and so on."""
    value: Any


@dataclass
class Stage:
    client: Client
    data: Path
    """A temporary directory, which holds the ledger."""

    def say(self, words: str) -> None:
        print(f"\n# {words}")

    async def agent(self, tool: str, /, **arguments: Any) -> Answer:
        result = await self.client.call_tool(tool, arguments)
        step = (result.meta or {}).get("onceward/step", {})
        print(f"agent> {tool} {textwrap.shorten(json.dumps(arguments), 150)}")
        text = " ".join(block.text for block in result.content if block.type == "text")
        words = textwrap.shorten(f"{step.get('code', 'ok')}: {text}", 420)
        print(textwrap.indent(textwrap.fill(words, 110), "       "))
        return Answer(step, result.structured_content)

    async def person(self, *words: str) -> None:
        print(f"person$ onceward {shlex.join(words)}", flush=True)
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, *ONCEWARD, *words, "--store", self.data / "ledger.db"),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        print(textwrap.indent((await process.communicate())[0].decode(), "        "), end="")


@asynccontextmanager
async def stage(example: str) -> AsyncIterator[Stage]:
    """Start `onceward serve` on an example's configuration, as a client would."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # On Windows, a pipe's own encoding lacks some of what commands print.
    with tempfile.TemporaryDirectory() as data:
        proxy = StdioServerParameters(
            command=sys.executable,
            args=[*ONCEWARD, "serve", "--config", "onceward.yaml", "--store", str(Path(data, "ledger.db"))],
            cwd=Path(__file__).parent / example,
            env=os.environ | {"PYTHON": sys.executable, "DATA": data},
        )
        async with Client(proxy) as client:
            yield Stage(client, Path(data))
