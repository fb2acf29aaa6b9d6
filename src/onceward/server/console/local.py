"""The console in a process of its own, on loopback, for whoever can open the ledger."""

import asyncio
import signal
from collections.abc import Callable

from onceward.server.console.app import Console
from onceward.server.console.logins import LoginMethods
from onceward.server.http import listening
from onceward.store.store import Store

GRACE = 2


async def serve(store: Store, host: str = "127.0.0.1", port: int = 0, *, on_link: Callable[[str], None]) -> None:
    """Serve until cancelled or signalled. `on_link` gets each one-time link that logs in."""
    listener = listening.listen(host, port)
    console = Console(store, listening.origin(host, listener), LoginMethods(on_link=on_link))
    server = listening.server_for(console, GRACE)
    earlier = {it: signal.signal(it, server.handle_exit) for it in (signal.SIGINT, signal.SIGTERM)}
    serving = asyncio.create_task(server.serve([listener]))
    try:
        console.offer_link()
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving
        for number, handler in earlier.items():
            signal.signal(number, handler)
