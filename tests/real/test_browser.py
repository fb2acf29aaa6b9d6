"""Shopping in Chromium through Playwright's server. The shop counts what really happens."""

import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from real.services import node
from real.wrapped import Wrapped

from support.wire import LONGEST_WAIT, until

CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]

# A synchronous request keeps the click from ending until the shop has answered.
PAGE = b"""<!doctype html><title>Shop</title>
<script>
function post(path) {
  const request = new XMLHttpRequest();
  request.open("POST", path, false);
  request.send();
  return request.responseText;
}
</script>
<h1 id=heading>Page 1</h1>
<button onclick="heading.textContent = 'Page ' + (1 + +post('/next'))">Next</button>
<button onclick="cart.textContent = 'In the cart: ' + post('/cart')">Add to cart</button>
<button onclick="if (confirm('Sure?')) post('/subscribe')">Subscribe</button>
<input aria-label=Coupon onkeydown="if (event.key == 'Enter') post('/coupon')">
<select aria-label=Size onchange="post('/size')"><option>Small<option>Large</select>
<button onclick="receipt.textContent = 'Payments: ' + post('/pay')">Pay</button>
<p id=cart>In the cart: 0</p>
<p id=receipt>Payments: 0</p>
"""


@pytest.fixture
def shop():
    """`posts` lists the path of each POST. A payment is taken at once, and answered when `bank_answers` is set."""
    posts, bank_answers = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.respond(PAGE)

        def do_POST(self):
            posts.append(self.path)
            if self.path == "/pay":
                bank_answers.wait(LONGEST_WAIT)
            self.respond(str(posts.count(self.path)).encode())

        def respond(self, body):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/", posts=posts, bank_answers=bank_answers)
        bank_answers.set()
        server.shutdown()


@pytest.fixture
async def browser(tmp_path, shop):
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on the path."
    launch = {"executablePath": chromium, "headless": True, "chromiumSandbox": False, "args": CHROMIUM_FLAGS}
    config = {
        "browser": {"browserName": "chromium", "isolated": True, "launchOptions": launch},
        "timeouts": {"action": LONGEST_WAIT * 1000},
    }
    (tmp_path / "playwright.json").write_text(json.dumps(config))
    async with Wrapped(tmp_path, node("playwright-mcp"), "--config", tmp_path / "playwright.json") as client:
        await client.run("browser_navigate", url=shop.url)
        yield client


async def element(browser, role, name):
    """Take a snapshot, and return the arguments that point to one of its elements."""
    ref = re.search(rf'{role} "{name}".*?\[ref=(\w+)\]', await browser.run("browser_snapshot"))[1]
    return {"element": f"{name} {role}", "target": ref}


@pytest.mark.timeout(300)
async def test_every_call_of_a_shopping_trip_runs_and_shows_the_present_page(browser, shop):
    next_button = await element(browser, "button", "Next")
    for page in (2, 3, 4):
        await browser.run("browser_click", **next_button)
        assert f"Page {page}" in await browser.run("browser_snapshot")

    add_button = await element(browser, "button", "Add to cart")
    for count in (1, 2):
        await browser.run("browser_click", **add_button)
        assert f"In the cart: {count}" in await browser.run("browser_evaluate", function="() => cart.textContent")

    coupon, size = await element(browser, "textbox", "Coupon"), await element(browser, "combobox", "Size")
    for _ in range(2):
        await browser.run("browser_type", **coupon, text="SPRING", submit=True)
        await browser.run("browser_press_key", key="Enter")
    for choice in ("Large", "Small", "Large"):
        await browser.run("browser_select_option", **size, values=[choice])

    subscribe = await element(browser, "button", "Subscribe")
    for _ in range(2):
        await browser.run("browser_click", **subscribe)
        await browser.run("browser_handle_dialog", accept=True)

    for _ in range(2):
        assert "Error" in await browser.run("browser_click", element="Help link", target="e999")
        await browser.run("browser_wait_for", text="Page 4")

    for new_tab in (1, 2):
        await browser.run("browser_tabs", action="new")
        assert f"- {new_tab}: (current)" in await browser.run("browser_tabs", action="list")
    for _ in range(2):
        await browser.run("browser_tabs", action="close", index=1)
    assert "- 1:" not in await browser.run("browser_tabs", action="list")

    await browser.run("browser_navigate", url=shop.url)
    assert "Page 1" in await browser.run("browser_snapshot")
    assert shop.posts == ["/next"] * 3 + ["/cart"] * 2 + ["/coupon"] * 4 + ["/size"] * 3 + ["/subscribe"] * 2
    assert browser.queue() == []


@pytest.mark.timeout(300)
async def test_a_click_on_pay_that_timed_out_happens_once_however_it_is_retried(browser, shop):
    pay = await element(browser, "button", "Pay")
    await browser.time_out("browser_click", **pay, once=lambda: shop.posts)
    # This retry comes while the first click is still under way.
    assert (await browser.call("browser_click", pay | {"element": "Checkout"})).code == "possible_duplicate"
    shop.bank_answers.set()

    async def shows_the_payment():
        return "Payments: 1" in await browser.run("browser_snapshot")

    await until(shows_the_payment)
    rewordings = [
        pay | {"element": "the Pay button"},
        pay | {"target": "button:text('Pay')"},
        {"element": "Submit payment", "target": "text='Pay'"},
    ]
    for arguments in rewordings:
        assert (await browser.call("browser_click", arguments)).code == "possible_duplicate", arguments
    assert (await browser.call("browser_click", pay)).code == "replayed"
    assert shop.posts == ["/pay"]


@pytest.mark.timeout(300)
async def test_another_button_can_be_clicked_after_a_timeout_and_pay_is_still_guarded(browser, shop):
    pay, next_button = await element(browser, "button", "Pay"), await element(browser, "button", "Next")
    await browser.time_out("browser_click", **pay, once=lambda: shop.posts)
    shop.bank_answers.set()
    await browser.run("browser_click", **next_button)
    assert (await browser.call("browser_click", pay)).code in ("possible_duplicate", "replayed")
    assert shop.posts == ["/pay", "/next"]
