"""Keeps one downstream server running, greeted and listed, and makes requests of it."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence

from onceward.capabilities import eras
from onceward.capabilities.audience import Audience
from onceward.capabilities.connection import Connection
from onceward.capabilities.downstream import TOOLS_CHANGED, CannotAsk, Downstream, Peer
from onceward.capabilities.link import Link, LinkError
from onceward.capabilities.messages import INTERNAL_ERROR, member, without
from onceward.capabilities.negotiation import WrongEra, greet, list_tools
from onceward.capabilities.watch import ACKNOWLEDGED, Watch
from onceward.policy.replies import Answered, NeverSent, Reply, Silent
from onceward.policy.servers import ServerConfig
from onceward.policy.values import Json

logger = logging.getLogger(__name__)

# All in seconds. A first start may have a package to download, or a person logging in.
_START_WITHIN = 300
_LIST_WITHIN = 60
_BACKOFF = (0.1, 0.2, 0.5, 1, 2, 5, 10, 30)
_STABLE_AFTER = 10
_WAIT_FOR_RESTART = 10
_WAIT_FOR_CLIENT = 10
# A server that is sent `server/discover` first and then answers nothing may have choked on it.
_DISCOVER_WITHIN = 15
_FRESH_FOR = 2
_BROKEN_AFTER = 3
_MAX_ROUNDS = 100


async def happens(event: asyncio.Event, timeout: float) -> bool:
    if not event.is_set():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(event.wait(), timeout)
    return event.is_set()


class Supervisor:
    """A `Downstream` for as long as `run` runs."""

    def __init__(
        self, name: str, config: ServerConfig, target: str, new_link: Callable[[], Link], audience: Audience
    ) -> None:
        self.name = name
        self.config = config
        self.target = target
        self.listeners: list[Callable[[Downstream, str, Json], None]] = []
        self.info: Json = {}
        self.tools: Sequence[Json] = []
        self.problem: str | None = f"{name} is starting"
        self.stateless = False
        self.failure: LinkError | None = None
        """Why it looks broken, once it has failed to start too often for bad luck."""
        self.greeted = asyncio.Event()
        self.listed = asyncio.Event()
        """Like `greeted`, set for good when that first happens or the server looks broken."""
        self.twin: Supervisor | None = None
        """The same server in the stateless era, for callers of that era. A tool may work in only one of the two."""
        self._new_link = new_link
        self._audience = audience
        self._connection: Connection | None = None
        self._schemas: dict[str, Json] = {}
        self._watch = Watch()
        self._up = asyncio.Event()
        self._current = asyncio.Event()
        self._stale = asyncio.Event()
        self._relisted = asyncio.Event()
        self._listed_at = 0.0
        self._errands: set[asyncio.Task[Reply]] = set()
        audience.listeners.append(self._from_client)

    async def run(self, *, optional: bool = False) -> None:
        """Run until cancelled, or, if `optional`, until the server turns out not to speak the configured era."""
        setbacks = failed_starts = 0
        while True:
            link, began = self._new_link(), time.monotonic()
            known, last_problem = self.listed.is_set(), self.problem
            connection = Connection(self.name, link, self._audience, self._from_server, self._schemas.get)
            try:
                try:
                    await link.open(connection)
                    await self._start(connection, failed_starts)
                    known, failed_starts = True, 0
                    self._down(await self._keep_listed(connection))
                except LinkError as error:
                    if optional and (isinstance(error, WrongEra) or failed_starts + 1 >= _BROKEN_AFTER):
                        return
                    self._down(str(error))
                    failed_starts += 1
                    if error.lasting or failed_starts >= _BROKEN_AFTER:
                        self.failure = error
                        self.greeted.set()
                        self.listed.set()
                setbacks = 0 if time.monotonic() - began > _STABLE_AFTER and not failed_starts else setbacks
            finally:
                self._up.clear()
                self._watch.stop()
                await _despite_cancellation(asyncio.create_task(link.close()))
                connection.closed("was stopped")
            pause = _BACKOFF[min(setbacks, len(_BACKOFF) - 1)]
            setbacks += 1
            # Whoever waits for a first start reports how it went, and the same failure is no news.
            if known and not optional and (self.problem != last_problem or not failed_starts):
                logger.warning("%s; starting it again", self.problem)
            await asyncio.sleep(pause)

    def _down(self, reason: str) -> None:
        self.problem = f"{self.name} {reason}"
        self._up.clear()
        self._current.clear()

    async def _start(self, connection: Connection, failed_starts: int) -> None:
        await happens(self._audience.known, _WAIT_FOR_CLIENT)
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
            async with asyncio.timeout(limit := _LIST_WITHIN):
                await self._watch.resume(connection, member(self.info, "capabilities"))
                await self._list(connection)
        except TimeoutError:
            raise LinkError(f"did not answer within {limit} s") from None
        self.problem = self.failure = None
        self._up.set()
        for kind in {"prompts", "resources"} & member(self.info, "capabilities").keys():
            self._tell(f"notifications/{kind}/list_changed", {})
        self.listed.set()

    async def _list(self, connection: Connection) -> None:
        announced = self._up.is_set() and not self._current.is_set()
        self._stale.clear()
        try:
            tools = await list_tools(connection)
        except LinkError:
            if "tools" in member(self.info, "capabilities") or connection.over.done():
                raise
            tools = []
        changed, self.tools, self._listed_at = tools != self.tools, tools, time.monotonic()
        self._schemas.clear()
        self._schemas.update({tool["name"]: member(tool, "inputSchema") for tool in tools})
        if changed or announced:
            self._tell(TOOLS_CHANGED, {})
        if not self._stale.is_set():
            self._current.set()
        self._relisted.set()

    async def _keep_listed(self, connection: Connection) -> str:
        """Return why the connection ended."""
        connection.over.add_done_callback(lambda _: self._stale.set())
        while await self._stale.wait() and not connection.over.done():
            try:
                await self._list(connection)
            except LinkError as error:
                # Restarting would cost the writes in flight, so the last listing stands.
                if not connection.over.done():
                    logger.warning("%s %s", self.name, error)
                self._current.set()
                self._relisted.set()
            if connection.over.done():
                break
        return connection.over.result()

    async def refresh(self, timeout: float) -> None:
        """List again unless that was done just now, since not every server announces its changes."""
        if self._up.is_set() and time.monotonic() - self._listed_at > _FRESH_FOR:
            self._listed_at = time.monotonic()
            self._relisted.clear()
            self._stale.set()
            await happens(self._relisted, timeout)

    def _from_server(self, method: str, params: Json) -> None:
        if method == TOOLS_CHANGED:
            self._current.clear()
            self._stale.set()
        elif method == ACKNOWLEDGED:
            self._watch.acknowledged.set()
        else:
            meta = without(member(params, "_meta"), eras.SUBSCRIPTION)
            self._tell(method, without(params, "_meta") | ({"_meta": meta} if meta else {}))

    def pair(self, twin: "Supervisor") -> None:
        self.twin = twin
        twin.listeners.append(
            lambda _, method, params: self._from_server(method, params) if twin.listed.is_set() else None
        )

    def _tell(self, method: str, params: Json) -> None:
        for listener in self.listeners:
            listener(self, method, params)

    def _from_client(self, method: str, params: Json) -> None:
        if (connection := self._connection) is None or connection.stateless:
            return
        if method != "logging/setLevel":
            connection.notify(method, params)
        elif "logging" in member(self.info, "capabilities"):
            self._errands.add(errand := asyncio.create_task(connection.request(method, params)))
            errand.add_done_callback(self._errands.discard)

    async def ready(self, timeout: float) -> bool:
        return await happens(self._current, timeout) and self._up.is_set()

    async def request(
        self,
        method: str,
        params: Json,
        *,
        tenant: str,
        peer: Peer | None = None,
        may_send: Callable[[], bool] | None = None,
    ) -> Reply:
        if self.twin and self.twin.problem is None and eras.enveloped(params) and not method.endswith("subscribe"):
            return await self.twin.request(method, params, tenant=tenant, peer=peer, may_send=may_send)
        reply = await self._send(method, params, peer, may_send)
        for _ in range(_MAX_ROUNDS):
            if not self.stateless or not isinstance(reply, Answered) or (result := reply.result) is None:
                return reply
            if result.get("resultType") != "input_required" or (peer and peer.stateless):
                return Answered(_of_no_era(result))
            try:
                params = without(params, "inputResponses", "requestState") | await _answers(result, peer)
            except CannotAsk as problem:
                return Answered(error={"code": INTERNAL_ERROR, "message": f"{self.name} asked for input: {problem}"})
            reply = await self._send(method, params, peer, None)
            if not isinstance(reply, Answered):
                # The first round did arrive, whatever became of this one.
                return Silent(reply.reason)
        return Answered(error={"code": INTERNAL_ERROR, "message": f"{self.name} asked for input {_MAX_ROUNDS} times"})

    async def _send(self, method: str, params: Json, peer: Peer | None, may_send: Callable[[], bool] | None) -> Reply:
        if self._connection and self._connection.over.done() and self._up.is_set():
            self._down(self._connection.over.result())
        if not self._up.is_set() and not self.failure:
            await happens(self._up, _WAIT_FOR_RESTART)
        if self._connection is None or not self._up.is_set():
            return NeverSent(self.problem or f"{self.name} was stopped")
        if method in ("resources/subscribe", "resources/unsubscribe"):
            return await self._watch.change(self._connection, method, params)
        return await self._connection.request(method, params, peer, may_send)


async def _answers(result: Json, peer: Peer | None) -> Json:
    """What to add to a request so that it continues."""
    state = {"requestState": result["requestState"]} if result.get("requestState") is not None else {}
    if not (requests := member(result, "inputRequests")):
        await asyncio.sleep(0.25)  # It only wants to be called again.
        return state
    if peer is None:
        raise CannotAsk("no caller is waiting")
    return {**state, "inputResponses": await peer.ask(requests)}


def _of_no_era(result: Json) -> Json:
    """A result may be replayed to a client of either era, so it is kept without the marks of one."""
    meta = without(member(result, "_meta"), eras.SERVER_INFO)
    plain = without(result, "_meta", *(["resultType"] if result.get("resultType") == "complete" else []))
    return {**plain, "_meta": meta} if meta else plain


async def _despite_cancellation(task: asyncio.Task[None]) -> None:
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise
