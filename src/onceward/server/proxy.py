"""`Proxy`, the Python API. It puts together the servers, the ledger, the engine and a transport for clients."""

import asyncio
import contextlib
import functools
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import anyio

from onceward.capabilities.client_profile import ClientProfile
from onceward.capabilities.interfaces import Downstream
from onceward.capabilities.server_set import ServerSet
from onceward.common.system import default_store, os_user
from onceward.common.values import InputError
from onceward.policy.callers import Caller
from onceward.policy.config.root import Config
from onceward.server import tuning
from onceward.server.private_streams import private_streams
from onceward.store import suspension

if TYPE_CHECKING:
    from mcp.client import Transport
    from mcp.server import MCPServer, Server

    from onceward.capabilities.catalog import Catalog
    from onceward.runtime.engine import Engine
    from onceward.server.auth.credentials import Credentials
    from onceward.server.mcp.dispatcher import Dispatcher
    from onceward.store.store import Store

log = logging.getLogger(__name__)

# A reload cannot change these, because they decide which steps are this proxy's or name code that is already imported.
_KEYS_THAT_NEED_A_RESTART = ("store", "namespace", "tenant", "principal", "hooks", "hook_timeout")


class Proxy:
    """Call `run` to serve on stdio or HTTP. Or enter it with `async with`, and then use `connect` or `serve_http`."""

    # These exist once the proxy has been entered.
    store: "Store"
    catalog: "Catalog"
    engine: "Engine"
    credentials: "Credentials"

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
        """Build a proxy, without starting anything.

        `store` is the ledger's path or URL, and overrides the one in `config`.
        `home` names this proxy across restarts. In the default ledger, it also keeps its steps apart from others'.
        `servers` are SDK servers that run in this process, in addition to the servers in `config`.
        `wrap` is given each server, and returns what the proxy should call in its place.
        """
        self.config = config or Config()
        self.caller = Caller(self.config.tenant, self.config.principal or os_user())
        """The caller of every request that comes without a credential."""
        chosen_store = os.fspath(store) if store else self.config.store
        self._store_location = chosen_store or default_store()
        self._home = home
        self._uses_default_store = not chosen_store
        self._hooks = hooks
        self._in_process_servers = servers or {}
        self._wrap = wrap
        self._is_main_program = False
        self._client_profile = ClientProfile()
        self._dispatcher: Dispatcher | None = None
        self._stop_serving = asyncio.Event()
        self._shut_down = asyncio.Event()
        """Set when the `async with` block ends. The servers and the ledger stay open until then."""
        self._reload_lock = asyncio.Lock()
        self._reload_tasks: set[asyncio.Task[None]] = set()
        if not self.config.servers and not self._in_process_servers:
            raise InputError("there is no server to stand in front of; add one under `servers`")

    async def __aenter__(self) -> Self:
        # The parts are opened and closed in a task of their own, so that cancelling the caller cannot cut the
        # shutdown short.
        opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._lifespan_task = asyncio.create_task(self._lifespan(opened))
        self._lifespan_task.add_done_callback(lambda _: self.stop())
        try:
            await asyncio.wait([opened, self._lifespan_task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not opened.done():
                await self.__aexit__()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._shut_down.set()
        with anyio.CancelScope(shield=True):
            await asyncio.shield(self._lifespan_task)

    async def _lifespan(self, opened: asyncio.Future[None]) -> None:
        """Open the servers, the ledger and the engine, and keep them open until the shutdown."""
        async with ServerSet(self.config.servers, self._in_process_servers, self._client_profile) as servers:
            await self._run_engine(servers, opened)
        if self._readiness.fatal_error:
            raise self._readiness.fatal_error

    async def _run_engine(self, servers: ServerSet, opened: asyncio.Future[None]) -> None:
        # Most of the product is imported only here, so that the servers' processes load in the meantime.
        from onceward.runtime.engine import Engine
        from onceward.server.auth.credentials import Credentials
        from onceward.server.readiness import Readiness
        from onceward.store.store import merge_earlier_defaults, open_store

        if self._uses_default_store:
            await merge_earlier_defaults()
        async with open_store(self._store_location, open_later=True) as self.store:
            self.catalog = self._build_catalog(self.config, servers)
            self.credentials = Credentials(self.config.auth, self.store, self.config.tenant, servers.user_tokens)
            self._readiness = Readiness(servers, self.catalog, single_client=self._client_profile.sole)
            self.engine = Engine(
                self.config, self.store, self.catalog, self._hooks, home=self._home, on_desktop=self._is_main_program
            )
            async with self.engine:
                startup_check = asyncio.create_task(self._readiness.check_startup(self.stop))
                opened.set_result(None)
                await self._shut_down.wait()
                startup_check.cancel()
                for task in self._reload_tasks:
                    task.cancel()
                if self._dispatcher:
                    self._dispatcher.close()
                # Let the calls that were just cancelled record that their callers have left, before the engine stops.
                await asyncio.sleep(0.01)

    def _build_catalog(self, config: Config, servers: ServerSet) -> "Catalog":
        from onceward.capabilities.catalog import Catalog

        # A server that several tenants share must be wrapped only once.
        wrap = functools.cache(self._wrap)
        servers_by_tenant = {}
        for tenant in servers.tenants:
            servers_by_tenant[tenant] = [wrap(server) for server in servers.of(tenant).values()]
        home = self._home if self._uses_default_store else None
        return Catalog(config, [wrap(server) for server in servers.servers], home=home, tenants=servers_by_tenant)

    async def reload(self, config: Config) -> None:
        """Switch to another configuration, or raise `InputError` and change nothing.

        Calls that are in flight finish under the configuration that they began with.
        """
        async with self._reload_lock:
            await self.ready()
            self._check_reloadable(config)
            async with self._readiness.servers.succession(config.servers) as servers:
                catalog = self._build_catalog(config, servers)
                try:
                    catalog.check()
                except InputError:
                    catalog.close()
                    raise
                self.catalog.close()
                self.config = config
                self.catalog = catalog
                self.engine.reconfigure(config, catalog)
                self.credentials.reconfigure(config.auth, config.tenant)
                self._readiness.reconfigure(servers, catalog)
                if self._dispatcher:
                    self._dispatcher.config_reloaded()

    def _check_reloadable(self, config: Config) -> None:
        for key in _KEYS_THAT_NEED_A_RESTART:
            if getattr(self.config, key) != getattr(config, key):
                raise InputError(f"a change of `{key}` needs a restart")
        # Otherwise a file that is read while half written could turn authentication off.
        if self.config.auth and not config.auth:
            raise InputError("taking `auth` away needs a restart")
        if not config.servers and not self._in_process_servers:
            raise InputError("it has no `servers`")

    async def ready(self) -> None:
        """Wait until every server has listed its tools, has failed, or has taken too long to start."""
        await self._readiness.wait()

    @property
    def is_ready(self) -> bool:
        """Whether `ready` would return at once."""
        return self._readiness.settled.is_set() and not self._readiness.fatal_error

    def dispatcher(self) -> "Dispatcher":
        """Return the dispatcher that all transports share, and create it on the first call."""
        if self._dispatcher is None:
            from onceward.server.mcp.dispatcher import Dispatcher

            self._dispatcher = Dispatcher(self.engine, self._readiness, self._client_profile)
        return self._dispatcher

    def connect(self, caller: Caller | None = None) -> "Transport":
        """Return a transport for an SDK client in this process: `async with Client(proxy.connect()) as client`."""
        from onceward.server.inprocess import transport

        return transport(self.dispatcher(), caller or self.caller)

    async def serve_http(self, host: str, port: int, on_listening: Callable[[str], None] = lambda url: None) -> None:
        """Serve until `stop` is called. Port 0 picks a free port. `on_listening` gets the URL of the MCP endpoint."""
        from onceward.server.http import app

        await app.serve(self, self.dispatcher(), host, port, self._stop_serving, on_listening)

    def stop(self) -> None:
        self._stop_serving.set()

    def run(self, http: tuple[str, int] | None = None, reread: Callable[[], Config] | None = None) -> None:
        """Serve as the main program until the client leaves or a signal arrives.

        It serves on stdio, unless `http` gives a host and a port. On HTTP, SIGHUP reloads the configuration that
        `reread` returns.
        """
        if http:
            self._run(lambda: self.serve_http(*http, lambda url: log.info("serving MCP at %s", url)), reread)
            return
        self._client_profile = ClientProfile(sole=True)
        with private_streams() as streams:
            self._run(lambda: self._serve_stdio(streams))

    async def _serve_stdio(self, streams: tuple[int, int]) -> None:
        from onceward.server import stdio

        await stdio.serve(self.dispatcher(), self.caller, streams, self._stop_serving)

    def _run(self, serve: Callable[[], Coroutine[Any, Any, None]], reread: Callable[[], Config] | None = None) -> None:
        self._is_main_program = True
        started = asyncio.Event()

        def on_signal(received: signal.Signals) -> None:
            if reread is None or received.name != "SIGHUP":
                self.stop()
            elif not self._stop_serving.is_set():
                task = asyncio.create_task(self._reload_and_log(reread, started))
                self._reload_tasks.add(task)
                task.add_done_callback(self._reload_tasks.discard)

        async def main() -> None:
            with _handling_signals(on_signal), suspension.only_between_transactions():
                async with self:
                    tuning.import_protocol_models()
                    self.dispatcher()
                    # All that has been imported lives until the process ends, so collections need not examine it.
                    gc.freeze()
                    started.set()
                    if not self._stop_serving.is_set():
                        await serve()

        tuning.tune_memory()
        if sys.platform == "win32":
            asyncio.run(main())
        else:
            import uvloop

            uvloop.run(main())

    async def _reload_and_log(self, reread: Callable[[], Config], started: asyncio.Event) -> None:
        await started.wait()
        try:
            await self.reload(reread())
        except InputError as error:
            log.error("the configuration was not reloaded, and the old one stays: %s", error)
        else:
            log.info("reloaded the configuration")


@contextlib.contextmanager
def _handling_signals(on_signal: Callable[[signal.Signals], None]) -> Iterator[None]:
    """Call `on_signal` on the event loop for SIGINT, SIGTERM and, on systems that have them, SIGHUP and SIGBREAK."""
    loop = asyncio.get_running_loop()

    def handle(number: int, frame: object) -> None:
        loop.call_soon_threadsafe(on_signal, signal.Signals(number))

    handled = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
    with contextlib.ExitStack() as restore:
        for number in handled:
            previous_handler = signal.signal(number, handle)
            restore.callback(signal.signal, number, previous_handler)
        yield
