"""Continues a request to a stateless server that asks for input.

Such a server ends the request with an `input_required` result, and the client repeats the request with the answers.
Each repeat is one round.
"""

import asyncio
from collections.abc import Awaitable, Callable

from onceward.capabilities.interfaces import CannotAsk, Peer
from onceward.common.values import Json
from onceward.policy.replies import Answered, Reply, Silent
from onceward.protocol import versions
from onceward.protocol.jsonrpc import INTERNAL_ERROR, member, without

_MAX_ROUNDS = 100
# Seconds before the next round when a server asks nothing, and only wants to be called again.
_POLL_DELAY = 0.25


async def complete(
    server_name: str, reply: Reply, params: Json, peer: Peer | None, send: Callable[[Json], Awaitable[Reply]]
) -> Reply:
    """Take a request from its first reply to its last. A stateless peer gets `input_required` and does this itself."""
    for _ in range(_MAX_ROUNDS):
        if not isinstance(reply, Answered) or reply.result is None:
            return reply
        if reply.result.get("resultType") != "input_required" or (peer and peer.stateless):
            return Answered(_without_era_fields(reply.result))
        try:
            continuation = await _continuation(reply.result, peer)
            reply = await send(without(params, "inputResponses", "requestState") | continuation)
        except CannotAsk as problem:
            return _internal_error(f"{server_name} asked for input: {problem}")
        # The tool has begun, so no failure of a later round may be taken as proof that it never ran.
        if not isinstance(reply, Answered):
            return Silent(reply.reason)
        if reply.error:
            return _internal_error(f"{server_name} failed after it was given input: {reply.text}")
    return _internal_error(f"{server_name} asked for input {_MAX_ROUNDS} times")


def _internal_error(message: str) -> Answered:
    return Answered(error={"code": INTERNAL_ERROR, "message": message})


async def _continuation(result: Json, peer: Peer | None) -> Json:
    """The parameters to add for the next round: the server's own state, and the peer's answers."""
    state = {"requestState": result["requestState"]} if result.get("requestState") is not None else {}
    questions = member(result, "inputRequests")
    if not questions:
        await asyncio.sleep(_POLL_DELAY)
        if peer:
            await peer.ask({})  # This asks nothing, but it raises if the peer has given up.
        return state
    if peer is None:
        raise CannotAsk("no caller is waiting")
    return {**state, "inputResponses": await peer.ask(questions)}


def _without_era_fields(result: Json) -> Json:
    """Remove what only the stateless era has, since a stored result may be replayed to a client of either era."""
    plain = without(result, "_meta")
    if plain.get("resultType") == "complete":
        del plain["resultType"]
    meta = without(member(result, "_meta"), versions.SERVER_INFO)
    return {**plain, "_meta": meta} if meta else plain
