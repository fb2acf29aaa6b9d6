"""A stateless server asks for input by ending a request, which is then made again with the answers."""

import asyncio
from collections.abc import Awaitable, Callable

from onceward.capabilities.interfaces import CannotAsk, Peer
from onceward.common.values import Json
from onceward.policy.replies import Answered, Reply, Silent
from onceward.protocol import versions
from onceward.protocol.jsonrpc import INTERNAL_ERROR, member, without

_MAX_ROUNDS = 100


async def complete(
    name: str, reply: Reply, params: Json, peer: Peer | None, send: Callable[[Json], Awaitable[Reply]]
) -> Reply:
    """Carry a request on from its first reply, unless the peer takes `input_required` itself."""
    for _ in range(_MAX_ROUNDS):
        if not isinstance(reply, Answered) or (result := reply.result) is None:
            return reply
        if result.get("resultType") != "input_required" or (peer and peer.stateless):
            return Answered(_of_no_era(result))
        try:
            reply = await send(without(params, "inputResponses", "requestState") | await _answers(result, peer))
        except CannotAsk as problem:
            return _failed(f"{name} asked for input: {problem}")
        # The tool has begun, so nothing that befalls a later round may pass for proof that it never ran.
        if not isinstance(reply, Answered):
            return Silent(reply.reason)
        if reply.error:
            return _failed(f"{name} failed after it was given input: {reply.text}")
    return _failed(f"{name} asked for input {_MAX_ROUNDS} times")


def _failed(message: str) -> Answered:
    return Answered(error={"code": INTERNAL_ERROR, "message": message})


async def _answers(result: Json, peer: Peer | None) -> Json:
    """What to add to a request so that it continues."""
    state = {"requestState": result["requestState"]} if result.get("requestState") is not None else {}
    if not (requests := member(result, "inputRequests")):
        await asyncio.sleep(0.25)  # It only wants to be called again.
        if peer:
            await peer.ask({})  # One that has given up refuses.
        return state
    if peer is None:
        raise CannotAsk("no caller is waiting")
    return {**state, "inputResponses": await peer.ask(requests)}


def _of_no_era(result: Json) -> Json:
    """A result may be replayed to a client of either era, so it is kept without the marks of one."""
    meta = without(member(result, "_meta"), versions.SERVER_INFO)
    plain = without(result, "_meta", *(["resultType"] if result.get("resultType") == "complete" else []))
    return {**plain, "_meta": meta} if meta else plain
