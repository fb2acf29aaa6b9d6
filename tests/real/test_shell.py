"""Mending a program through a server that runs commands, and through one that keeps terminals open."""

import json
import sys

import pytest
from real.services import node, python
from real.wrapped import Wrapped

from support.wire import until

TESTS = """
import unittest, prices

class Prices(unittest.TestCase):
    def test_total(self):
        self.assertEqual(prices.total([2, 3]), 5)
"""
RUN_TESTS = f"{sys.executable} -B -m unittest test_prices"
# It takes effect at once, and then waits for the file `finish`.
RELEASE = "echo released >> releases\nwhile [ ! -e finish ]; do sleep 0.05; done\necho version 7 is out\n"


@pytest.fixture
async def shell(tmp_path):
    async with Wrapped(tmp_path, node("mcp-server-commands")) as client:
        yield client
        (tmp_path / "finish").touch()


@pytest.fixture
async def terminals(tmp_path):
    async with Wrapped(tmp_path, python("terminal-mcp")) as client:
        yield client


async def test_every_command_of_a_bug_fix_runs_and_shows_the_present_output(shell, tmp_path, repo):
    async def sh(command, **more):
        return await shell.run("run_command", command=command, workdir=str(repo), **more)

    await sh("cat > test_prices.py", stdin=TESTS)
    assert "ModuleNotFoundError" in await sh(RUN_TESTS)
    for body, expected in [("max", "3 != 5"), ("min", "2 != 5"), ("max", "3 != 5"), ("sum", "OK")]:
        await sh("cat > prices.py", stdin=f"total = {body}\n")
        assert body in await sh("cat prices.py")
        assert expected in await sh(RUN_TESTS)
        assert expected in await sh(RUN_TESTS)

    # The agent's own editor changes a file, which the proxy does not see.
    (repo / "prices.py").write_text("total = len\n")
    assert "2 != 5" in await sh(RUN_TESTS)

    for commits in (2, 3):
        await sh("echo note >> notes")
        assert "notes" in await sh("git status --short")
        await sh("git add --all && git commit --message 'Work in progress'")
        assert "notes" not in await sh("git status --short")
        assert str(commits) in await sh("git rev-list --count HEAD")
    for _ in range(2):
        assert "timed out" in await sh("echo 'Error: the connection timed out'; exit 1")
        assert "not found" in await sh("no-such-program")

    await sh("(while [ ! -e ../finish ]; do sleep 0.05; done; echo built) > build.log 2>&1 &")
    for _ in range(3):
        assert "built" not in await sh("cat build.log")
    (tmp_path / "finish").touch()
    await until((repo / "build.log").read_text)
    assert "built" in await sh("cat build.log")
    assert shell.queue() == []


async def test_a_command_that_timed_out_runs_once_however_it_is_retried(shell, tmp_path):
    (tmp_path / "release.sh").write_text(RELEASE)
    release = {"command": "sh release.sh"}
    await shell.time_out("run_command", **release, once=(tmp_path / "releases").exists)
    rewordings = [
        {"command": "timeout 600 sh release.sh"},
        {"command": "sh ./release.sh 2>&1 | tail -n 20"},
        {"command": f"cd {tmp_path} && bash release.sh"},
        release | {"workdir": str(tmp_path)},
    ]
    for arguments in rewordings:
        assert (await shell.call("run_command", arguments)).code == "possible_duplicate", arguments

    (tmp_path / "finish").touch()
    retry = await shell.call("run_command", release)
    assert (retry.code, "version 7 is out" in retry.text) == ("replayed", True)
    assert (tmp_path / "releases").read_text() == "released\n"

    # Now that the agent has heard the result, the same command is a second release.
    await shell.run("run_command", **release)
    assert (tmp_path / "releases").read_text() == "released\n" * 2


async def test_the_agent_can_look_into_a_command_that_timed_out(shell, tmp_path):
    (tmp_path / "release.sh").write_text(RELEASE)
    await shell.time_out("run_command", command="sh release.sh", once=(tmp_path / "releases").exists)
    for command in ("cat releases", "cat release.sh", "ls -l release.sh", "ps aux | grep release.sh", "cat releases"):
        assert "release" in await shell.run("run_command", command=command)
    (tmp_path / "finish").touch()
    assert (await shell.call("run_command", {"command": "sh release.sh"})).code in ("possible_duplicate", "replayed")
    assert (tmp_path / "releases").read_text() == "released\n"


async def test_a_terminal_can_be_polled_closed_and_opened_again(terminals, tmp_path):
    async def poll(session, expected):
        async def shows_it():
            return expected in await terminals.run("session_read", **session, timeout=0.1)

        await until(shows_it)

    sessions = set()
    for _ in range(2):
        opened = json.loads(await terminals.run("session_create", command="sh"))
        session = {"session_id": opened["session_id"]}
        sessions.add(opened["session_id"])
        await terminals.run("session_send", **session, input="n=0")
        for count in (1, 2, 3):
            await terminals.run("session_send", **session, input="n=$((n + 1)); echo $n >> counts; echo count $n")
            await poll(session, f"count {count}")
            assert "count" not in await terminals.run("session_read", **session, timeout=0.1)
        assert opened["session_id"] in await terminals.run("session_list")
        await terminals.run("session_close", **session)
        assert opened["session_id"] not in await terminals.run("session_list")
        await terminals.run("session_send", **session, input="echo too late")
    assert len(sessions) == 2
    assert (tmp_path / "counts").read_text() == "1\n2\n3\n" * 2
    assert terminals.queue() == []
