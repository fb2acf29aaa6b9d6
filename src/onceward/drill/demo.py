"""`onceward demo`: the SDK's client, `onceward wrap` and the helpdesk, each a process, with two things going wrong."""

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
LOST, KILLED = "Printer on fire", "VPN is down"
_MISHAPS = {LOST: "the reply is lost after the write", KILLED: "the proxy is killed in mid-write"}
# Seconds: how long the agent waits for the lost reply, and how long the demo waits for anything.
_AGENTS_TIMEOUT = 0.5
_GIVE_UP = 90
# The SDK does not say which process it started, so the proxy notes its own id before it becomes `onceward`.
_NOTING_ITS_ID = (
    "import os, pathlib, onceward.cli; pathlib.Path('pid').write_text(str(os.getpid())); onceward.cli.main()"
)


@dataclass
class Run:
    folder: Path
    guarded: bool
    answers: dict[str, Record] = field(default_factory=dict)
    """What `_meta` said of each ticket's retry."""

    @property
    def tickets(self) -> list[Record]:
        return records(self.folder / "helpdesk.jsonl", "ticket")

    @property
    def ledger(self) -> str:
        return str(self.folder / "ledger.db")

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        policy = ["--config", str(CONTRACTS)] if self.guarded else ["--read", "*"]
        helpdesk = [sys.executable, "-m", "onceward.drill.helpdesk", "helpdesk.jsonl", "--lose-first-reply"]
        words = ["-c", _NOTING_ITS_ID, "wrap", "helpdesk", "--store", self.ledger, *policy, "--", *helpdesk]
        env = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "ONCEWARD_"))}
        proxy = StdioServerParameters(command=sys.executable, args=words, cwd=self.folder, env=env)
        with (self.folder / "log").open("a") as log:
            async with Client(stdio_client(proxy, errlog=log)) as client:
                yield client

    async def play(self) -> None:
        self.folder.mkdir()
        async with self.client() as client:
            call = await self._until_written(client, LOST)
            await asyncio.sleep(_AGENTS_TIMEOUT)
            call.cancel()
            await self._retry(client, LOST)

            call = await self._until_written(client, KILLED)
            os.kill(int((self.folder / "pid").read_text()), getattr(signal, "SIGKILL", signal.SIGTERM))
            with contextlib.suppress(MCPError):
                await call
        async with self.client() as client:
            await self._retry(client, KILLED)

    async def _until_written(self, client: Client, title: str) -> asyncio.Task[object]:
        call = asyncio.create_task(client.call_tool("create_ticket", {"title": title}))
        while not call.done() and all(ticket["title"] != title for ticket in self.tickets):
            await asyncio.sleep(0.02)
        return call

    async def _retry(self, client: Client, title: str) -> None:
        result = await client.call_tool("create_ticket", {"title": title})
        self.answers[title] = (result.meta or {}).get(STEP_META, {})


async def run(*, then_console: bool = False) -> bool:
    """Returns whether the guarded helpdesk holds each ticket once."""
    out = Console(highlight=False)
    out.print("An agent opens two tickets, and tries again when it hears nothing.")
    out.print("Its client, the proxy and the helpdesk are real processes.", style="dim")
    with tempfile.TemporaryDirectory(prefix="onceward-demo-", ignore_cleanup_errors=True) as directory:
        unguarded, guarded = Run(Path(directory, "off"), False), Run(Path(directory, "on"), True)
        with out.status("Losing replies and killing proxies"):
            await _play(unguarded, guarded)
        _show(out, unguarded)
        _show(out, guarded)
        held = sorted(ticket["title"] for ticket in guarded.tickets) == sorted(_MISHAPS)
        if not held:
            out.print("\nThe guard failed: the helpdesk does not hold each ticket once.", style="bold red")
            return False
        async with open_store(guarded.ledger) as store:
            await _show_timeline(out, store, guarded.answers[KILLED]["id"])
            if then_console:
                await _console(out, store, guarded)
            else:
                out.print("\nGuard a server of your own:  [bold]onceward wrap NAME -- COMMAND[/]")
                out.print("See approvals and doubts:    [bold]onceward demo --console[/]")
    return True


async def _play(*runs: Run) -> None:
    try:
        async with asyncio.timeout(_GIVE_UP), asyncio.TaskGroup() as group:
            for each in runs:
                group.create_task(each.play())
    except (ExceptionGroup, TimeoutError) as error:
        logs = "".join(path.read_text(errors="replace") for each in runs for path in each.folder.glob("log"))
        raise InputError(f"the demo's processes did not run to the end\n{logs[-2000:] or repr(error)}") from None


def _grid(out: Console, rows: list[tuple[str | Text, ...]]) -> None:
    grid = Table.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(cell) for cell in row))
    out.print(Padding(grid, (0, 0, 0, 2), expand=False))


def _show(out: Console, it: Run) -> None:
    tickets, seen = it.tickets, set()
    extra = len(tickets) - len({ticket["title"] for ticket in tickets})
    verdict = (f"{extra} of them duplicates", "bold red") if extra else ("no duplicate", "bold green")
    title = "Guard on" if it.guarded else "Guard off"
    out.print(Text.assemble("\n", (title, "bold"), f": the helpdesk holds {len(tickets)} tickets, ", verdict))
    rows: list[tuple[str | Text, ...]] = []
    for ticket in tickets:
        name = ticket["title"]
        if name in seen:
            rows.append(tuple(Text(cell, "red") for cell in (ticket["id"], name, "the retry opens it again")))
        else:
            rows.append((ticket["id"], name, Text(_MISHAPS[name], "dim")))
            if code := it.answers[name].get("code"):
                rows.append(("", "", Text(f"the retry is answered `{code}`, and not sent", "green")))
        seen.add(name)
    _grid(out, rows)


async def _show_timeline(out: Console, store: Store, step_id: str) -> None:
    if packet := await store.read(step_detail.read, step_id):
        out.print(f'\n[bold]Timeline[/] of step {step_id}, "{KILLED}"')
        _grid(out, [(Text(f"{it.at - packet.step.created:4.1f} s", "dim"), it.text) for it in packet.events])


async def _console(out: Console, store: Store, it: Run) -> None:
    """A proxy stays up, so that what is decided in the console really happens."""
    from onceward.server.console import local

    async with it.client() as client:
        with out.status("Leaving an approval and a doubt for you"):
            await client.call_tool("create_ticket", {"title": "The site is down", "severity": "sev1"})
            await client.call_tool("email_customer", {"to": "ada@example.com", "title": "Your printer is safe"})
        out.print("\nA sev1 ticket awaits your approval, and a mail may or may not have been sent.")
        out.print("Ctrl-C ends the demo and removes its files.", style="dim")
        await local.serve(store, on_link=lambda link: out.print(f"Open {link}", markup=False, soft_wrap=True))
