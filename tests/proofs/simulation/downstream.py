"""A downstream that keeps its own effects, deduplicates only `charge`, and misbehaves at random."""

import asyncio
import json

from onceward.capabilities.interfaces import PROGRESS
from onceward.capabilities.target import Target
from onceward.policy.config.servers import ServerConfig
from onceward.policy.replies import Answered, NeverSent, Rejected, Silent

from .contracts import PARTS, SETTLE, TOOLS
from .record import Send

CALL_META = "simulation/call"
SOON, LATE, PAST_TIMEOUT = (0.001, 0.2), (0.5, SETTLE / 2), (13, 60)


def _text(words, **more):
    return Answered({"content": [{"type": "text", "text": words}], **more})


def _error(words):
    return _text(words, isError=True)


MILD, REFUSED = _error("could not read it back"), _error("that is not allowed today")
# When it applies the write, what it replies (True for its result, None for nothing), and when.
WELL = (SOON, True, None)
MISDEEDS = [
    (None, None, None),
    (SOON, None, None),
    (LATE, None, None),
    (LATE, True, None),
    (SOON, True, PAST_TIMEOUT),
    (None, _error("429 slow down"), PAST_TIMEOUT),
    (None, _error("502 Bad Gateway"), PAST_TIMEOUT),
    (SOON, MILD, PAST_TIMEOUT),
    *((applies, Silent("desk closed the connection"), SOON) for applies in (None, SOON, LATE)),
    *((applies, _error("502 Bad Gateway"), SOON) for applies in (None, SOON, LATE)),
    (SOON, MILD, None),
    (None, REFUSED, SOON),
    (None, _error("429 slow down, retry after 2"), SOON),
    (None, Rejected("desk answered 429", 429, 1.0), SOON),
    (None, Rejected("desk answered 403", 403), SOON),
    (None, Answered(error={"code": -32601, "message": "Method not found"}), SOON),
]


class Desk:
    def __init__(self, episode):
        self._episode = episode
        self._rows = {}
        self._count = 0

    def receive(self, params, peer):
        """Returns the reply to come."""
        episode, random = self._episode, self._episode.random
        send = Send(params["_meta"][CALL_META], params["name"], params["arguments"], episode.now)
        episode.record.sends.append(send)
        misbehaves = episode.happens("misdeed")
        applies, reply, replies = random.choice(MISDEEDS) if misbehaves else WELL
        parts = PARTS if send.tool == "batch" else 1
        if parts > 1 and misbehaves and applies and random.random() < 0.5:
            parts -= 1
            reply = _error("207 one item was refused") if reply is True else reply
        send.mild = reply in (MILD, REFUSED)
        delay = random.uniform(*applies) if applies else 0
        if applies:
            episode.loop.later(delay, self._apply, send, parts)
        answer = episode.loop.create_future()
        if reply:
            reply = _text(json.dumps({"title": send.arguments["title"]})) if reply is True else reply
            wait = random.uniform(*replies) if replies else delay + 0.001
            episode.loop.later(wait, lambda: answer.done() or answer.set_result(reply))
            if wait > SETTLE and random.random() < 0.3:
                episode.loop.call_later(SETTLE, peer.notify, PROGRESS, {"progress": 1})
        return answer

    def _apply(self, send, parts):
        episode, arguments = self._episode, send.arguments
        if send.tool == "charge" and arguments["reference"] in self._rows:
            return
        send.parts, send.applied = parts, episode.now
        visible = episode.now + (episode.random.uniform(0, SETTLE / 2) if episode.happens("lag") else 0)
        for _ in range(parts):
            self._count += 1
            for name in filter(None, (arguments["title"], arguments.get("reference"))):
                self._rows.setdefault(name, []).append((visible, arguments | {"id": self._count}))

    async def find(self, arguments):
        episode, (name,) = self._episode, arguments.values()
        rows = [row for visible, row in self._rows.get(name, ()) if visible <= episode.now]
        if episode.happens("bad_lookup"):
            await asyncio.sleep(episode.random.uniform(0, 2 * SETTLE))
            return episode.random.choice([_error("503"), Silent("desk is gone"), _text(json.dumps({"rows": rows}))])
        await asyncio.sleep(0.01)
        return _text(json.dumps({"rows": rows}))


class Connection:
    """One process's `Downstream`."""

    name = "desk"
    target = Target("desk", "desk", "desk")
    launch = None
    config = ServerConfig(command="desk")
    info = {"serverInfo": {"name": "desk"}}
    tools = [
        *({"name": name, "inputSchema": {"type": "object"}} for name in TOOLS),
        {"name": "find", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    ]

    def __init__(self, episode, process):
        self._episode, self._process = episode, process
        self.listeners = []

    @property
    def problem(self):
        return "desk is down" if self._episode.now < self._episode.down_until else None

    async def ready(self, timeout):
        if self.problem:
            await asyncio.sleep(min(timeout, self._episode.down_until - self._episode.now + 0.001))
        return not self.problem

    async def request(self, method, params, *, tenant, peer=None, may_send=None):
        episode = self._episode
        if self.problem:
            return NeverSent(self.problem)
        if params["name"] == "find":
            return await episode.desk.find(params["arguments"])
        await asyncio.sleep(episode.random.uniform(0, 40) if episode.happens("slow_connection") else 0.0005)
        if not may_send():
            return NeverSent("desk was not reached in time")
        answer = episode.desk.receive(params, peer)
        self._process.tempt_fate()
        return await answer
