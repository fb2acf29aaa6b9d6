"""One connection of the fleet: what it writes to, the link that reaches it, and its life.

The configured servers, started side by side: one connection to each, or one for each tenant with credentials.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from onceward.capabilities.client_profile import ClientProfile
from onceward.capabilities.presets import TARGET_ENV
from onceward.capabilities.supervisor import Supervisor
from onceward.capabilities.transports.interface import Transport, TransportError
from onceward.capabilities.transports.stdio import StdioTransport, environment
from onceward.common.values import InputError, Json, fingerprint
from onceward.common.waits import happens
from onceward.policy.config.servers import ServerConfig
from onceward.policy.replies import Reply

# Seconds without a request after which a replaced server is stopped. A call may hold it and not have sent yet.
_QUIET_FOR = 2


def target(config: ServerConfig) -> str:
    """Arguments and the rest of a URL often hold a credential, so they are kept only as a hash."""
    if config.url:
        url = urlsplit(config.url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]} #{fingerprint(url.path, url.query)[:16]}"
    if not config.command:
        return "in-process"
    given = environment(config)
    chosen = {name: given[name] for name in (*TARGET_ENV, *config.target_env) if name in given}
    return f"{config.command} in {Path(config.cwd or '.').resolve()} #{fingerprint(config.args, chosen)[:16]}"


def _links(name: str, config: ServerConfig, tenant: str | None, in_process: Any, sole: bool) -> Callable[[], Transport]:
    if in_process is not None:
        from onceward.capabilities.transports.inprocess import InProcessTransport

        return lambda: InProcessTransport(in_process)
    if config.command:
        return lambda: StdioTransport(config)
    if url := config.url:
        from onceward.capabilities.transports.http.oauth import Tokens
        from onceward.capabilities.transports.http.transport import HttpTransport

        # Unasked, a browser opens only where one person is at the other end of stdio.
        logs_in = config.oauth or (sole and not config.has_credential)
        tokens = Tokens(url, config.oauth, fingerprint(tenant, config.account)) if logs_in else None
        return lambda: HttpTransport(url, config.headers, tokens)
    raise InputError(f"The server {name} needs a `command` or a `url`.")


class ManagedServer(Supervisor):
    """With `tenants` in its configuration it never runs: it is what the tenants that are not among them get."""

    def __init__(
        self, name: str, config: ServerConfig, tenant: str | None, in_process: Any, audience: ClientProfile
    ) -> None:
        links = _links(name, config, tenant, in_process, audience.sole)
        place = target(config) if tenant is None else f"{target(config)} as {tenant}"
        super().__init__(name, config, place, links, audience)
        self._requests = self._ended = 0
        self._retired = asyncio.Event()
        if config.tenants is not None:
            self.failure = TransportError("has no credentials for your tenant", lasting=True)
            self.problem = f"{name} {self.failure}"
            self.greeted.set()
            self.listed.set()
        # A second connection to a URL is the same server. A second process would not be.
        elif config.url and config.era == "auto" and not audience.sole:
            self.pair(Supervisor(name, config.model_copy(update={"era": "stateless"}), place, links, audience))

    def start(self, alive: set["ManagedServer"]) -> None:
        """It is in `alive` until it has ended."""
        alive.add(self)
        self._tasks = [asyncio.create_task(self.run())]
        if self.twin:
            self._tasks.append(asyncio.create_task(self._run_twin(self.twin)))
        self._life = asyncio.create_task(self._until_retired())
        self._life.add_done_callback(lambda _: alive.discard(self))

    async def _until_retired(self) -> None:
        await self._retired.wait()
        seen = None
        while not self._tasks[0].done() and (self._requests > self._ended or seen != self._requests):
            seen = self._requests
            await asyncio.wait(self._tasks[:1], timeout=_QUIET_FOR)
        self._cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.failure = TransportError("was stopped", lasting=True)

    def _cancel(self) -> None:
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()

    def retire(self) -> None:
        """End once the requests in flight have, however long that takes."""
        self._retired.set()

    def stop(self) -> asyncio.Task[None]:
        self.retire()
        self._cancel()
        return self._life

    async def request(self, method: str, params: Json, **options: Any) -> Reply:
        self._requests += 1
        try:
            return await super().request(method, params, **options)
        finally:
            self._ended += 1

    async def _run_twin(self, twin: Supervisor) -> None:
        while not await self.ready(3600):
            await asyncio.sleep(0)
        if not self.stateless:
            await twin.run(optional=True)
        self.twin = None
        twin.listed.set()


# Seconds. Clients give up on their first request after a minute, and some after five seconds.
_WAIT_FOR_FIRST = 50
_WAIT_FOR_REST = 4
_WAIT_FOR_REFRESH = 1


class ServerSet:
    """Entering it starts every server, and leaving it ends them, with those of its successors."""

    def __init__(
        self,
        configs: Mapping[str, ServerConfig],
        in_process: Mapping[str, Any],
        audience: ClientProfile,
        earlier: "ServerSet | None" = None,
    ) -> None:
        self._in_process, self._audience = in_process, audience
        self._alive: set[ManagedServer] = earlier._alive if earlier else set()
        self._stages: dict[str, asyncio.Task[None]] = earlier._stages if earlier else {}
        self._members: dict[tuple[str, str | None], ManagedServer] = {}
        for name, config in {**dict.fromkeys(in_process, ServerConfig()), **configs}.items():
            for tenant in (None, *(config.tenants or {})):
                own = config if tenant is None else config.for_tenant(tenant)
                kept = earlier._members.get((name, tenant)) if earlier else None
                if kept is None or kept.config != own:
                    kept = ManagedServer(name, own, tenant, in_process.get(name), audience)
                self._members[name, tenant] = kept
        self._common = {name: member for (name, tenant), member in self._members.items() if tenant is None}
        self.tenants: dict[str, dict[str, ManagedServer]] = {}
        for (name, tenant), member in self._members.items():
            if tenant is not None:
                self.tenants.setdefault(tenant, dict(self._common))[name] = member
        self.servers = list(self._common.values())
        """One for each name, as a tenant without credentials of its own has them."""
        self.running = [member for member in self._members.values() if member.config.tenants is None]

    def of(self, tenant: str) -> dict[str, ManagedServer]:
        return self.tenants.get(tenant, self._common)

    def _start(self) -> list[ManagedServer]:
        fresh = [member for member in self.running if member not in self._alive]
        for member in fresh:
            member.start(self._alive)
        return fresh

    async def __aenter__(self) -> Self:
        self._start()
        await asyncio.sleep(0)  # The processes now start while the caller does its own slow work.
        return self

    async def __aexit__(self, *_: object) -> None:
        for stage in self._stages.values():
            stage.cancel()
        await asyncio.gather(*[member.stop() for member in self._alive], return_exceptions=True)

    @contextlib.asynccontextmanager
    async def succession(self, configs: Mapping[str, ServerConfig]) -> AsyncIterator["ServerSet"]:
        """Yield the fleet of another configuration, which keeps each server whose settings are the same.

        Then the servers that it lacks are retired or, after an error, those that it added.
        """
        successor = ServerSet(configs, self._in_process, self._audience, self)
        fresh = successor._start()
        retiring = fresh
        try:
            await asyncio.gather(*[happens(member.listed, _WAIT_FOR_FIRST) for member in fresh])
            working = {member.name for member in self.running if not member.problem}
            for member in fresh:
                hopeless = member.failure and member.failure.lasting
                if member.problem and (hopeless or member.name in working):
                    raise InputError(member.problem)
            yield successor
            retiring = [member for member in self.running if member not in successor.running]
        finally:
            for member in retiring:
                member.retire()

    async def greeted(self) -> None:
        """Wait until the servers have said what they offer, but not for long once one of them has."""
        await self._reached("greeted", [server.greeted for server in self.running])

    async def listed(self) -> None:
        await self.greeted()
        await self._reached("listed", [server.listed for server in self.running if server.greeted.is_set()])
        await self._reached("paired", [server.twin.listed for server in self.running if server.twin and server.info])

    async def _reached(self, stage: str, events: list[asyncio.Event]) -> None:
        """Each stage is waited for once, so that a hung server delays only the first request."""
        if stage not in self._stages:
            self._stages[stage] = asyncio.create_task(self._wait(events))
        await asyncio.shield(self._stages[stage])

    async def _wait(self, events: list[asyncio.Event]) -> None:
        pending = {asyncio.create_task(happens(event, _WAIT_FOR_FIRST)) for event in events}
        try:
            while pending and not any(server.listed.is_set() and server.info for server in self.running):
                _, pending = await asyncio.wait(pending, timeout=0.1)
            if pending:
                await asyncio.wait(pending, timeout=_WAIT_FOR_REST)
        finally:
            for wait in pending:
                wait.cancel()

    async def refresh(self, tenant: str) -> None:
        await asyncio.gather(*[server.refresh(_WAIT_FOR_REFRESH) for server in self.of(tenant).values()])
