"""One connection of the fleet: what it writes to, the link that reaches it, and its life."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from onceward.capabilities.audience import Audience
from onceward.capabilities.link import Link, LinkError
from onceward.capabilities.presets import TARGET_ENV
from onceward.capabilities.process import environment
from onceward.capabilities.stdio import StdioLink
from onceward.capabilities.supervisor import Supervisor
from onceward.policy.replies import Reply
from onceward.policy.servers import ServerConfig
from onceward.policy.values import InputError, Json, fingerprint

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


def _links(name: str, config: ServerConfig, tenant: str | None, in_process: Any, sole: bool) -> Callable[[], Link]:
    if in_process is not None:
        from onceward.capabilities.inprocess import InProcessLink

        return lambda: InProcessLink(in_process)
    if config.command:
        return lambda: StdioLink(config)
    if url := config.url:
        from onceward.capabilities.http.link import HttpLink
        from onceward.capabilities.http.oauth import Tokens

        # Unasked, a browser opens only where one person is at the other end of stdio.
        logs_in = config.oauth or (sole and not config.has_credential)
        tokens = Tokens(url, config.oauth, fingerprint(tenant, config.account)) if logs_in else None
        return lambda: HttpLink(url, config.headers, tokens)
    raise InputError(f"The server {name} needs a `command` or a `url`.")


class Member(Supervisor):
    """With `tenants` in its configuration it never runs: it is what the tenants that are not among them get."""

    def __init__(
        self, name: str, config: ServerConfig, tenant: str | None, in_process: Any, audience: Audience
    ) -> None:
        links = _links(name, config, tenant, in_process, audience.sole)
        place = target(config) if tenant is None else f"{target(config)} as {tenant}"
        super().__init__(name, config, place, links, audience)
        self._requests = self._ended = 0
        self._retired = asyncio.Event()
        if config.tenants is not None:
            self.failure = LinkError("has no credentials for your tenant", lasting=True)
            self.problem = f"{name} {self.failure}"
            self.greeted.set()
            self.listed.set()
        # A second connection to a URL is the same server. A second process would not be.
        elif config.url and config.era == "auto" and not audience.sole:
            self.pair(Supervisor(name, config.model_copy(update={"era": "stateless"}), place, links, audience))

    def start(self, alive: set["Member"]) -> None:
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
        self.failure = LinkError("was stopped", lasting=True)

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
