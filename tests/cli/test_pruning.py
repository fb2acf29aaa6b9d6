"""Retention: what goes, and above all what stays."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from onceward.policy.config.root import Config
from onceward.runtime.background import pruner
from onceward.server.proxy import Proxy
from onceward.store import retention
from onceward.store.retention import Scope
from onceward.store.tables import keeps, outbox, pruning
from proofs.formats.released import Release
from support.wire import until
from support.world import GATEWAY, A, Agent, B

pytestmark = pytest.mark.drivers("sqlite", "postgres")
DAY = 86400
LARGE = "x" * 100_000
GONE = "characters, which Onceward no longer keeps"
BESIDE = ("ow_steps_v2", "ow_intents", "ow_results", "ow_events", "ow_keys", "ow_runs", "ow_outbox", "ow_budgets")


async def sizes(world):
    store = await world.store()
    return {
        it: await store.read(lambda tx, it=it: tx.execute(f"SELECT COUNT(*) FROM {it}").fetchone()[0]) for it in BESIDE
    }


async def test_old_finished_steps_go_in_batches_with_all_that_stands_beside_them(world, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 2)
    monkeypatch.setattr(pruning, "WINDOW", 3)
    agent = await world.open({"rate_limit": {"per_second": 99}}, runs={"max_calls": 99})
    run = (await agent.call("onceward_begin_run")).value["run"]
    for number in range(7):
        await agent.create({"title": str(number)}, key=str(number), run=run)
    store = await world.store()
    body = {"server": "desk", "tool": "open_task", "arguments": A, "principal": "app"}
    await store.write(
        lambda tx: tx.execute(*outbox.OUTBOX.insertion(outbox.call_message("desk/desk", "t", tx.now, body)))
    )
    await world.step(tool="open_task", state="confirmed")
    await agent.close()
    assert (await retention.prune(store, DAY, None)).total() == 0

    await world.skip(2 * DAY)
    await store.write(lambda tx: tx.execute("UPDATE ow_budgets SET until = until - 99999").rowcount)
    assert (await retention.prune(store, DAY, None, dry=True))["steps"] == 8 == (await sizes(world))["ow_steps_v2"]
    assert await retention.prune(store, DAY, Scope(["desk"], "")) == {"steps": 8, "runs": 1, "letters": 1}
    assert await sizes(world) == dict.fromkeys(BESIDE, 0)


async def test_nothing_unresolved_pending_held_or_lately_heard_of_is_pruned(world):
    held = {
        "outcomes": [{"when": "is_error", "outcome": "retryable_failure"}],
        "retry": {"max_attempts": 1},
        "stop_condition": {"on_retry_budget_exhausted": "escalate_with_trace"},
    }
    agent = await world.open(
        tools={"close_ticket": {"approval": "required"}, "open_task": held}, runs={"max_calls": 99}
    )
    run = (await agent.call("onceward_begin_run")).value["run"]
    await agent.create({"title": "its run goes on"}, run=run)
    for title, act in (("grave", GATEWAY), ("mild", ("error", "no")), ("stopped", GATEWAY)):
        world.desk.next_write(act)
        doubt = await agent.create({"title": title}, key=title)
    await world.resolve(doubt, "stop")
    await agent.call("close_ticket", {"id": 1})
    world.desk.next_write(GATEWAY)
    await agent.call("open_task", A)
    kept = [step.id for step in await world.steps()]
    await agent.create(B, key="finished")
    await world.skip(DAY)
    await agent.call("find_tickets", run=run)
    assert (await retention.prune(await world.store(), 3600, None))["steps"] == 1
    assert [step.id for step in await world.steps()] == kept


async def sweep(world):
    """Do what any running proxy does every hour, and return the namespaces of the steps that are left."""
    await pruner.Pruner(await world.store())._sweep()
    return [step.namespace for step in await world.steps()]


async def test_a_proxy_prunes_every_namespace_by_that_namespace_s_own_keep(world, monkeypatch):
    for namespace, keep in (("patient", "90d"), ("hasty", "1d")):
        client = await world.serve(namespace=namespace, keep=keep)
        await client.call("create_ticket", A, key="k")
        await client.kill()
    await world.skip(40 * DAY)
    monkeypatch.setattr(pruner, "FIRST_SWEEP", 0)
    await world.open(namespace="third", keep="1h")

    async def pruned():
        return len(await world.steps()) == 1

    await until(pruned)
    assert await sweep(world) == ["patient"]
    assert (await (await world.open(namespace="patient", keep="90d")).create(key="k")).code == "replayed"
    await world.effects(2)


async def test_keep_is_never_shorter_than_the_repeat_window(world):
    agent = await world.open(keep="1h", repeat_window="24h")
    await agent.create(key="k")
    await world.skip(7200)
    assert await sweep(world) == ["desk"]
    assert "Removed 0 steps" in await world.cli("prune", "--keep", "1h", "--yes")
    assert (await agent.create(key="k")).code == "replayed"
    await world.skip(DAY)
    assert await sweep(world) == []


async def test_a_reload_changes_keep_in_both_directions(world):
    agent = await world.open(keep="1d")
    await agent.create(key="k")
    await world.skip(2 * DAY)
    store = await world.store()
    for keep, seconds, left in (("90d", 90 * DAY, ["desk"]), ("1h", 3600, [])):
        await agent.proxy.reload(Config.model_validate(world.config(keep=keep)))

        async def recorded(seconds=seconds):
            return await store.read(keeps.shortest_keep) == seconds

        await until(recorded)
        assert await sweep(world) == left


async def test_in_a_shared_namespace_only_a_proxy_itself_can_shorten_its_keep(world):
    def proxy(home, keep):
        return Proxy(Config.model_validate(world.config(keep=keep)), store=world.ledger, home=home)

    async with proxy("billing", "90d") as billing:
        await billing.ready()
        await Agent(billing, billing.caller).create(key="k")
    await world.skip(2 * DAY)
    async with proxy("scratch", "1d"):
        assert await sweep(world) == ["desk"]
    async with proxy("billing", "1d"):
        assert await sweep(world) == []


async def stored_characters(world):
    query = "SELECT SUM(length(body)) FROM (SELECT body FROM ow_intents UNION ALL SELECT body FROM ow_results) AS every"
    return await (await world.store()).read(lambda tx: tx.execute(query).fetchone()[0])


@pytest.mark.parametrize(("kind", "kept_for"), [("read", 600), ("set", DAY), ("act", DAY)])
async def test_a_finished_read_or_action_soon_loses_its_large_payloads_and_says_so(world, kind, kept_for):
    agent = await world.open({"kind": kind, "mode": "write"})
    world.desk.next_write("apply", ("text", LARGE))
    step_id = (await agent.create(A | {"body": LARGE})).step["id"]
    await world.skip(kept_for - 60)
    await sweep(world)
    assert await stored_characters(world) > 2 * len(LARGE)
    await world.skip(120)
    assert await sweep(world) == ["desk"]
    assert await stored_characters(world) < 2000

    shown = json.loads(await world.cli("show", step_id, "--json"))
    assert shown["intent"]["arguments"] == A | {"body": f"[100,000 {GONE}]"}
    assert GONE in shown["result"] and shown["step"]["effect"] == "applied"
    status = await agent.call("onceward_status", {"step": step_id})
    assert status.ok and "took effect" in status.text and "result is above" not in status.text


async def test_what_may_still_be_needed_keeps_its_payloads(world):
    undo = {"strategy": "compensate", "tool": "close_ticket", "arguments": {"id": 1}}
    tools = {
        "open_task": {"kind": "act"},
        "set_status": {"kind": "set", "rollback": undo},
        "spawn": {"kind": "act", "approval": "required"},
    }
    agent = await world.open(tools=tools)
    await agent.create({"title": LARGE})
    await agent.call("set_status", {"status": LARGE})
    await world.decide(await agent.call("spawn", {"task": LARGE}))
    await world.step(state="confirmed", tool="spawn")
    world.desk.next_write("apply", ("text", LARGE))
    await agent.call("open_task", A, key="k")
    before = await stored_characters(world)
    await world.skip(20 * DAY)
    await sweep(world)
    assert await stored_characters(world) == before
    assert LARGE in (await agent.call("open_task", A, key="k")).text


async def test_a_redelivered_action_is_not_looked_up_by_its_dropped_arguments(world):
    by_title = {"tool": "find_tickets", "matches": "result.tickets.filter(t, t.title == args.title)", "unique": True}
    agent = await world.open({"kind": "act", "reconcile": {"settle": "1s", "lookups": [by_title]}}, runs={})
    run = (await agent.call("onceward_begin_run", {"submission_id": "mail-1"})).value["run"]
    world.desk.next_write(("sleep", 0.5), "apply", "reply")
    await world.give_up(agent.create({"title": LARGE}, run=run))
    await world.step(state="confirmed")
    await world.skip(2 * DAY)
    assert await sweep(world) == ["desk"]
    assert (await agent.create({"title": LARGE}, run=run)).code == "replayed"
    assert len(world.desk.effects) == 1


async def test_an_old_doubt_that_was_left_to_its_caller_stays_without_its_payloads(world):
    agent = await world.open(tools={"open_task": {"recovery": "person"}})
    world.desk.next_write(("error", "Something odd"))
    mild = await agent.create(A | {"body": LARGE}, key="k")
    world.desk.next_write(GATEWAY)
    await agent.call("open_task", {"title": LARGE})
    await world.skip(40 * DAY)
    assert await sweep(world) == ["desk", "desk"]
    assert len(LARGE) < await stored_characters(world) < len(LARGE) + 2000

    assert (await agent.create(A | {"body": LARGE}, key="k")).code == "outcome_unknown"
    assert "no longer kept" in (await world.resolve(mild, "retry")).reason
    assert "Something odd" in await world.cli("show", mild.step["id"])
    assert len(world.desk.writes) == 2


async def test_a_secret_that_is_dropped_is_still_not_shown_where_it_was_quoted(world):
    agent = await world.open({"redact": "customer"})
    secret = "correct horse " * 20
    world.desk.next_write(("error", f"Odd: {secret}"))
    step_id = (await agent.create(A | {"customer": secret, "body": LARGE})).step["id"]
    await world.skip(40 * DAY)
    await sweep(world)
    assert await stored_characters(world) < 2000
    assert "correct horse" not in await world.cli("show", step_id, "--json")
    assert "correct horse" not in (await world.step()).detail


@pytest.mark.drivers("sqlite")
@pytest.mark.parametrize("first_release", [False, True])
async def test_the_file_gives_its_space_back(world, tmp_path, first_release):
    client = await world.serve(env=Release(tmp_path / "release").env if first_release else None)
    for number in range(60):
        assert (await client.call("create_ticket", {"title": str(number), "body": LARGE}, key=str(number))).ok
    client.process.stdin.close()
    await client.process.wait()
    assert Path(world.ledger).stat().st_size > 60 * len(LARGE)
    await world.skip(40 * DAY)
    left = await sweep(world)
    assert Path(world.ledger).stat().st_size < 10 * len(LARGE)
    with contextlib.closing(sqlite3.connect(world.ledger)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

    # The first release did not record its `keep`, which may have been longer, so its keys stay.
    assert len(left) == (60 if first_release else 0)
    again = await (await world.open(keep="90d")).create({"title": "0", "body": LARGE}, key="0")
    assert again.ok and len(world.desk.effects) == (60 if first_release else 61)


async def test_the_command_removes_nothing_unless_it_is_told_how_long_to_keep(world):
    for namespace in ("one", "two"):
        agent = await world.open(namespace=namespace)
        await agent.create()
        await agent.close()  # A running proxy could prune the step before the command does.
    await world.skip(40 * DAY)
    assert "2 finished steps" in await world.cli("prune", "--dry-run")
    assert "--keep or --config" in await world.cli("prune", "--yes", check=False)
    assert "expected a duration" in await world.cli("prune", "--keep", "soon", check=False)
    assert "Removed 1 step" in await world.cli("prune", "--yes", "--config", world.config_file(namespace="one"))
    assert [step.namespace for step in await world.steps()] == ["two"]


async def test_the_command_needs_no_secret_of_the_servers(world):
    agent = await world.open()
    await agent.create()
    await agent.close()
    await world.skip(40 * DAY)
    servers = {"desk": {"url": "https://${UNSET_HOST}/mcp", "headers": {"Authorization": "${UNSET_TOKEN}"}}}
    printed = await world.cli("prune", "--yes", "--config", world.config_file(servers=servers))
    assert "in desk." in printed and "Removed 1 step" in printed


async def test_nor_does_it_forget_an_old_run_and_its_submission_id(world):
    agent = await world.open(runs={"max_calls": 9}, keep="90d")
    run = (await agent.call("onceward_begin_run", {"submission_id": "s"})).value["run"]
    await world.skip(40 * DAY)
    await world.cli("prune")
    assert run in await world.cli("runs")
