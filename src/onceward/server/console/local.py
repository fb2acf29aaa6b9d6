"""The console in a process of its own, on loopback, for whoever can open the ledger."""

import asyncio
import signal
import socket
from collections.abc import Callable

import uvicorn

from onceward.server.console.app import Console
from onceward.server.console.logins import Ways
from onceward.store.ledger import Store


async def serve(store: Store, host: str = "127.0.0.1", port: int = 0, *, on_link: Callable[[str], None]) -> None:
    """Serve until cancelled or signalled. `on_link` gets each one-time link that logs in."""
    listener = socket.create_server((host, port))
    name = f"[{host}]" if ":" in host else host
    console = Console(store, f"http://{name}:{listener.getsockname()[1]}", Ways(on_link=on_link))
    server = uvicorn.Server(uvicorn.Config(console, lifespan="off", log_config=None, access_log=False))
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
