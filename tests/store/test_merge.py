"""The default ledgers that the first release left in two places become one, whichever process starts first."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from onceward.common import system
from onceward.store.tables import merging, tallies
from onceward.store.tables.pruning import STEP_DETAILS
from proofs.formats.make import CONTRACT
from proofs.formats.released import Release
from proofs.test_formats import fill_with_the_first_release, titles
from support.notes import ask
from support.wire import ONCEWARD, WINDOWS, StdioClient, until
from support.world import LOOKED_UP, A, B

pytestmark = pytest.mark.drivers("sqlite")

# Runs `onceward steps`, and dies just after the function that its argument names has returned.
DIE_AFTER = """
import os, pkgutil, runpy, sys
module, name = pkgutil.resolve_name(sys.argv[1]), sys.argv[2]
function = getattr(module, name)
setattr(module, name, lambda *arguments, **options: (function(*arguments, **options), os.kill(os.getpid(), 9)))
sys.argv[1:] = ["steps"]
runpy.run_module("onceward", run_name="__main__")
"""


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("release"))


class Places:
    """A shell has the variable that moved the first release's ledger to `earlier`, and a client drops it."""

    def __init__(self, world):
        self.world = world
        self.standard = str(system.standard_folder() / "ledger.db")
        self.earlier = str(world.folder / "state/onceward/ledger.db")
        self.client = {name: value for name, value in os.environ.items() if name != "XDG_STATE_HOME"}
        self.client["WIN_PD_OVERRIDE_LOCAL_APPDATA"] = str(Path.home() / "AppData/Local")

    async def serve(self, contract=None, *, env=None, **top):
        command = [*ONCEWARD, "serve", "--config", self.world.config_file(contract, **top)]
        return await self.world.enter(StdioClient(command, env=env))

    async def command(self, *words):
        return await asyncio.to_thread(subprocess.run, [*ONCEWARD, *words], capture_output=True, text=True, check=True)

    async def fill(self, ledger, *calls, **top):
        self.world.ledger = ledger
        agent = await self.world.open(namespace="shop", **top)
        for arguments, key in calls:
            await agent.create(arguments, key=key)
        await agent.close()
        self.world.ledger = self.standard


@pytest.fixture
def places(world, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(world.folder / "home"))
    for name in ("XDG_STATE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(world.folder / "state"))
    monkeypatch.delenv("ONCEWARD_STORE", raising=False)
    return Places(world)


async def test_all_of_a_released_ledger_goes_on_though_a_clients_proxy_made_a_new_one(world, places, first_release):
    top = {"runs": {"max_writes": 20}, "namespace": "desk"}
    world.ledger = places.earlier
    run, _ = await fill_with_the_first_release(world, first_release, top)
    world.ledger = places.standard
    running = await places.serve(CONTRACT, env=places.client, **top)
    assert (await running.call("create_ticket", B, key="new")).ok

    assert "steps copied: 6" in (await places.command("steps")).stderr
    assert (await places.command("steps")).stderr == ""

    def create(title):
        return running.call("create_ticket", {"title": title}, key=title, meta={"onceward/run": run})

    assert (await running.call("create_ticket", B, key="new")).code == "replayed"
    assert (await running.call("onceward_begin_run", {"submission_id": "message-1"})).value["run"] == run
    assert (await create("confirmed")).code == "replayed"
    for title in ("dispatched", "needs_reconciliation"):
        assert (await create(title)).code == "outcome_unknown"
    assert "until the upgrade" in (await create("failed")).text
    assert "bot" in (await places.command("token", "list")).stdout
    await places.command("resume", "server", "desk")
    await places.command("approve", (await create("planned")).step["id"], "--yes")
    made = ["approved", "confirmed", "dispatched", "enqueued", "needs_reconciliation", "planned", B["title"]]
    assert titles(await world.effects(7)) == sorted(made)
    with closing(sqlite3.connect(places.earlier)) as kept:
        assert kept.execute("SELECT COUNT(*) FROM ow_steps_v2").fetchone() == (6,)


async def test_a_write_in_flight_in_an_older_proxy_is_not_sent_again_while_that_lives(world, places, first_release):
    await places.fill(places.standard)
    contract = LOOKED_UP | {"timeout": "10m", "delivery": "queued"}
    world.ledger = places.earlier
    old = await world.serve(contract, env=first_release.env, namespace="shop")
    world.ledger = places.standard
    world.desk.next_write(("wait", "never"), "apply", "reply")
    old.spawn(old.call("create_ticket", A, key="long"))
    await until(lambda: world.desk.writes)

    new = await places.serve(contract, namespace="shop")
    assert "restart this proxy" in (await old.call("create_ticket", B)).text
    await world.skip(601 + 60)
    assert "older release" in (await world.step(lookup_count=4, inbox="person")).detail
    assert not (await new.call("create_ticket", B, key="long")).ok
    assert len(world.desk.writes) == 1

    # Once that proxy has gone, the write can be judged absent.
    await old.kill()
    await world.skip(100)
    await world.step(state="confirmed")
    assert (len(world.desk.writes), len(world.desk.effects)) == (2, 1)


async def test_a_proxy_that_names_the_merged_ledger_stops_writing_and_follows_it_when_restarted(world, places):
    await places.fill(places.standard)
    world.ledger = places.earlier
    named = await world.serve()
    assert (await named.call("create_ticket", A, key="one")).ok
    await places.command("steps")
    assert "restart this proxy" in (await named.call("create_ticket", B)).text
    restarted = await world.serve()
    assert (await restarted.call("create_ticket", A, key="one")).code == "replayed"
    assert (await restarted.call("create_ticket", B)).ok
    assert B["title"] in (await places.command("steps")).stdout
    assert len(world.desk.effects) == 2


@pytest.mark.parametrize(
    "function",
    [
        "onceward.store.merge _close",
        "onceward.store.tables.processes others",
        "onceward.store.tables.merging copy_once",
        "tempfile NamedTemporaryFile",
    ],
)
async def test_a_merge_that_is_killed_is_finished_once_by_the_next_processes(world, places, function):
    await places.fill(places.earlier, (A, "a"))
    await places.fill(places.standard, (B, "b"))
    killed = subprocess.run([sys.executable, "-c", DIE_AFTER, *function.split()], check=False)
    assert killed.returncode == (9 if WINDOWS else -signal.SIGKILL)
    for listing in await asyncio.gather(*[places.command("steps") for _ in range(3)]):
        assert (listing.stdout.count(A["title"]), listing.stdout.count(B["title"])) == (1, 1)
        assert "failed" not in listing.stderr
    assert (await (await world.store()).read(tallies.totals, None)).now["confirmed"] == 2
    assert system.unmerged_ledgers() == []


@pytest.mark.parametrize("in_flight", [False, True])
async def test_an_older_step_that_is_copied_does_not_hide_the_same_write_of_just_now(world, places, in_flight):
    world.ledger = places.earlier
    agent = await world.open(namespace="shop")
    await agent.create(A)
    await agent.close()
    with closing(sqlite3.connect(places.earlier)) as connection, connection:
        day_earlier = (f"{name} = {name} - 86400" for name in ("created", "changed", "outcome_seen_at"))
        connection.execute(f"UPDATE ow_steps_v2 SET {', '.join(day_earlier)}")
    running = await places.serve(env=places.client | {"ONCEWARD_STORE": places.standard}, namespace="shop")
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    call = running.spawn(running.call("create_ticket", A))
    await world.effects(2)
    if not in_flight:
        world.desk.open("gate")
        await call
    await places.command("steps", "printer")
    world.desk.open("gate")
    recent = await call
    again = await running.call("create_ticket", A)
    assert (again.step["id"], again.value) == (recent.step["id"], recent.value)
    assert len(world.desk.effects) == 2
    assert (await places.command("steps", "printer")).stdout.count(A["title"]) == 2


async def test_a_call_that_waits_for_approval_in_the_target_is_still_answered(world, places):
    await places.fill(places.earlier, (B, "b"))
    env = places.client | {"ONCEWARD_STORE": places.standard}
    running = await places.serve({"approval": {"when": "true"}}, env=env, namespace="shop")
    pending = await running.call("create_ticket", A, key="a")
    await places.command("approve", pending.step["id"], "--yes")
    assert (await running.call("create_ticket", A, key="a")).value["title"] == A["title"]
    assert len(world.desk.effects) == 2


@pytest.mark.parametrize("refused_in", ["earlier", "standard"])
async def test_a_key_that_both_know_goes_to_the_write_that_took_effect(world, places, refused_in):
    for name in ("earlier", "standard"):
        if name == refused_in:
            world.desk.next_write(("error", "403 Forbidden"))
        await places.fill(getattr(places, name), (A, "order-1"))
    proxy = await places.serve(namespace="shop")
    assert (await proxy.call("create_ticket", A, key="order-1")).code == "replayed"
    assert len(world.desk.effects) == 1


async def test_a_copy_of_the_ledger_adds_only_what_is_new_in_it(world, places):
    await places.fill(places.standard, (A, "a"))
    Path(places.earlier).parent.mkdir(parents=True)
    Path(places.earlier).write_bytes(Path(places.standard).read_bytes())
    await places.fill(places.earlier, (B, "b"))
    await places.command("steps")
    assert [step.caller_key for step in await world.steps()] == ["a", "b"]


async def test_a_link_to_the_ledger_in_use_is_not_another_ledger(places):
    await places.fill(places.standard, (A, "a"))
    Path(places.earlier).parent.mkdir(parents=True)
    os.link(places.standard, places.earlier)
    assert system.unmerged_ledgers() == []


@pytest.mark.skipif(WINDOWS or os.geteuid() != 0, reason="only root can give a file away")
async def test_another_users_ledger_is_not_merged_though_their_variable_was_inherited(places):
    await places.fill(places.earlier, (A, "a"))
    await places.fill(places.standard, (B, "b"))
    os.chown(places.earlier, 12345, 12345)
    assert A["title"] not in (await places.command("steps")).stdout
    assert B["title"] not in (await places.command("steps", "--store", places.earlier)).stdout


async def test_a_damaged_ledger_is_named_and_stops_nothing(places):
    await places.fill(places.standard, (A, "a"))
    Path(places.earlier).parent.mkdir(parents=True)
    Path(places.earlier).write_text("This is no database." * 100)
    done = await places.command("steps")
    assert A["title"] in done.stdout
    assert f"{places.earlier} is not yet merged" in done.stderr and "not a database" in done.stderr


async def test_every_table_is_copied_or_is_known_to_need_no_copy(world):
    copied = {"ow_steps_v2", "ow_runs", *STEP_DETAILS, *merging.PLAIN_TABLES, *merging.TOTALS}
    # The search index is built again, and the others describe the file itself or the processes that have it open.
    left = {"ow_words", "ow_indexed", "ow_meta", "ow_steps_v1", "ow_served", "ow_sessions", "ow_session_messages"}
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'ow_words_*'"
    assert {name for (name,) in await (await world.store()).read(ask, query)} == copied | left
