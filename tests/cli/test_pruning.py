"""Retention: what goes, and above all what stays."""

import pytest

from onceward.store import retention
from onceward.store.retention import Scope
from onceward.store.tables import outbox, pruning
from support.wire import until
from support.world import GATEWAY, A, B

pytestmark = pytest.mark.drivers("sqlite", "postgres")
DAY = 86400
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


async def test_a_proxy_prunes_by_itself_and_only_its_own_namespace(world, monkeypatch):
    patient, hasty = await world.open(namespace="patient"), await world.open(namespace="hasty")
    first, _ = await patient.create(key="k"), await hasty.create(key="k")
    await world.skip(2 * DAY)
    monkeypatch.setattr(retention, "FIRST_SWEEP", 0)
    await world.open(namespace="hasty", keep="1d")

    async def pruned():
        return len(await world.steps()) == 1

    await until(pruned)
    again = await patient.create(key="k")
    assert (again.code, again.step["id"]) == ("replayed", first.step["id"])


async def test_the_command_removes_nothing_unless_it_is_told_how_long_to_keep(world):
    for namespace in ("one", "two"):
        await (await world.open(namespace=namespace)).create()
    await world.skip(40 * DAY)
    assert "2 finished steps" in await world.cli("prune", "--dry-run")
    assert "--keep or --config" in await world.cli("prune", "--yes", check=False)
    assert "expected a duration" in await world.cli("prune", "--keep", "soon", check=False)
    assert "Removed 1 step" in await world.cli("prune", "--yes", "--config", world.config_file(namespace="one"))
    assert [step.namespace for step in await world.steps()] == ["two"]


async def test_nor_does_it_forget_an_old_run_and_its_submission_id(world):
    agent = await world.open(runs={"max_calls": 9}, keep="90d")
    run = (await agent.call("onceward_begin_run", {"submission_id": "s"})).value["run"]
    await world.skip(40 * DAY)
    await world.cli("prune")
    assert run in await world.cli("runs")
