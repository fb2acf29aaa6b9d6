"""Puts the servers, the ledger, the guards and a front together. This is the Python API."""

import asyncio
import contextlib
import functools
import gc
import importlib
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import anyio
from pydantic import BaseModel

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.client_profile import ClientProfile
from onceward.capabilities.interfaces import Downstream
from onceward.capabilities.server_set import ServerSet
from onceward.common.system import default_store, os_user
from onceward.common.values import InputError
from onceward.policy.callers import Caller
from onceward.policy.config.root import Config
from onceward.runtime.engine import Engine
from onceward.server import reloading, stdio
from onceward.server.hosting.credentials import Credentials
from onceward.server.readiness import Readiness
from onceward.store.store import Store, open_store

if TYPE_CHECKING:
    from mcp.client import Transport
    from mcp.server import MCPServer, Server

    from onceward.server.mcp.dispatcher import Dispatcher

log = logging.getLogger(__name__)

_COLLECT_AFTER = 50_000
_REUSED_UP_TO = 8 << 20


class Proxy:
    """`run` it on stdio or HTTP, or enter it with `async with` and use `connect`, `serve_http` or `guard`."""

    store: Store
    catalog: Catalog
    guard: Engine
    credentials: Credentials

    def __init__(
        self,
        config: Config | None = None,
        *,
        store: str | os.PathLike[str] | None = None,
        home: str | None = None,
        hooks: Sequence[Any] = (),
        servers: "Mapping[str, Server[Any] | MCPServer] | None" = None,
        wrap: Callable[[Downstream], Downstream] = lambda server: server,
    ) -> None:
        """`servers` run in this process, beside those of `config`. `wrap` may put something in front of each server.

        `home` keeps this proxy's steps apart from others' in the default store, and is unused with any other.
        """
        self.config = config or Config()
        location = os.fspath(store) if store else self.config.store
        self._location = location or default_store()
        self._home = None if location else home
        self._hooks = hooks
        self._in_process = servers or {}
        self._wrap = wrap
        self._audience = ClientProfile()
        self._front: Dispatcher | None = None
        self._stop = asyncio.Event()
        self._leave = asyncio.Event()
        self.caller = Caller(self.config.tenant, self.config.principal or os_user())
        """Whoever calls without a credential."""
        self._reloading = asyncio.Lock()
        self._reloads: set[asyncio.Task[None]] = set()
        if not self.config.servers and not self._in_process:
            raise InputError("there is no server to stand in front of; add one under `servers`")

    async def __aenter__(self) -> Self:
        # The parts live in a task of their own, so that no cancellation of the caller cuts their shutdown short.
        opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._life = asyncio.create_task(self._live(opened))
        self._life.add_done_callback(lambda _: self.stop())
        try:
            await asyncio.wait([opened, self._life], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not opened.done():
                await self.__aexit__()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._leave.set()
        with anyio.CancelScope(shield=True):
            await asyncio.shield(self._life)

    async def _live(self, opened: asyncio.Future[None]) -> None:
        fleet = ServerSet(self.config.servers, self._in_process, self._audience)
        async with fleet, open_store(self._location) as self.store:
            self.catalog = self._catalog(self.config, fleet)
            self.credentials = Credentials(self.config.auth, self.store, self.config.tenant)
            self._readiness = Readiness(fleet, self.catalog, sole=self._audience.sole)
            async with Engine(self.config, self.store, self.catalog, self._hooks) as self.engine:
                checking = asyncio.create_task(self._readiness.run(self.stop))
                opened.set_result(None)
                await self._leave.wait()
                checking.cancel()
                for reload in self._reloads:
                    reload.cancel()
                if self._front:
                    self._front.close()
                await asyncio.sleep(0.01)  # Calls that were cancelled say so before the guard drains.
        if self._readiness.fatal:
            raise self._readiness.fatal

    def _catalog(self, config: Config, fleet: ServerSet) -> Catalog:
        wrap = functools.cache(self._wrap)
        tenants = {tenant: [*map(wrap, fleet.of(tenant).values())] for tenant in fleet.tenants}
        return Catalog(config, [*map(wrap, fleet.servers)], home=self._home, tenants=tenants)

    async def reload(self, config: Config) -> None:
        """Serve another configuration, or raise `InputError` and change nothing. Calls in flight finish as begun."""
        async with self._reloading:
            await self.ready()
            reloading.check(self.config, config, has_servers=bool(config.servers or self._in_process))
            earlier = self._readiness.fleet
            async with earlier.succession(config.servers) as fleet:
                catalog = self._catalog(config, fleet)
                try:
                    catalog.check()
                except InputError:
                    catalog.close()
                    raise
                self.catalog.close()
                self.config, self.catalog = config, catalog
                self.engine.reconfigure(config, catalog)
                self.credentials.use(config.auth, config.tenant)
                self._readiness.use(fleet, catalog)
                if self._front:
                    self._front.reloaded()

    async def ready(self) -> None:
        """Wait until the servers have listed their tools, or as long as is worth waiting for one that has not."""
        await self._readiness.wait()

    @property
    def settled(self) -> bool:
        """Whether `ready` would return at once."""
        return self._readiness.settled.is_set() and not self._readiness.fatal

    @property
    def front(self) -> "Dispatcher":
        if self._front is None:
            # The SDK takes longer to import than most servers take to start, so they are started first.
            from onceward.server.mcp.dispatcher import Dispatcher

            self._front = Dispatcher(self.engine, self._readiness, self._audience)
        return self._front

    def connect(self, caller: Caller | None = None) -> "Transport":
        """For an SDK client in this process: `async with Client(proxy.connect()) as client`."""
        from onceward.server.inprocess import transport

        return transport(self.front, caller or self.caller)

    async def serve_http(self, host: str, port: int, on_listening: Callable[[str], None] = lambda url: None) -> None:
        """Serve until `stop`. Port 0 takes a free one; `on_listening` gets the URL of the MCP endpoint."""
        from onceward.server.http import app

        await app.serve(self, host, port, self._stop, on_listening)

    def stop(self) -> None:
        self._stop.set()

    def run(self, http: tuple[str, int] | None = None, reread: Callable[[], Config] | None = None) -> None:
        """Be the program: serve on stdio, or on HTTP at a host and port, until the client leaves or a signal comes.

        On HTTP, SIGHUP reloads what `reread` returns.
        """
        if http:
            self._run(lambda: self.serve_http(*http, lambda url: log.info("serving MCP at %s", url)), reread)
            return
        self._audience = ClientProfile(sole=True)
        with stdio.private_streams() as streams:
            self._run(lambda: stdio.serve(self.front, self.caller, streams, self._stop))

    def _run(self, serve: Callable[[], Coroutine[Any, Any, None]], reread: Callable[[], Config] | None = None) -> None:
        def signalled(number: int) -> None:
            if reread is None or signal.Signals(number).name != "SIGHUP":
                self.stop()
            elif not self._stop.is_set():
                self._reloads.add(task := asyncio.create_task(reloading.attempt(reread, self.reload, started)))
                task.add_done_callback(self._reloads.discard)

        started = asyncio.Event()

        async def main() -> None:
            loop = asyncio.get_running_loop()
            with contextlib.ExitStack() as stack:
                for name in {"SIGINT", "SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
                    earlier = signal.signal(
                        signal.Signals[name], lambda it, _: loop.call_soon_threadsafe(signalled, it)
                    )
                    stack.callback(signal.signal, signal.Signals[name], earlier)
                # The link to a URL needs the SDK at once. Commands start while it is being imported.
                if any(server.url for server in self.config.servers.values()):
                    _import_sdk()
                async with self:
                    _import_sdk()
                    _ = self.front
                    gc.freeze()
                    started.set()
                    if not self._stop.is_set():
                        await serve()

        # By default, collections take a tenth of the time: they come every few calls, and walk all that is imported.
        gc.set_threshold(_COLLECT_AFTER)
        # Once glibc has freed a block this large, it reuses smaller ones instead of mapping fresh pages for each.
        bytes(_REUSED_UP_TO)
        if sys.platform == "win32":
            asyncio.run(main())
        else:
            import uvloop

            uvloop.run(main())


def _import_sdk() -> None:
    """It defines 500 models, of which a proxy uses a dozen. Building each at its first use saves 6 MB and 70 ms."""
    BaseModel.model_config["defer_build"] = True
    try:
        importlib.import_module("mcp")
    finally:
        del BaseModel.model_config["defer_build"]
