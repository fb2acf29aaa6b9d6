"""`onceward demo`: an agent opens two tickets through a real proxy, which loses one reply and is then killed.

This is played twice, with the guard off and on, and the helpdesk's tickets are shown for each.
"""

import asyncio
import contextlib
import os
import signal
import sys
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

from mcp import Client, MCPError, StdioServerParameters, stdio_client
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from onceward.common.values import InputError
from onceward.drill.helpdesk import Record, records
from onceward.reports import step_detail
from onceward.runtime.calls import STEP_META
from onceward.store.store import Store, open_store

CONTRACTS = Path(__file__).with_name("demo.yaml")
# The titles of the two tickets, and what goes wrong with each.
REPLY_LOST_TITLE = "Printer on fire"
PROXY_KILLED_TITLE = "VPN is down"
_FAULTS = {
    REPLY_LOST_TITLE: "the reply is lost after the write",
    PROXY_KILLED_TITLE: "the proxy is killed in mid-write",
}
_AGENT_TIMEOUT_SECONDS = 0.5
_DEMO_TIMEOUT_SECONDS = 90
# The SDK does not say which process it started, so this script writes its process id to a file and then runs the CLI.
_START_PROXY = "import os, pathlib, onceward.cli; pathlib.Path('pid').write_text(str(os.getpid())); onceward.cli.main()"


@dataclass
class DemoRun:
    """One playing of the demo, with a folder, a helpdesk and a ledger of its own."""

    folder: Path
    guarded: bool
    answers: dict[str, Record] = field(default_factory=dict)
    """The step in the `_meta` of the answer to each retry, by the ticket's title."""

    @property
    def tickets(self) -> list[Record]:
        return records(self.folder / "helpdesk.jsonl", "ticket")

    @property
    def ledger(self) -> str:
        return str(self.folder / "ledger.db")

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        """Start a proxy in front of the helpdesk, and connect to it. With the guard off, every tool is a read."""
        policy = ["--config", str(CONTRACTS)] if self.guarded else ["--read", "*"]
        helpdesk = [sys.executable, "-m", "onceward.drill.helpdesk", "helpdesk.jsonl", "--lose-first-reply"]
        arguments = ["-c", _START_PROXY, "wrap", "helpdesk", "--store", self.ledger, *policy, "--", *helpdesk]
        # The user's own ledger and telemetry must see nothing of the demo.
        env = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "ONCEWARD_"))}
        proxy = StdioServerParameters(command=sys.executable, args=arguments, cwd=self.folder, env=env)
        with (self.folder / "log").open("a") as log:
            async with Client(stdio_client(proxy, errlog=log)) as client:
                yield client

    async def play(self) -> None:
        self.folder.mkdir()
        async with self.client() as client:
            call = await self._call_until_written(client, REPLY_LOST_TITLE)
            await asyncio.sleep(_AGENT_TIMEOUT_SECONDS)
            call.cancel()
            await self._retry(client, REPLY_LOST_TITLE)

            call = await self._call_until_written(client, PROXY_KILLED_TITLE)
            proxy_pid = int((self.folder / "pid").read_text())
            os.kill(proxy_pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            with contextlib.suppress(MCPError):
                await call
        async with self.client() as client:
            await self._retry(client, PROXY_KILLED_TITLE)

    async def _call_until_written(self, client: Client, title: str) -> asyncio.Task[object]:
        """Start a call, and return it once the helpdesk has the ticket. The helpdesk never answers a first call."""
        call = asyncio.create_task(client.call_tool("create_ticket", {"title": title}))
        while not call.done() and all(ticket["title"] != title for ticket in self.tickets):
            await asyncio.sleep(0.02)
        return call

    async def _retry(self, client: Client, title: str) -> None:
        result = await client.call_tool("create_ticket", {"title": title})
        self.answers[title] = (result.meta or {}).get(STEP_META, {})


async def run(*, then_console: bool = False) -> bool:
    """Play the demo, and return whether the guarded helpdesk holds each ticket exactly once."""
    out = Console(highlight=False)
    out.print("An agent opens two tickets, and tries again when it hears nothing.")
    out.print("Its client, the proxy and the helpdesk are real processes.", style="dim")
    with tempfile.TemporaryDirectory(prefix="onceward-demo-", ignore_cleanup_errors=True) as directory:
        unguarded = DemoRun(Path(directory, "off"), guarded=False)
        guarded = DemoRun(Path(directory, "on"), guarded=True)
        with out.status("Losing replies and killing proxies"):
            await _play(unguarded, guarded)
        _show_tickets(out, unguarded)
        _show_tickets(out, guarded)
        each_once = sorted(ticket["title"] for ticket in guarded.tickets) == sorted(_FAULTS)
        if not each_once:
            out.print("\nThe guard failed: the helpdesk does not hold each ticket once.", style="bold red")
            return False
        async with open_store(guarded.ledger) as store:
            await _show_timeline(out, store, guarded.answers[PROXY_KILLED_TITLE]["id"])
            if then_console:
                await _serve_console(out, store, guarded)
            else:
                out.print("\nGuard a server of your own:  [bold]onceward wrap NAME -- COMMAND[/]")
                out.print("See approvals and doubts:    [bold]onceward demo --console[/]")
    return True


async def _play(*runs: DemoRun) -> None:
    try:
        async with asyncio.timeout(_DEMO_TIMEOUT_SECONDS), asyncio.TaskGroup() as group:
            for demo in runs:
                group.create_task(demo.play())
    except (ExceptionGroup, TimeoutError) as error:
        logs = "".join(path.read_text(errors="replace") for demo in runs for path in demo.folder.glob("log"))
        raise InputError(f"the demo's processes did not run to the end\n{logs[-2000:] or repr(error)}") from None


def _print_rows(out: Console, rows: list[tuple[str | Text, ...]]) -> None:
    grid = Table.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(cell) for cell in row))
    out.print(Padding(grid, (0, 0, 0, 2), expand=False))


def _show_tickets(out: Console, demo: DemoRun) -> None:
    tickets = demo.tickets
    duplicates = len(tickets) - len({ticket["title"] for ticket in tickets})
    verdict = (f"{duplicates} of them duplicates", "bold red") if duplicates else ("no duplicate", "bold green")
    heading = "Guard on" if demo.guarded else "Guard off"
    out.print(Text.assemble("\n", (heading, "bold"), f": the helpdesk holds {len(tickets)} tickets, ", verdict))
    rows: list[tuple[str | Text, ...]] = []
    titles_shown = set()
    for ticket in tickets:
        title = ticket["title"]
        if title in titles_shown:
            rows.append(tuple(Text(cell, "red") for cell in (ticket["id"], title, "the retry opens it again")))
            continue
        titles_shown.add(title)
        rows.append((ticket["id"], title, Text(_FAULTS[title], "dim")))
        if code := demo.answers[title].get("code"):
            rows.append(("", "", Text(f"the retry is answered `{code}`, and not sent", "green")))
    _print_rows(out, rows)


async def _show_timeline(out: Console, store: Store, step_id: str) -> None:
    detail = await store.read(step_detail.read, step_id)
    if detail is None:
        return
    out.print(f'\n[bold]Timeline[/] of step {step_id}, "{PROXY_KILLED_TITLE}"')
    began = detail.step.created
    _print_rows(out, [(Text(f"{event.at - began:4.1f} s", "dim"), event.text) for event in detail.events])


async def _serve_console(out: Console, store: Store, demo: DemoRun) -> None:
    """Open the console on the demo's ledger. A proxy stays up, so that what is decided there really happens."""
    from onceward.server.console import local

    async with demo.client() as client:
        with out.status("Leaving an approval and a doubt for you"):
            await client.call_tool("create_ticket", {"title": "The site is down", "severity": "sev1"})
            await client.call_tool("email_customer", {"to": "ada@example.com", "title": "Your printer is safe"})
        out.print("\nA sev1 ticket awaits your approval, and a mail may or may not have been sent.")
        out.print("Ctrl-C ends the demo and removes its files.", style="dim")
        await local.serve(store, on_link=lambda link: out.print(f"Open {link}", markup=False, soft_wrap=True))
