"""Real clients that time out and retry, in front of a write that outlasts their timeout. Started by `run`."""

import asyncio
import contextlib
import json
import os
import shutil
from pathlib import Path

import pytest

from support.puppet import Puppet
from support.wire import ONCEWARD, Answer, Program, until

CACHE, HERE = Path(os.environ["INTEROP_CACHE"]), Path(__file__).parent
WRITE_TAKES = 8


@pytest.mark.parametrize("route", ["direct", "stdio", "http"])
@pytest.mark.parametrize("client", ["typescript", "agents"])
async def test_a_slow_write_happens_twice_directly_and_once_through_onceward(tmp_path, client, route):
    puppet, config = Puppet(tmp_path, "plain"), tmp_path / "onceward.yaml"
    config.write_text(json.dumps({"servers": {"puppet": puppet.config}}))
    serve = [*ONCEWARD, "serve", "--config", str(config), "--store", str(tmp_path / "ledger.db")]
    if client == "typescript":
        command = ["node", shutil.copy(HERE / "typescript_client.mjs", CACHE)]  # Node looks for packages beside it.
    else:
        command = [CACHE / "venv/bin/python", HERE / "agents_client.py"]

    async with contextlib.AsyncExitStack() as stack:
        where = puppet.command if route == "direct" else serve
        if route == "http":
            where = await (await stack.enter_async_context(Program([*serve, "--http", "127.0.0.1:0"]))).url()
        program = await stack.enter_async_context(Program([*command, json.dumps(where)]))
        await until(lambda: puppet.calls("change") or program.process.returncode is not None)
        await asyncio.sleep(WRITE_TAKES)
        puppet.open_gate("go")
        answer = Answer(json.loads(await program.process.stdout.readline()))

    assert answer.ok
    assert answer.value["server"] == "puppet"
    assert len(puppet.calls("change")) == (2 if route == "direct" else 1)
