"""The official suite, against the SDK's reference server directly and then through Onceward. Started by `run`."""

import asyncio
import json
import os
import re
import socket
import sys
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import pytest

from support.wire import HANDSHAKE, ONCEWARD, STATELESS, Program, until

CACHE = Path(os.environ["INTEROP_CACHE"])
REFERENCE = CACHE / f"mcp-{version('mcp')}/examples/servers/everything-server/mcp_everything_server/server.py"


async def checks(url, revision, folder):
    """Each check's scenario, name and status, and its message if it has one."""
    command = [
        CACHE / "node_modules/.bin/conformance",
        "server",
        "--url",
        url,
        "--requirements",
        revision,
        "-o",
        folder,
    ]
    await (await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)).wait()
    return [
        (re.sub(r"-\d{4}-\d\d-\d\dT.*", "", path.parent.name), check["id"], check["status"], check.get("errorMessage"))
        for path in folder.glob("*/checks.json")
        for check in json.loads(path.read_text())
    ]


def passed(found):
    return Counter((scenario, name) for scenario, name, status, _ in found if status == "SUCCESS")


@pytest.mark.parametrize("revision", [HANDSHAKE, STATELESS])
@pytest.mark.parametrize("contract", [{"repeat": "run"}, {"mode": "read"}], ids=["as-writes", "as-reads"])
async def test_every_check_that_the_reference_server_passes_also_passes_through_onceward(tmp_path, revision, contract):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}/mcp"
    config = tmp_path / "onceward.yaml"
    config.write_text(json.dumps({"servers": {"reference": {"url": url}}, "tools": {"*": contract}}))
    serve = [*ONCEWARD, "serve", "--config", config, "--store", tmp_path / "ledger.db", "--http", "127.0.0.1:0"]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    async with Program([sys.executable, "-Wignore", REFERENCE, "--port", port, "--log-level", "CRITICAL"]) as reference:
        await until(listening)
        direct = await checks(url, revision, tmp_path / "direct")
        async with Program(serve) as proxy:
            through = await checks(await proxy.url(), revision, tmp_path / "through")
            assert "Traceback" not in proxy.log
        await reference.kill()

    print(f"{revision}: {passed(direct).total()} checks pass directly, {passed(through).total()} through Onceward")
    assert passed(direct).total() > 80
    lost = passed(direct) - passed(through)
    assert not lost, "\n".join(map(str, [*lost, *(check for check in through if check[:2] in lost)]))
