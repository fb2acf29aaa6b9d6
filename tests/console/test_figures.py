"""The figures are true: in `onceward stats`, in the console and in the metrics, and each links to its steps."""

import html
import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from onceward.policy.figures import FIGURES
from onceward.reports import server_view, stats
from onceward.store import retention
from support.hosted import Hosts, bearer, token
from support.wire import until
from support.world import GATEWAY, LOOKED_UP, NO_LOOKUP, UNCLEAR, A, B

UNAVAILABLE = ("error", "Down for maintenance")
RETRIED = {"outcomes": [{"when": "text.contains('maintenance')", "outcome": "retryable_failure"}]}
QUICK = LOOKED_UP | RETRIED | {"reconcile": LOOKED_UP["reconcile"] | {"settle": "50ms"}}


async def summary(world, days=1):
    return await (await world.store()).read(stats.summary, None, days)


async def cause_a_known_mix(world, client):
    """Return the ids of the steps that each figure should count."""

    async def create(title, **more):
        return await client.call("create_ticket", {"title": title} | more)

    def ids(*answers):
        return {answer.step["id"] for answer in answers}

    plain = await create("Toner is low")
    # A program sends the same key three times, which is one write with a duplicate prevented.
    retried, *_ = [await client.call("create_ticket", {"title": "Door is stuck"}, key="door") for _ in range(3)]
    dropped, _ = [await create("Coffee machine leaks") for _ in range(2)]
    # The caller is told of the repeat, and means it.
    first, _ = [await create("Water the plants") for _ in range(2)]
    delayed = await create("Water the plants", idempotency_key="again")
    # A nearly identical call is asked about, and sent again. Another is asked about, and given up.
    similar = await create("Order new chairs")
    assert (await create("Order new chairs!")).code == "possible_duplicate"
    unrelated = await create("Order new chairs!")
    questioned = await create("Renew the lease")
    assert (await create("renew the lease")).code == "possible_duplicate"

    world.desk.next_write("apply", GATEWAY)
    found = await create("Lift is broken")
    # This write falls into doubt twice, and is still one write.
    world.desk.next_write(GATEWAY)
    world.desk.next_write(GATEWAY)
    resent = await create("Badge reader is off")
    for _ in range(3):
        world.desk.next_write(UNAVAILABLE)
    given_up = await create("Heating is cold")
    world.desk.next_write("apply", "apply", GATEWAY)
    twice = await create("Window does not close")
    await world.step(twice, duplicates=1)
    await world.resolve(twice, "applied")

    world.desk.next_write("apply", UNCLEAR)
    attested = await client.call("open_task", A)
    await client.call("onceward_resolve", {"step": attested.step["id"], "finding": "applied", "evidence": "I see it"})
    world.desk.next_write(UNCLEAR)
    open_doubt = await client.call("open_task", B)

    # A caller that comes back for an approved write is not retrying it.
    approved, denied = [await client.call("close_ticket", {"id": number}) for number in (1, 2)]
    await world.decide(approved)
    await world.step(approved, state="confirmed")
    assert (await client.call("close_ticket", {"id": 1})).ok
    await world.decide(denied, approve=False)

    untroubled = ids(plain, retried, dropped, first, delayed, similar, unrelated, questioned, approved)
    return {
        "confirmed": untroubled | ids(found, resent, twice, attested),
        "failed": ids(given_up, denied),
        "in_doubt": ids(open_doubt),
        "declined": ids(denied),
        "errored": ids(given_up, open_doubt),
        "recovered_by_proxy": ids(found, resent),
        "recovered_by_agent": ids(attested),
        "needed_a_person": ids(twice),
        "not_recovered": ids(given_up),
        "recovering": ids(open_doubt),
        "doubted": ids(found, resent, twice, attested, open_doubt),
        "settled_by_proxy": ids(found, resent),
        "settled_by_agent": ids(attested),
        "settled_by_person": ids(twice),
        "duplicates": ids(twice),
        "resent": ids(resent),
        "duplicates_prevented": ids(retried, dropped),
        "retries_answered": ids(retried),
        "repeats_dropped": ids(dropped),
        "delayed_in_vain": ids(delayed, unrelated),
        "delayed": ids(delayed),
        "unrelated": ids(unrelated),
        "questioned": ids(questioned),
    }


@pytest.mark.drivers("sqlite", "postgres")
async def test_a_known_mix_gives_the_same_figures_everywhere_and_each_links_to_exactly_its_steps(world):
    tools = {"open_task": NO_LOOKUP, "close_ticket": {"kind": "create", "approval": "required"}}
    host = await Hosts(world).open(QUICK, tools=tools)
    await (await host.client("mallory")).call("create_ticket", A)
    expected = await cause_a_known_mix(world, await host.client())
    counts = {figure: len(expected.get(figure, ())) for figure in FIGURES}
    acme_effects = world.desk.effects[1:]
    assert len(acme_effects) == counts["confirmed"] + counts["duplicates"]

    printed = json.loads(await world.cli("stats", "--json", "--tenant", "acme"))
    assert {figure: printed[figure] for figure in expected} == {figure: counts[figure] for figure in expected}
    assert (printed["recovered_share"], printed["repeats_stopped"], printed["unresolved"]) == (3 / 5, 2, 1)

    metrics = {
        (sample.name.removeprefix("onceward_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families((await host.http.get("/metrics", headers=bearer("pat"))).text)
        for sample in family.samples
    }
    assert {figure: metrics["writes", figure] for figure in FIGURES} == counts
    for figure in ("confirmed", "failed", "doubted", "duplicates"):
        assert metrics[(f"{figure}_total",)] == counts[figure]
    assert [metrics["settled_total", who] for who in ("proxy", "agent", "person")] == [2, 1, 1]
    # A counter cannot fall, so it still has the write that its caller went on to repeat on purpose.
    assert metrics[("repeats_stopped_total",)] == printed["repeats_stopped"] + counts["delayed"]
    assert metrics["server_failing", "desk"] == 0

    async def steps_at(link):
        page = (await host.http.get(html.unescape(link))).text
        return set(re.findall(r'href="/console/steps/(\w{12})"', page))

    await host.http.post("/console/login/token", data={"token": token("pat")})
    overview = (await host.http.get("/console/overview")).text
    assert ">60%<" in overview and "13 of 15 writes" in overview
    links = re.findall(r'<a href="([^"]+)" data-figure="(\w+)"[^<]*<span>(\d+)', overview)
    only_in_metrics = {"errored", "doubted", "settled_by_proxy", "settled_by_agent", "settled_by_person"}
    assert {figure for _, figure, _ in links} == expected.keys() - only_in_metrics
    for link, figure, shown in links:
        assert (int(shown), await steps_at(link)) == (counts[figure], expected[figure]), figure
    (unresolved,) = re.findall(r'<a href="([^"]+)" data-now="unresolved"><b>1<', overview)
    assert await steps_at(unresolved) == expected["in_doubt"]
    # Between them, the chart's bars lead to every write that has ended or is in doubt.
    in_bars = [step for link in re.findall(r'<a href="([^"]+)" tabindex', overview) for step in await steps_at(link)]
    assert sorted(in_bars) == sorted(expected["confirmed"] | expected["failed"] | expected["in_doubt"])
    (errors,) = re.findall(r'href="([^"]+errored[^"]+)">2 writes', (await host.http.get("/console/servers")).text)
    assert await steps_at(errors) == expected["errored"]


async def test_an_outage_in_which_every_write_fails_scores_nothing(world):
    agent = await world.open(QUICK | {"retry": {"max_attempts": 2, "initial_delay": "1ms"}, "redact": ["customer"]})
    for number, error in enumerate([GATEWAY, GATEWAY, UNAVAILABLE, ("error", "maintenance, Ada Lovelace")]):
        world.desk.next_write(error)
        world.desk.next_write(error)
        answer = await agent.create({"title": "Refund", "customer": "Ada Lovelace", "amount": number}, key=str(number))
        await world.step(answer, state="failed")
    figures = json.loads(await world.cli("stats", "--json"))
    assert (figures["recovered_share"], figures["not_recovered"], figures["confirmed"]) == (0, 4, 0)
    (server,) = figures["failing_servers"]
    assert (server["name"], server["errors"], server["last_error"]["text"]) == ("desk", 4, "maintenance, [redacted]")
    words = " ".join((await world.cli("stats")).split())
    assert "Writes that took effect 0% 0 of 4 writes" in words and "desk is failing" in words and "Ada" not in words


async def test_one_command_that_ends_in_an_error_does_not_make_its_server_failing_but_three_in_a_row_do(world):
    agent, store = await world.open(), await world.store()
    for is_failing in (False, False, True):
        world.desk.next_write(("error", "2 tests failed"))
        await agent.call("run_tests")
        assert [server.is_failing for server in await store.read(server_view.health, None)] == [is_failing]


async def test_a_write_counts_once_as_it_stands_in_the_period_in_which_it_was_asked_for(world):
    agent = await world.open(NO_LOOKUP | {"recovery": "person"})
    store = await world.store()
    world.desk.next_write(GATEWAY)
    old = await agent.create(A)
    await world.skip(3 * 86400)
    await store.write(lambda tx: tx.execute("UPDATE ow_tallies SET hour = hour - 72").rowcount)
    today = await summary(world)
    assert (today["needed_a_person"], today["recovered_share"], today["unresolved"]) == (0, None, 1)

    await world.resolve(old, "retry")
    await world.step(old, state="confirmed")
    today, week = await summary(world), await summary(world, days=7)
    assert (today["confirmed"], today["needed_a_person"]) == (0, 0)
    assert [week[figure] for figure in ("confirmed", "in_doubt", "errored", "needed_a_person")] == [1, 0, 0, 1]

    await agent.create(A)
    await world.skip(86400)
    before_pruning = await summary(world, days=7)
    assert (await retention.prune(store, keep=1))["steps"] == 1
    assert await summary(world, days=7) | {"since": 0} == before_pruning | {"since": 0}


async def repeat_on_purpose(agent, number):
    """Make the same write twice. Return whether the second was held."""
    arguments = {"title": f"Ring bell {number}"}
    await agent.create(arguments)
    was_held = (await agent.create(arguments)).code != "ok"
    if was_held:
        assert (await agent.create(arguments, typed=f"again-{number}")).code == "ok"
    return was_held


async def send_a_similar_write(agent, number):
    await agent.create({"title": f"Ring bell {number}"})
    was_held = (await agent.create({"title": f"Ring bell {number}!"})).code != "ok"
    if was_held:
        assert (await agent.create({"title": f"Ring bell {number}!"})).code == "ok"
    return was_held


@pytest.mark.parametrize(
    ("habit", "settings"),
    [(repeat_on_purpose, "{repeat: run_if_seen}"), (send_a_similar_write, "{kind: act, repeat: run_if_seen}")],
)
async def test_the_suggested_line_ends_the_delays_and_a_lost_answer_is_still_not_sent_twice(world, habit, settings):
    agent = await world.open(NO_LOOKUP)
    for number in range(5):
        assert (await summary(world))["suggestions"] == []
        assert await habit(agent, number)
    figures = await summary(world)
    (line,) = [suggestion["line"] for suggestion in figures["suggestions"]]
    assert (line, figures["duplicates_prevented"]) == (f"desk/create_ticket: {settings}", 0)

    agent = await world.open(NO_LOOKUP, tools=YAML(typ="safe").load(line))
    assert not await habit(agent, 5)
    world.desk.next_write("apply", ("wait", "late"), "reply")
    await world.give_up(agent.create(B), writes=13)
    world.desk.open("late")
    await world.step(state="confirmed")
    assert (await agent.create(B)).code == "replayed" and len(world.desk.effects) == 13
    assert (await summary(world))["retries_answered"] == 1


async def test_no_line_is_suggested_for_a_caller_that_reuses_its_key(world):
    agent = await world.open(NO_LOOKUP)
    for number in range(5):
        for key in ("first", "first", "second"):
            await agent.create({"title": f"Ring bell {number}"}, typed=f"{key}-{number}")
    figures = await summary(world)
    assert (figures["delayed"], figures["suggestions"], len(world.desk.effects)) == (5, [], 10)


async def test_an_act_that_is_often_held_behind_its_doubt_gets_a_line_and_a_create_does_not(world):
    in_doubt = [{"when": "text.contains('wrong')", "outcome": "side_effect_unknown"}]
    tools = {"open_task": NO_LOOKUP | {"kind": "act", "outcomes": in_doubt}}
    agent = await world.open(NO_LOOKUP, tools=tools)

    async def repeat_after_a_doubt(agent, tool, number):
        arguments = {"title": "Job", "amount": number}
        world.desk.next_write(UNCLEAR)
        await agent.call(tool, arguments)
        was_held = not (await agent.call(tool, arguments)).ok
        if was_held:
            assert (await agent.call(tool, arguments)).ok
        return was_held

    for number in range(5):
        for tool in ("open_task", "create_ticket"):
            assert await repeat_after_a_doubt(agent.other(f"agent {number}"), tool, number)
    figures = await summary(world)
    (line,) = [suggestion["line"] for suggestion in figures["suggestions"]]
    assert (line, figures["delayed"]) == ("desk/open_task: {repeat: run}", 10)
    assert f"\n  {line}\n" in await world.cli("stats")
    agent = await world.open(NO_LOOKUP, tools=tools | YAML(typ="safe").load(line))
    assert not await repeat_after_a_doubt(agent, "open_task", 5)


@pytest.mark.windows_lacks("way to rename the folder that a process runs in")
async def test_calls_that_find_their_server_down_are_counted_though_they_have_no_step(world):
    agent = await world.open(NO_LOOKUP, reply_within=0.05)
    world.desk.folder.rename(world.folder / "moved")
    server = agent.proxy.catalog.servers["desk"]
    # The server ends at this write, and cannot be started again without its folder.
    await agent.create(A)
    await until(lambda: server.problem)
    assert (await agent.create(B | {"amount": 1}, key="down")).code == "unavailable"

    async def is_counted_and_down():
        (health,) = await (await world.store()).read(server_view.health, None)
        return health.problem and health.turned_away == 1

    await until(is_counted_and_down)
    words = " ".join((await world.cli("stats")).split())
    assert "Turned away 1 " in words and "The server desk is down" in words
