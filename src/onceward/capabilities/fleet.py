"""The configured servers, started side by side: one connection to each, or one for each tenant with credentials."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any, Self

from onceward.capabilities.audience import Audience
from onceward.capabilities.members import Member
from onceward.capabilities.waits import happens
from onceward.policy.servers import ServerConfig
from onceward.policy.values import InputError

# Seconds. Clients give up on their first request after a minute, and some after five seconds.
_WAIT_FOR_FIRST = 50
_WAIT_FOR_REST = 4
_WAIT_FOR_REFRESH = 1


class Fleet:
    """Entering it starts every server, and leaving it ends them, with those of its successors."""

    def __init__(
        self,
        configs: Mapping[str, ServerConfig],
        in_process: Mapping[str, Any],
        audience: Audience,
        earlier: "Fleet | None" = None,
    ) -> None:
        self._in_process, self._audience = in_process, audience
        self._alive: set[Member] = earlier._alive if earlier else set()
        self._stages: dict[str, asyncio.Task[None]] = earlier._stages if earlier else {}
        self._members: dict[tuple[str, str | None], Member] = {}
        for name, config in {**dict.fromkeys(in_process, ServerConfig()), **configs}.items():
            for tenant in (None, *(config.tenants or {})):
                own = config if tenant is None else config.for_tenant(tenant)
                kept = earlier._members.get((name, tenant)) if earlier else None
                if kept is None or kept.config != own:
                    kept = Member(name, own, tenant, in_process.get(name), audience)
                self._members[name, tenant] = kept
        self._common = {name: member for (name, tenant), member in self._members.items() if tenant is None}
        self.tenants: dict[str, dict[str, Member]] = {}
        for (name, tenant), member in self._members.items():
            if tenant is not None:
                self.tenants.setdefault(tenant, dict(self._common))[name] = member
        self.servers = list(self._common.values())
        """One for each name, as a tenant without credentials of its own has them."""
        self.running = [member for member in self._members.values() if member.config.tenants is None]

    def of(self, tenant: str) -> dict[str, Member]:
        return self.tenants.get(tenant, self._common)

    def _start(self) -> list[Member]:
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
    async def succession(self, configs: Mapping[str, ServerConfig]) -> AsyncIterator["Fleet"]:
        """Yield the fleet of another configuration, which keeps each server whose settings are the same.

        Then the servers that it lacks are retired or, after an error, those that it added.
        """
        successor = Fleet(configs, self._in_process, self._audience, self)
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
