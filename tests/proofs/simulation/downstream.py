"""A server that keeps count of its own effects, and a receiver of webhooks. Both fail at random."""

import asyncio
import json
from collections import defaultdict
from datetime import UTC, datetime

from onceward.capabilities.interfaces import PROGRESS
from onceward.capabilities.target import Target
from onceward.policy.config.servers import ServerConfig
from onceward.policy.replies import NeverSent, Silent
from onceward.runtime.background import webhooks
from onceward.store.tables import outbox

from . import server_faults, tools
from .loop import CURRENT_PROCESS
from .record import Post, Send
from .server_faults import error_result, text_result
from .tools import ALL_TOOLS, LOOKUP_TOOLS, SETTLE

CALL_META = "simulation/call"
"""Agents put a call's number in `_meta`, which the proxy passes on. This ties each effect to its intent."""

# The tools whose objects a lookup tool lists, apart from those that it finds by their reference.
_LISTED_BY = {"add_comment": "list_comments", "create_task": "list_tasks"}


class Server:
    """The system behind the MCP server. It deduplicates only the tool whose contract says so."""

    def __init__(self, episode):
        self._episode = episode
        self._found_by = defaultdict(list)
        """For each lookup tool and argument, the objects that it finds, each with the time from which it does."""
        self._last_id = 0
        self.down_until = 0.0

    def receive(self, send, peer):
        """Take a request, and return a future for its reply."""
        episode, random = self._episode, self._episode.random
        episode.record.sends.append(send)
        is_faulty = episode.happens("server_fault")
        handling = random.choice(server_faults.FAULTS) if is_faulty else server_faults.CORRECT
        send.unclear_error = handling.reply == "unclear"

        parts = ALL_TOOLS[send.tool].parts
        drops_a_part = parts > 1 and is_faulty and random.random() < 0.5
        ids = [self._new_id() for _ in range(parts - drops_a_part)]
        applies_in = random.uniform(*handling.applies) if handling.applies else 0
        if handling.applies:
            episode.loop.later(applies_in, self._apply, send, ids)

        future = episode.loop.create_future()
        if handling.reply is None:
            return future
        if handling.reply != "result":
            reply = server_faults.failure(random, handling.reply)
        elif drops_a_part:
            reply = error_result("207 one item was refused")
        else:
            reply = text_result(json.dumps({"id": ids[0]} | send.arguments))
        replies_in = random.uniform(*handling.replies) if handling.replies else applies_in + 0.001
        episode.loop.later(replies_in, lambda: future.done() or future.set_result(reply))
        if replies_in > SETTLE and random.random() < 0.3:
            episode.loop.call_later(SETTLE, peer.notify, PROGRESS, {"progress": 1})
        return future

    def _new_id(self):
        self._last_id += 1
        return self._last_id

    def _apply(self, send, ids):
        episode = self._episode
        lookup_tool = _LISTED_BY.get(send.tool, "find_by_reference")
        _, argument = LOOKUP_TOOLS[lookup_tool]
        listed = self._found_by[lookup_tool, send.arguments.get(argument)]
        deduplicates = "honoured" in ALL_TOOLS[send.tool].contract.get("send_key", {})
        if deduplicates and listed:
            return
        send.parts = len(ids)
        send.applied = episode.now
        lag = episode.random.uniform(0, SETTLE / 2) if episode.happens("lag") else 0
        created_at = datetime.fromtimestamp(episode.true_clock(), UTC).isoformat(timespec="seconds")
        for object_id in ids:
            listed.append((episode.now + lag, {"id": object_id, "created_at": created_at} | send.arguments))

    async def look_up(self, tool, arguments):
        episode = self._episode
        _, argument = LOOKUP_TOOLS[tool]
        items = [item for visible, item in self._found_by[tool, arguments[argument]] if visible <= episode.now]
        result = text_result(json.dumps({"items": items}))
        if episode.happens("bad_lookup"):
            await asyncio.sleep(episode.random.uniform(0, 2 * SETTLE))
            return episode.random.choice([error_result("503"), Silent("desk is gone"), result])
        await asyncio.sleep(0.01)
        return result


class Connection:
    """Implements the proxy's `Downstream`. It has no state of its own, so all processes share it."""

    name = "desk"
    target = Target("desk", "desk", "desk")
    launch = None
    config = ServerConfig(command="desk")
    info = {"serverInfo": {"name": "desk"}}

    def __init__(self, episode):
        self._episode = episode
        self._server = episode.server
        self.tools = tools.listing(episode.random, episode.tool_names)
        self.listeners = []

    @property
    def problem(self):
        return "desk is down" if self._episode.now < self._server.down_until else None

    async def ready(self, timeout):
        if self.problem:
            await asyncio.sleep(min(timeout, self._server.down_until - self._episode.now + 0.001))
        return not self.problem

    async def request(self, method, params, *, tenant, caller=None, peer=None, may_send=None):
        episode = self._episode
        if self.problem:
            return NeverSent(self.problem)
        if params["name"] in LOOKUP_TOOLS:
            return await self._server.look_up(params["name"], params["arguments"])
        await asyncio.sleep(episode.random.uniform(0, 40) if episode.happens("slow_connection") else 0.0005)
        if not may_send():
            return NeverSent("desk was not reached in time")
        # A write's peer is the proxy's `Attempt`, which knows its step. A read's peer is the agent's client.
        step = getattr(peer, "_step", None)
        call = params.get("_meta", {}).get(CALL_META)
        reply = self._server.receive(
            Send(step and step.id, call, params["name"], params["arguments"], episode.now), peer
        )
        CURRENT_PROCESS.get().maybe_die_or_stall()
        return await reply


class Receiver:
    """Stands in for the HTTP request that delivers a webhook."""

    def __init__(self, episode):
        self._episode = episode

    async def post(self, webhook, message, payload, now):
        episode = self._episode
        failure, received, seconds = None, True, 0.05
        if episode.happens("bad_receiver"):
            failure, received, seconds = episode.random.choice(
                [
                    (webhooks.Failure("HTTP 500"), False, 0.05),
                    (webhooks.Failure("HTTP 429", retry_after=20), False, 0.05),
                    (webhooks.Failure("HTTP 410", permanent=True), False, 0.05),
                    (webhooks.Failure("TimeoutError"), False, webhooks.TIMEOUT_SECONDS),
                    (webhooks.Failure("TimeoutError"), True, webhooks.TIMEOUT_SECONDS),
                ]
            )
        episode.record.posts.append(
            Post(message.id, message.step, outbox.body_of(message)["type"], received, failure is None)
        )
        CURRENT_PROCESS.get().maybe_die_or_stall()
        await asyncio.sleep(seconds)
        return failure
