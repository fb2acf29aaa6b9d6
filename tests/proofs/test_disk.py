"""What the system sees of a running proxy: the order of its syncs and sends, and a disk that fails under it."""

import contextlib
import os
import re
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest

from support.wire import WINDOWS, Program, StdioClient, until
from support.world import LOOKED_UP, YES, A, B

NO_SYNC = "from onceward.store.store import Store; Store.write = Store.write_unsynced; import onceward.__main__"
TITLES = [f"ticket-{number}-of-the-trace" for number in range(3)]
needs_strace = (
    pytest.mark.windows_lacks("strace")
    if WINDOWS
    else pytest.mark.skipif(
        not shutil.which("strace") and os.environ.get("CI") != "true", reason="strace is not installed"
    )
)


async def traced(world, command):
    """For each write that left the proxy: whether its intent was in the log by then, and the whole log on disk."""
    trace = world.folder / "trace"
    calls = "trace=write,pwrite64,fsync,fdatasync"
    strace = ["strace", "-f", "--seccomp-bpf", "-y", "-s", "8192", "-e", calls, "-o", trace]
    async with StdioClient([*strace, *command], answer=lambda *_: YES) as client:
        world.desk.next_write(("error", "429"))
        for title in TITLES:
            # Counting a read is a commit with no sync, which the next write must not inherit.
            assert (await client.call("find_tickets")).ok
            assert (await client.call("create_ticket", {"title": title})).ok
        client.process.stdin.close()
        await client.process.wait()

    written, unsynced, syncing, folder_synced, sends = "", False, None, False, []
    for line in trace.read_text().splitlines():
        thread, call = line.split(maxsplit=1)
        if re.match(r"pwrite64\(\d+<.*?-wal>", call):
            written, unsynced, syncing = written + call, True, None
        elif re.match(r"f(data)?sync\(\d+<.*?-wal>", call):
            syncing = thread
        elif re.match(r"write\(\d+<(pipe|socket):", call) and "tools/call" in call and "create_ticket" in call:
            sends += [title in written and folder_synced and not unsynced for title in TITLES if title in call]
        folder_synced |= bool(re.match(rf"f(data)?sync\(\d+<{re.escape(str(world.folder))}>", call))
        if thread == syncing and call.endswith("= 0"):
            unsynced, syncing = False, None
    return sends


@needs_strace
async def test_an_intent_is_synced_before_the_first_byte_of_its_write(world):
    """On each way to a send: at once, as a retry, and after an approval."""
    contract = {
        "approval": {"when": f"args.title == '{TITLES[-1]}'"},
        "outcomes": [{"when": "text == '429'", "outcome": "retryable_failure"}],
    }
    assert await traced(world, world.command(contract, limits={"per_hour": 100})) == [True] * 4


@needs_strace
async def test_the_trace_shows_when_it_is_not(world):
    contract = {"outcomes": [{"when": "text == '429'", "outcome": "retryable_failure"}]}
    assert await traced(world, [sys.executable, "-c", NO_SYNC, *world.command(contract)[3:]]) == [False] * 4


@needs_strace
async def test_a_lone_write_waits_for_one_sync_and_its_success_is_synced_soon_after(world):
    trace = world.folder / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-y", "-s", "8192", "-e", "trace=write,fsync,fdatasync", "-o", trace]

    def after_the_send():
        _, _, rest = trace.read_text().partition(r"\"tools/call\"")
        return re.findall(r"sync(?=\(\d+<.*?-wal>)|onceward/step", rest)

    async with StdioClient([*strace, *world.command()]) as client:
        # A write that is stalled for a second is synced before its answer, so there are several tries.
        for title in TITLES:
            assert (await client.call("create_ticket", {"title": title})).ok
        await until(lambda: after_the_send()[-1:] == ["sync"] and after_the_send().count("onceward/step") == 3)
    calls = " ".join(after_the_send())
    assert calls.startswith("onceward/step") or "onceward/step sync onceward/step" in calls


@contextlib.asynccontextmanager
async def failing(client, ledger, calls, error):
    """Make these system calls on the ledger's log fail in a running proxy."""
    inject = ["-e", f"trace={calls}", "-e", f"inject={calls}:error={error}", "-P", f"{ledger}-wal"]
    async with Program(["strace", "-f", "-p", client.process.pid, "-o", os.devnull, *inject]) as strace:
        if "attached" not in await until(lambda: strace.log):
            pytest.skip(f"this system does not let strace attach: {strace.log}")
        yield


@contextlib.asynccontextmanager
async def locked(client, ledger):
    with contextlib.closing(sqlite3.connect(ledger)) as application:
        application.execute("BEGIN IMMEDIATE")
        yield


async def refuses_writes_and_reads_on(world, client, cause):
    answer = await client.call("create_ticket", B)
    assert (answer.code, answer.step["effect"]) == ("unavailable", "none")
    assert re.search(rf"^\[onceward\] Not run: cannot write the ledger .*{cause}", answer.text)
    assert len((await client.call("find_tickets")).value["tickets"]) == len(world.desk.writes) == 1


@pytest.mark.parametrize(
    ("trouble", "details", "cause"),
    [
        pytest.param(failing, ("pwrite64", "ENOSPC"), "disk is full", id="full", marks=needs_strace),
        pytest.param(failing, ("pwrite64", "EROFS"), "I/O error", id="read-only", marks=needs_strace),
        pytest.param(failing, ("fsync,fdatasync", "EIO"), "I/O error", id="failed sync", marks=needs_strace),
        pytest.param(locked, (), "locked", id="locked"),
    ],
)
async def test_a_ledger_that_cannot_be_written_stops_writes_for_just_that_long(world, trouble, details, cause):
    client = await world.serve(LOOKED_UP, **({} if trouble is locked else {"limits": {"per_hour": 100}}))
    assert (await client.call("create_ticket", A)).ok
    async with trouble(client, world.ledger, *details):
        await refuses_writes_and_reads_on(world, client, cause)
    assert (await client.call("create_ticket", B)).code == "ok"
    assert [effect["title"] for effect in world.desk.effects] == [A["title"], B["title"]]


@needs_strace
async def test_a_result_that_comes_while_the_disk_is_full_is_given_and_recorded_later(world):
    client = await world.serve()
    world.desk.next_write("apply", ("wait", "full"), "reply")
    call = client.spawn(client.call("create_ticket", A))
    await world.effects(1)
    async with failing(client, world.ledger, "pwrite64", "ENOSPC"):
        world.desk.open("full")
        assert (await call).ok
        assert (await client.call("create_ticket", A)).code == "unavailable"
    await world.step(state="confirmed", waiters="")
    assert (await client.call("create_ticket", A)).code == "replayed"
    assert len(world.desk.writes) == 1


async def test_a_ledger_that_is_damaged_under_a_proxy_stops_its_writes(world):
    client = await world.serve(limits={"per_hour": 100})
    assert (await client.call("create_ticket", A)).ok
    with contextlib.closing(sqlite3.connect(world.ledger)) as other:
        await until(lambda: other.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0)
        pages = other.execute(
            "SELECT rootpage FROM sqlite_master WHERE name LIKE 'ow_steps_v2%' AND rootpage"
        ).fetchall()
    with Path(world.ledger).open("r+b") as file:
        for (page,) in pages:
            file.seek((page - 1) * 4096)
            file.write(b"\xff" * 4096)
    await refuses_writes_and_reads_on(world, client, "malformed")
