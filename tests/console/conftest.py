"""Fixtures for the browser tests. Each worker starts one Chromium, and each test gets a fresh profile in it."""

import asyncio
import contextlib
import os

import pytest
from playwright.async_api import async_playwright, expect

from onceward.server.console import local
from support import host
from support.browser import DESKTOP, PHONE
from support.chromium import Chromium, program
from support.wire import LONGEST_WAIT

expect.set_options(timeout=LONGEST_WAIT * 1000)


@pytest.fixture(scope="session")
def chromium():
    """The address of a running Chromium. It is started directly, because each test has an event loop of its own."""
    if not host.call(program):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("Chromium is not installed: it is not on PATH, and CHROMIUM is not set")
    with contextlib.closing(host.make(Chromium)) as running:
        yield running.wait_for_address()


@pytest.fixture
async def browser(chromium):
    async with async_playwright() as playwright:
        connected = await playwright.chromium.connect_over_cdp(chromium)
        yield connected
        await connected.close()


@pytest.fixture
async def page(browser):
    """A page of a desktop's size. A script error or a breach of the content security policy fails the test."""
    context = await browser.new_context(viewport=DESKTOP)
    context.set_default_timeout(LONGEST_WAIT * 1000)
    page = await context.new_page()
    complaints = []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and complaints.append(line.text))
    yield page
    await context.close()
    assert complaints == []


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
async def sized_page(request, page):
    """The page, in a test that runs once at each width. For checks that change nothing, `each_width` costs less."""
    await page.set_viewport_size(request.param)
    return page


@pytest.fixture
async def console(world, page):
    """Run a local console in this process, log the page in, and give the URL that its pages are under."""
    links = asyncio.Queue()
    serving = asyncio.create_task(local.serve(await world.store(), on_link=links.put_nowait))
    await page.goto(await links.get())
    yield page.url.rstrip("/")
    await page.close()
    serving.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await serving
