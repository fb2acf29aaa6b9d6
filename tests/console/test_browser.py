"""Headless Chromium at the console, with a real proxy behind it."""

import re
from urllib.parse import urljoin

import pytest
from playwright.async_api import expect

from support.browser import MARKUP
from support.wire import ONCEWARD, WINDOWS, HttpClient, Program, until
from support.world import BY_KEY, GATEWAY, KEYED, A, B


async def local_console(world, page):
    console = await world.enter(Program([*ONCEWARD, "console", "--port", "0", "--store", world.ledger]))
    await console.process.stdout.readline()
    await page.goto((await console.process.stdout.readline()).decode().strip())
    return console


@pytest.mark.usefixtures("sized_page")
async def test_a_person_logs_in_approves_a_write_and_resolves_a_doubt_as_they_arrive(world, page):
    contract = KEYED | {"approval": "required", "reconcile": {"lookups": [BY_KEY | {"arguments": {}}]}}
    client = await world.serve(contract)
    await client.tools()
    console = await local_console(world, page)
    await expect(page.get_by_text("Nothing needs a person")).to_be_visible()

    pending = await client.call("create_ticket", A)
    await page.locator(".item-line").click()
    await page.get_by_label("Note").fill("checked with the customer")
    # A step that arrives meanwhile joins the end, and keeps its row when it is decided elsewhere.
    second = await client.call("create_ticket", B)
    await expect(page.locator(".item-summary")).to_contain_text([A["title"], B["title"]])
    await world.decide(second, approve=False)
    await expect(page.locator(".item-flags").last).to_have_text("Denied")
    assert world.desk.writes == []

    world.desk.append("effects", {"id": 77, "title": "an older ticket"})
    world.desk.next_write(GATEWAY)
    await page.get_by_role("button", name="Approve").click()
    await expect(page.get_by_role("status")).to_contain_text("In doubt")
    await world.step(pending, inbox="person")
    await page.reload()
    await expect(page.locator(".timeline")).to_contain_text("an older ticket")
    looks = len(world.desk.reads)
    await page.get_by_role("button", name="Look again").click()
    await until(lambda: len(world.desk.reads) > looks)

    await world.step(pending, task=None)
    await page.reload()
    await page.get_by_label("It took effect").check()
    await page.get_by_label("The object's id").fill("T-77")
    await page.get_by_role("button", name="Record decision").click()
    await expect(page.get_by_role("status")).to_contain_text("A person reported that it took effect")
    assert (await client.call("create_ticket", A)).step["state"] == "confirmed" and len(world.desk.writes) == 1

    await page.keyboard.press("/")
    await page.keyboard.type("T-77\n")
    await expect(page).to_have_url(re.compile(f"/steps/{pending.step['id']}$"))
    await expect(page.locator(".timeline")).to_contain_text("checked with the customer")
    await expect(page.locator("#offline")).to_be_hidden()
    # A link in a notice lacks the secret path, which this browser knows.
    inside = page.url
    await page.goto(urljoin(inside, f"/steps/{pending.step['id']}"), wait_until="commit")
    await expect(page).to_have_url(inside)
    await expect(page.locator(".timeline")).to_be_visible()
    await page.wait_for_load_state()  # The script that notices the outage comes from the console too.
    console.process.terminate()
    assert await console.process.wait() == 0 or WINDOWS  # There, `terminate` kills.
    await expect(page.locator("#offline")).to_be_visible()


async def test_markup_shows_as_text_on_every_page_and_every_page_fits_a_phone(world, page):
    agent = await world.open({"approval": {"when": "has(args.amount)"}, "recovery": "person"}, runs={"fanout": {}})
    run = (await agent.call("onceward_begin_run", {"submission_id": MARKUP})).value["run"]
    branch = {"task": MARKUP, "tools": [MARKUP]}
    await agent.call("onceward_delegate", {"run": run, "delegation_reason": "why", "branches": [branch]})
    world.desk.next_write(("text", MARKUP))
    done = (await agent.create({"title": "x" * 300}, key=MARKUP, run=run)).step["id"]
    await agent.create({"title": f"{MARKUP}\u202e", "amount": 1, MARKUP: [MARKUP]}, run=run)
    world.desk.next_write(("error", MARKUP))
    await agent.create(B, run=run)
    store = await world.store()
    await store.write(lambda tx: tx.execute("UPDATE ow_steps_v2 SET tool = ?, server = ?", (MARKUP, MARKUP)).rowcount)

    await local_console(world, page)
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.locator(".item-line").first.click()
    await expect(page.locator(".values").first).to_contain_text("\\u202e")
    origin = page.url.rstrip("/")
    for path in (
        "/",
        "/steps",
        f"/steps/{done}",
        "/runs",
        "/servers",
        "/overview",
        "/outbox",
        f"/steps?q={MARKUP[:28]}",
    ):
        await page.goto(origin + path)
        if path not in ("/overview", "/outbox"):
            await expect(page.locator("main")).to_contain_text(MARKUP[:28])
        assert await page.locator("main :is(img, script)").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") == 360, path


async def test_a_hosted_proxy_serves_the_console_to_an_operator_and_its_links_carry_no_authority(world, page):
    agent = {"token": "agent-0123456789abcdef", "tenant": "acme", "principal": "bot"}
    person = agent | {"token": "ann-0123456789abcdef", "principal": "ann", "roles": ["oncall"], "operator": True}
    command = world.command({"approval": {"role": "oncall"}}, auth={"tokens": [agent, person]})
    url = await (await world.enter(Program([*command, "--http", "127.0.0.1:0"]))).url()
    client = await world.enter(HttpClient(url, headers={"Authorization": f"Bearer {agent['token']}"}))
    step = (await client.call("create_ticket", A)).step["id"]

    await page.goto(url.replace("/mcp", f"/console/steps/{step}"))
    for who in (agent, person):
        await page.get_by_label("Operator's token").fill(who["token"])
        await page.get_by_role("button", name="Log in").click()
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator(".timeline")).to_contain_text("Attempt 1 succeeded")
    assert len(world.desk.effects) == 1
    await page.goto(url.replace("/mcp", "/console"))
    await page.get_by_role("link", name="Servers").click()
    await expect(page.locator(".server .badge")).to_have_text("up")
