"""The Prometheus page, and the token that reads nothing else."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.hosted import auth, bearer, token
from support.world import GATEWAY, A, B


async def samples(host, tool):
    """The figures for one tool, by their name and their other labels."""
    page = await host.http.get("/metrics", headers=bearer("pat"))
    return {
        (sample.name.removeprefix("onceward_"), sample.labels.get("state") or sample.labels.get("le")): sample.value
        for family in text_string_to_metric_families(page.text)
        for sample in family.samples
        if (sample.labels.get("server"), sample.labels.get("tool")) == ("desk", tool)
    }


@pytest.mark.drivers("sqlite", "postgres")
async def test_a_metrics_token_reads_the_metrics_and_opens_nothing_else(world, hosts):
    settings = auth()
    settings["tokens"].append({"token": token("scraper"), "tenant": "acme", "principal": "scraper", "metrics": True})
    host = await hosts.open(auth=settings)
    await (await host.client()).call("create_ticket", A)
    create = ("token", "create", "--tenant", "acme", "--principal", "prometheus", "--metrics")
    for secret in (token("scraper"), (await world.cli(*create)).strip()):
        assert "onceward_confirmed_total 1.0" in (await host.http.get("/metrics", headers=bearer(secret))).text
        assert (await host.knock(secret)).status_code == 403
        assert (await host.http.get("/api/v1/steps", headers=bearer(secret))).status_code == 403
        assert (await host.http.post("/console/login/token", data={"token": secret})).status_code == 403
    assert "metrics" in await world.cli("token", "list")
    assert "not both" in await world.cli(*create, "--operator", check=False)


@pytest.mark.drivers("sqlite", "postgres")
async def test_each_tool_has_its_endings_its_latency_and_the_age_of_its_approvals(world, hosts):
    host = await hosts.open({"approval": "required", "recovery": "person"})
    agent, stranger = await host.client(), await host.client("mallory")
    await stranger.call("create_ticket", A)
    await stranger.call("open_task", A)
    slow, denied = [await agent.call("create_ticket", arguments) for arguments in (A, B)]
    await world.skip(7200)
    figures = await samples(host, "create_ticket")
    assert 7200 <= figures.pop(("oldest_approval_seconds", None)) < 7800
    assert figures == {("awaiting_approval", None): 2}

    await world.decide(denied, approve=False)
    world.desk.next_write("apply", GATEWAY)
    await world.decide(slow)
    await world.step(slow, state="needs_reconciliation", inbox="person")
    await world.skip(600)
    await world.resolve(slow, "applied")
    await agent.call("open_task", B)

    figures = await samples(await hosts.open(), "create_ticket")
    assert (figures["steps_total", "confirmed"], figures["steps_total", "failed"]) == (1, 1)
    assert [figures["write_seconds_bucket", limit] for limit in ("300.0", "3600.0", "+Inf")] == [0, 1, 1]
    assert figures["write_seconds_count", None] == 1 and 600 <= figures["write_seconds_sum", None] < 1200
    assert ("awaiting_approval", None) not in figures
    assert (await samples(host, "open_task"))["steps_total", "confirmed"] == 1
