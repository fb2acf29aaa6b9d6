"""What is particular to a ledger in a file."""

import asyncio
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from onceward.store import sqlite
from onceward.store.file_locks import Lock, is_held
from onceward.store.store import open_store
from onceward.store.tables import meta
from onceward.store.tx import StoreError
from support.notes import ask, bump, count, names, put
from support.wire import until

pytestmark = pytest.mark.drivers("sqlite")

# Root can read and write anything, so this gives that up once the code is loaded.
UNPRIVILEGED = """
import asyncio, concurrent.futures.thread, os, sys
from onceward.store.sqlite import SqliteStore, StoreError
async def use():
    async with SqliteStore(sys.argv[1]) as store:
        await store.enlist()
asyncio.run(use())
if os.geteuid() == 0:
    for folder, _, files in os.walk(os.path.dirname(sys.argv[1])):
        for name in (".", *files):
            os.chown(os.path.join(folder, name), 65534, 65534)
    os.setuid(65534)
os.chmod(sys.argv[1], int(sys.argv[2], 8))
try:
    asyncio.run(use())
except StoreError as error:
    print(error)
"""


@pytest.mark.windows_lacks("file modes")
async def test_only_its_owner_can_read_any_of_its_files(tmp_path):
    earlier = os.umask(0)
    try:
        async with open_store(str(tmp_path / "state" / "ledger.db")) as store:
            await store.enlist()
            modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    finally:
        os.umask(earlier)
    files = ("ledger.db", "ledger.db-wal", "ledger.db-shm", "write", "upgrade", "reserve", store.process)
    assert modes == {"state": 0o700, "ledger.db.locks": 0o700} | dict.fromkeys(files, 0o600)


async def test_a_batch_is_synced_if_any_of_its_writes_must_be(store):
    def level(tx):
        return ask(tx, "PRAGMA synchronous")[0][0]

    normal, full = 1, 2
    assert await store.write_unsynced(level) == normal
    assert await asyncio.gather(store.write_unsynced(level), store.write(level)) == [full, full]


@pytest.mark.windows_lacks("symbolic links for ordinary users")
async def test_two_names_for_one_file_share_its_locks(store, ledger, tmp_path):
    (tmp_path / "link.db").symlink_to(ledger)
    async with open_store(str(tmp_path / "link.db")) as linked:
        await linked.enlist()
        assert await store.read(store.dead) == []


@pytest.mark.parametrize(("mode", "cause"), [("000", "may not read it"), ("400", "readonly")])
@pytest.mark.windows_lacks("file modes")
def test_a_file_that_may_not_be_read_or_written_is_named_with_the_cause(mode, cause):
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder).resolve() / "ledger.db")
        done = subprocess.run([sys.executable, "-c", UNPRIVILEGED, path, mode], capture_output=True, text=True)
    assert (path in done.stdout, cause in done.stdout, done.stderr) == (True, True, ""), done.stdout


@pytest.mark.parametrize(
    ("name", "cause"), [(".", "it is a directory"), ("text", "not a database"), ("text/x", "exists")]
)
async def test_what_is_no_ledger_is_refused_and_left_alone(tmp_path, name, cause):
    (tmp_path / "text").write_text(words := "my notes\n" * 500)
    with pytest.raises(StoreError, match=f"cannot open the ledger .*{cause}"):
        await open_store(str(tmp_path / name)).__aenter__()
    assert (tmp_path / "text").read_text() == words


async def test_a_lock_that_another_proxy_keeps_fails_writes_and_not_reads(store, ledger, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT", 0.05)
    with closing(Lock(Path(f"{ledger}.locks/write"))) as lock:
        assert lock.acquire()
        with pytest.raises(StoreError, match=rf"another process \(pid {os.getpid()}\) has held it"):
            await store.write(bump)
        assert await store.read(count) == 0
    assert await store.write(bump) == 1


async def test_so_does_a_lock_that_an_application_keeps(store, ledger):
    await store.write(ask, "PRAGMA busy_timeout = 50")
    with closing(sqlite3.connect(ledger)) as application:
        application.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="database is locked"):
            await store.write(bump)
        assert await store.read(count) == 0
    assert await store.write(bump) == 1


async def test_a_full_store_takes_nothing_of_a_batch_and_recovers(store):
    await store.write(ask, "PRAGMA max_page_count = 1")
    outcomes = await asyncio.gather(store.write(bump), store.write(put, "x" * 100_000), return_exceptions=True)
    assert all(isinstance(outcome, StoreError) and "full" in str(outcome) for outcome in outcomes)
    assert (await store.read(count), await store.read(names)) == (0, [])
    await store.write(ask, "PRAGMA max_page_count = 100000")
    assert await store.write(bump) == 1


async def test_a_damaged_file_is_said_to_be(ledger):
    async with open_store(ledger) as store:
        ((page,),) = await store.read(ask, "SELECT rootpage FROM sqlite_master WHERE name = 'ow_processes'")
    with Path(ledger).open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    async with open_store(ledger) as store:
        with pytest.raises(StoreError, match=r"cannot write .*malformed"):
            await store.enlist()


@pytest.mark.parametrize("removed", [("",), ("-wal",), ("", "-wal", "-shm")])
@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.windows_lacks("way to remove a file that SQLite has open")
async def test_nothing_is_written_to_a_ledger_that_has_been_removed(store, ledger, removed, replaced):
    for ending in removed:
        Path(ledger + ending).unlink()
        if replaced:
            Path(ledger + ending).touch()
    with pytest.raises(StoreError, match=r"cannot write .*removed or replaced"):
        await store.write(bump)


async def test_the_log_stays_small_while_two_processes_write(store, other, ledger, monkeypatch):
    monkeypatch.setattr(sqlite, "WAL_LIMIT", limit := 1 << 20)
    for each in (store, other):
        await each.write(ask, f"PRAGMA journal_size_limit = {limit}")
    sizes = []
    for turn in range(200):
        await (store, other)[turn % 2].write_unsynced(meta.put, f"bulk{turn}", "x" * 50_000)
        assert await other.read(meta.get, f"bulk{turn}")
        sizes.append(Path(f"{ledger}-wal").stat().st_size)
    assert limit < max(sizes) < 1.5 * limit


async def test_a_full_log_is_checkpointed_into_the_file_with_no_further_write(store, ledger, monkeypatch):
    monkeypatch.setattr(sqlite, "WAL_LIMIT", limit := 1 << 20)
    await store.write(meta.put, "bulk", "x" * 2 * limit)
    assert Path(ledger).stat().st_size < limit
    await store.write(bump)
    await until(lambda: Path(ledger).stat().st_size > 2 * limit)


# As a hook does that uses a process pool. The child lives until its input ends.
FORKING = """
import os, sys
from pathlib import Path
from onceward.store.file_locks import Lock
lock = Lock(Path(sys.argv[1]))
assert lock.acquire()
if os.fork() == 0:
    print("forked", flush=True)
    sys.stdin.read()
os._exit(0)
"""


@pytest.mark.windows_lacks("fork")
def test_a_forked_child_does_not_keep_the_lock_of_a_process_that_has_died(tmp_path):
    command = [sys.executable, "-c", FORKING, tmp_path / "lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        assert holder.wait() == 0
        assert not is_held(tmp_path / "lock")
