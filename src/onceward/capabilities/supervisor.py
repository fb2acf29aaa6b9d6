"""Keeps one downstream server running, greeted and listed, and makes requests of it."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from onceward.capabilities import input_rounds
from onceward.capabilities.client_profile import ClientProfile
from onceward.capabilities.connection import INTERRUPTED, Connection
from onceward.capabilities.handshake import WrongEra, greet
from onceward.capabilities.interfaces import TOOLS_CHANGED, Downstream, Peer
from onceward.capabilities.tool_list import ACKNOWLEDGED, LIST_WITHIN, SUBSCRIBING, Listing, Watch
from onceward.capabilities.transports.interface import Transport, TransportError
from onceward.common.values import Json
from onceward.common.waits import happens
from onceward.policy.config.servers import ServerConfig
from onceward.policy.replies import Answered, NeverSent, Reply
from onceward.protocol import versions
from onceward.protocol.jsonrpc import member, without

log = logging.getLogger(__name__)

# All in seconds. A first start may have a package to download, or a person logging in.
_START_WITHIN = 300
_BACKOFF = (0.1, 0.2, 0.5, 1, 2, 5, 10, 30)
_STABLE_AFTER = 10
_WAIT_FOR_RESTART = 10
_WAIT_FOR_CLIENT = 10
# A server that is sent `server/discover` first and then answers nothing may have choked on it.
_DISCOVER_WITHIN = 15
_BROKEN_AFTER = 3


class Supervisor:
    """A `Downstream` for as long as `run` runs."""

    def __init__(
        self, name: str, config: ServerConfig, target: str, new_link: Callable[[], Transport], audience: ClientProfile
    ) -> None:
        self.name = name
        self.config = config
        self.target = target
        self.listeners: list[Callable[[Downstream, str, Json], None]] = []
        self.info: Json = {}
        self.problem: str | None = f"{name} is starting"
        self.stateless = False
        self.failure: TransportError | None = None
        """Why it looks broken, once it has failed to start too often for bad luck."""
        self.greeted = asyncio.Event()
        self.listed = asyncio.Event()
        """Like `greeted`, set for good when that first happens or the server looks broken."""
        self.twin: Supervisor | None = None
        """The same server in the stateless era, for callers of that era. A tool may work in only one of the two."""
        self._new_link = new_link
        self._audience = audience
        self._connection: Connection | None = None
        self._listing = Listing(lambda: self._tell(TOOLS_CHANGED, {}))
        self._watch = Watch(self._interrupted)
        self._up = asyncio.Event()
        self._elder: Supervisor | None = None
        self._errands: set[asyncio.Task[Reply]] = set()
        audience.listeners.append(self._from_client)

    @property
    def tools(self) -> Sequence[Json]:
        return self._listing.tools

    async def run(self, *, optional: bool = False) -> None:
        """Run until cancelled, or, if `optional`, until the server turns out not to speak the configured era."""
        setbacks = failed_starts = 0
        while True:
            began, known, last_problem = time.monotonic(), self.listed.is_set(), self.problem
            error = await self._live(failed_starts)
            failed_starts = failed_starts + 1 if error else 0
            if error and optional and not self.info and (isinstance(error, WrongEra) or failed_starts >= _BROKEN_AFTER):
                return
            if error and (error.lasting or failed_starts >= _BROKEN_AFTER):
                self.failure = error
                self.greeted.set()
                self.listed.set()
            # Whoever waits for a first start reports how it went, and the same failure is no news.
            if not optional and (not error or (known and self.problem != last_problem)):
                log.warning("%s; starting it again", self.problem)
            if not error and time.monotonic() - began > _STABLE_AFTER:
                setbacks = 0
            await asyncio.sleep(_BACKOFF[min(setbacks, len(_BACKOFF) - 1)])
            setbacks += 1

    async def _live(self, failed_starts: int) -> TransportError | None:
        """One link's life. Return why it did not start, if it did not."""
        link, reason = self._new_link(), "was stopped"
        connection = Connection(self.name, link, self._audience, self._from_server, self._listing.input_schema)
        try:
            await link.open(connection)
            await self._start(connection, failed_starts)
            await self._listing.follow(connection, declared=self._offers("tools"))
            reason = connection.over.result()
        except TransportError as error:
            reason = str(error)
            return error
        except Exception:
            log.exception("%s could not be supervised", self.name)
            return TransportError(reason := "could not be supervised; the log says why")
        finally:
            self._down(reason)
            self._watch.stop()
            await _despite_cancellation(asyncio.create_task(link.close()))
            connection.closed(reason)
        return None

    def _offers(self, kind: str) -> bool:
        return kind in member(self.info, "capabilities")

    def _down(self, reason: str) -> None:
        self.problem = f"{self.name} {reason}"
        if self._up.is_set():
            self._interrupted()
        self._up.clear()
        self._listing.current.clear()

    async def _await_client(self, connection: Connection) -> None:
        """A server is told who its client is. One that has died meanwhile is reported without waiting for that."""
        known = asyncio.create_task(self._audience.known.wait())
        either: list[asyncio.Future[Any]] = [known, connection.over]
        try:
            await asyncio.wait(either, timeout=_WAIT_FOR_CLIENT, return_when=asyncio.FIRST_COMPLETED)
        finally:
            known.cancel()

    async def _start(self, connection: Connection, failed_starts: int) -> None:
        if not self._audience.known.is_set():
            await self._await_client(connection)
        # The client's own era comes first, so the server meets nothing that it would not meet without us.
        discover = self.stateless if self.info else self._audience.stateless and not failed_starts % 2
        order = (discover, not discover) if self.config.era == "auto" else (self.config.era == "stateless",)
        limit = _DISCOVER_WITHIN if order == (True, False) and not self.config.url else _START_WITHIN
        try:
            async with asyncio.timeout(limit):
                self.info = await greet(connection, self._audience, order)
            self.stateless, self._connection = connection.stateless, connection
            self.greeted.set()
            if self._audience.log_level:
                self._from_client("logging/setLevel", {"level": self._audience.log_level})
            async with asyncio.timeout(limit := LIST_WITHIN):
                await self._watch.resume(connection, member(self.info, "capabilities"))
        except TimeoutError:
            raise TransportError(f"did not answer within {limit} s") from None
        await self._listing.read(connection, declared=self._offers("tools"))
        self.problem = self.failure = None
        self._up.set()
        for kind in filter(self._offers, ("prompts", "resources")):
            self._tell(f"notifications/{kind}/list_changed", {})
        self.listed.set()

    async def refresh(self, timeout: float, *, old_only: bool = False) -> None:
        """List again, since not every server announces its changes."""
        # Only in the stateless era does a server say for how long its listing holds.
        good_for = (self.twin or self)._listing.good_for if old_only else None
        if self._up.is_set() and self._listing.request(timeout, good_for):
            await happens(self._listing.done, timeout)

    def _interrupted(self) -> None:
        """For a while the server could not tell us of a change, so the next call has it listed first."""
        (self._elder or self)._listing.expire()

    def pair(self, twin: "Supervisor") -> None:
        self.twin, twin._elder = twin, self

    def _from_server(self, method: str, params: Json) -> None:
        if method == INTERRUPTED:
            self._interrupted()
            return
        if method == ACKNOWLEDGED:
            if self._watch.acknowledge():
                # A stateless server at a URL may have been replaced, and this is the only sign of it.
                for kind in filter(self._offers, ("tools", "prompts", "resources")):
                    self._from_server(f"notifications/{kind}/list_changed", {})
            return
        if self._elder:
            self._elder._from_server(method, params)
        if method == TOOLS_CHANGED:
            self._listing.announce()
        else:
            meta = without(member(params, "_meta"), versions.SUBSCRIPTION)
            self._tell(method, without(params, "_meta") | ({"_meta": meta} if meta else {}))

    def _tell(self, method: str, params: Json) -> None:
        for listener in self.listeners:
            listener(self, method, params)

    def _from_client(self, method: str, params: Json) -> None:
        if (connection := self._connection) is None or connection.stateless:
            return
        if method != "logging/setLevel":
            connection.notify(method, params)
        elif self._offers("logging"):
            self._errands.add(errand := asyncio.create_task(connection.request(method, params)))
            errand.add_done_callback(self._errands.discard)

    async def ready(self, timeout: float) -> bool:
        return await happens(self._listing.current, timeout)

    async def request(
        self,
        method: str,
        params: Json,
        *,
        tenant: str,
        peer: Peer | None = None,
        may_send: Callable[[], bool] | None = None,
    ) -> Reply:
        twin = self.twin if self.twin and self.twin.problem is None else None
        if twin and method in SUBSCRIBING:
            # A server may send its updates in only one of the eras.
            first, second = [await each._send(method, params, peer, None) for each in (self, twin)]
            return first if isinstance(first, Answered) and first.error is None else second
        if twin and versions.enveloped(params):
            return await twin.request(method, params, tenant=tenant, peer=peer, may_send=may_send)
        reply = await self._send(method, params, peer, may_send)
        if not self.stateless:
            return reply
        return await input_rounds.complete(
            self.name, reply, params, peer, lambda again: self._send(method, again, peer, None)
        )

    async def _send(self, method: str, params: Json, peer: Peer | None, may_send: Callable[[], bool] | None) -> Reply:
        if self._connection and self._connection.over.done() and self._up.is_set():
            self._down(self._connection.over.result())
        if not self._up.is_set() and not self.failure:
            await happens(self._up, _WAIT_FOR_RESTART)
        if self._connection is None or not self._up.is_set():
            return NeverSent(self.problem or f"{self.name} was stopped")
        if method in SUBSCRIBING:
            return await self._watch.change(self._connection, method, params)
        return await self._connection.request(method, params, peer, may_send)


async def _despite_cancellation(task: asyncio.Task[None]) -> None:
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise
