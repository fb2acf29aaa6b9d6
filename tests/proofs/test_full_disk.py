"""A disk that really fills: a small file system in a mount namespace of its own."""

import asyncio
import contextlib
import shutil
import subprocess
from pathlib import Path

import pytest

from support.wire import ONCEWARD, Program, StdioClient
from support.world import A, B

pytestmark = pytest.mark.windows_lacks("mount namespaces")

PRIVATE_MOUNTS = ["unshare", "--user", "--map-root-user", "--mount"]


class SmallDisk:
    def __init__(self, world, folder, pid):
        self._world = world
        self._enter = ["nsenter", "--target", str(pid), "--user", "--mount", "--preserve-credentials"]
        self.files = Path(f"/proc/{pid}/root{folder}")
        """The disk's folder, as this process reaches it."""

    def fill(self):
        with contextlib.suppress(OSError), (self.files / "filler").open("ab", buffering=0) as file:
            while True:
                file.write(b"x" * 4096)

    def empty(self):
        (self.files / "filler").unlink()

    def proxy(self, **top):
        return StdioClient([*self._enter, *self._world.command(**top)])

    async def cli(self, *words):
        command = [*self._enter, *ONCEWARD, *map(str, words), "--store", self._world.ledger]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture
async def disk(world):
    if not shutil.which("nsenter") or subprocess.run([*PRIVATE_MOUNTS, "true"]).returncode:
        pytest.skip("this system does not let a test mount a file system")
    folder = world.folder / "disk"
    folder.mkdir()
    world.ledger = str(folder / "ledger.db")
    script = 'mount -t tmpfs -o size=24m tmpfs "$0" && echo mounted && exec cat'
    holder = await world.enter(Program([*PRIVATE_MOUNTS, "sh", "-c", script, folder]))
    assert await holder.process.stdout.readline() == b"mounted\n", holder.log
    return SmallDisk(world, folder, holder.process.pid)


@pytest.mark.parametrize("ledger_exists", [False, True])
async def test_a_proxy_starts_and_reads_on_a_full_disk_and_writes_once_there_is_room(world, disk, ledger_exists):
    if ledger_exists:
        async with disk.proxy() as earlier:
            assert (await earlier.call("create_ticket", A)).ok
    disk.fill()
    async with disk.proxy() as client:
        disk.fill()
        assert (await client.call("find_tickets")).ok
        large = B | {"body": "x" * 500_000}
        refused = await client.call("create_ticket", large)
        assert (refused.code, len(world.desk.writes)) == ("unavailable", int(ledger_exists))
        assert "disk is full" in refused.text
        disk.empty()
        assert (await client.call("create_ticket", large)).code == "ok"
        assert (await client.call("create_ticket", large)).code == "replayed"
    assert len(world.desk.effects) == 1 + ledger_exists


@pytest.mark.parametrize("ending", ["closed", "killed", "running"])
async def test_prune_makes_room_on_a_disk_that_the_ledger_has_filled(world, disk, ending):
    client = await world.enter(disk.proxy(repeat_window="1ms"))
    written = 0
    while (await client.call("create_ticket", {"title": str(written), "body": "x" * 150_000}, key=str(written))).ok:
        written += 1
    assert len(world.desk.writes) == written > 20
    if ending == "closed":
        client.process.stdin.close()
        await client.process.wait()
    elif ending == "killed":
        await client.kill()
    disk.fill()
    await disk.cli("queue")
    disk.fill()

    config = world.config_file(repeat_window="1ms", keep="1ms")
    removed = int((await disk.cli("prune", "--config", config, "--yes")).split("Removed ")[1].split()[0])
    # The outcome of the last write may not have fitted, and then its step stays.
    assert removed >= written - 1
    assert (disk.files / "ledger.db").stat().st_size < 2**20
    assert (disk.files / "ledger.db.locks" / "reserve").stat().st_size >= 2**20
    writer = client if ending == "running" else await world.enter(disk.proxy())
    assert (await writer.call("create_ticket", A | {"body": "x" * 1_000_000}, key="after")).code == "ok"
