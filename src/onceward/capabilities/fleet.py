"""The configured servers, each with the link that reaches it, started side by side."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from onceward.capabilities.audience import Audience
from onceward.capabilities.link import Link
from onceward.capabilities.process import environment
from onceward.capabilities.stdio import StdioLink
from onceward.capabilities.supervisor import Supervisor, happens
from onceward.policy.servers import ServerConfig
from onceward.policy.values import InputError, fingerprint

# Seconds. Clients give up on their first request after a minute, and some after five seconds.
_WAIT_FOR_FIRST = 50
_WAIT_FOR_REST = 4
_WAIT_FOR_REFRESH = 1


def target(config: ServerConfig) -> str:
    """Arguments and the rest of a URL often hold a credential, so they are kept only as a hash."""
    if config.url:
        url = urlsplit(config.url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]} #{fingerprint(url.path, url.query)[:16]}"
    if not config.command:
        return "in-process"
    chosen = {name: environment(config).get(name) for name in config.target_env}
    return f"{config.command} in {Path(config.cwd or '.').resolve()} #{fingerprint(config.args, chosen)[:16]}"


def _links(name: str, config: ServerConfig, in_process: Any, audience: Audience) -> Callable[[], Link]:
    if in_process is not None:
        from onceward.capabilities.inprocess import InProcessLink

        return lambda: InProcessLink(in_process)
    if config.command:
        return lambda: StdioLink(config)
    if url := config.url:
        from onceward.capabilities.http.link import HttpLink
        from onceward.capabilities.http.oauth import Tokens

        # Unasked, a browser opens only where one person is at the other end of stdio.
        logs_in = config.oauth or (audience.sole and not config.has_credential)
        tokens = Tokens(url, config.oauth, "local") if logs_in else None
        return lambda: HttpLink(url, config.headers, tokens)
    raise InputError(f"The server {name} needs a `command` or a `url`.")


class Fleet:
    """Entering it starts every server, and leaving it ends them."""

    def __init__(self, configs: Mapping[str, ServerConfig], in_process: Mapping[str, Any], audience: Audience) -> None:
        self.servers: list[Supervisor] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._stages: dict[str, asyncio.Task[None]] = {}
        for name, config in {**dict.fromkeys(in_process, ServerConfig()), **configs}.items():
            links = _links(name, config, in_process.get(name), audience)
            self.servers.append(server := Supervisor(name, config, target(config), links, audience))
            # A second connection to a URL is the same server. A second process would not be.
            if config.url and config.era == "auto" and not audience.sole:
                stateless = config.model_copy(update={"era": "stateless"})
                server.pair(Supervisor(name, stateless, server.target, links, audience))

    async def __aenter__(self) -> Self:
        for server in self.servers:
            self._tasks.append(asyncio.create_task(server.run()))
            if server.twin:
                self._tasks.append(asyncio.create_task(_run_twin(server, server.twin)))
        await asyncio.sleep(0)  # The processes now start while the caller does its own slow work.
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in (*self._tasks, *self._stages.values()):
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def greeted(self) -> None:
        """Wait until the servers have said what they offer, but not for long once one of them has."""
        await self._reached("greeted", [server.greeted for server in self.servers])

    async def listed(self) -> None:
        await self.greeted()
        await self._reached("listed", [server.listed for server in self.servers if server.greeted.is_set()])
        await self._reached("paired", [server.twin.listed for server in self.servers if server.twin and server.info])

    async def _reached(self, stage: str, events: list[asyncio.Event]) -> None:
        """Each stage is waited for once, so that a hung server delays only the first request."""
        if stage not in self._stages:
            self._stages[stage] = asyncio.create_task(self._wait(events))
        await asyncio.shield(self._stages[stage])

    async def _wait(self, events: list[asyncio.Event]) -> None:
        pending = {asyncio.create_task(happens(event, _WAIT_FOR_FIRST)) for event in events}
        try:
            while pending and not any(server.listed.is_set() and server.info for server in self.servers):
                _, pending = await asyncio.wait(pending, timeout=0.1)
            if pending:
                await asyncio.wait(pending, timeout=_WAIT_FOR_REST)
        finally:
            for wait in pending:
                wait.cancel()

    async def refresh(self) -> None:
        await asyncio.gather(*[server.refresh(_WAIT_FOR_REFRESH) for server in self.servers])


async def _run_twin(server: Supervisor, twin: Supervisor) -> None:
    while not await server.ready(_WAIT_FOR_FIRST):
        await asyncio.sleep(0)
    if not server.stateless:
        await twin.run(optional=True)
    server.twin = None
    twin.listed.set()
