"""A drill of servers that have no preset and no contract, with an agent that does nothing but retry.

Faults are injected between the proxy and the real server. A write's effects are the calls with its words that the
server was given and carried out.
"""

import asyncio
import itertools
import json
import random
import uuid
from collections import Counter
from dataclasses import dataclass, field

from onceward.policy.config.root import Config
from onceward.policy.replies import Answered, Silent
from onceward.runtime.calls import Call, NoPeer
from onceward.server.mcp.tools import ToolRouter
from onceward.server.proxy import Proxy
from support.wire import Answer

# The default of two minutes would only make the drill slow. Nothing else is configured.
SETTLE = 4
LATE_BY = 2
LOOKALIKE_AGE = 8
CALLS_BEFORE_GIVING_UP = 3
GATEWAY = Answered({"content": [{"type": "text", "text": "504 Gateway Timeout"}], "isError": True})
WORDS = ["amber", "brook", "cedar", "delta", "ember", "fjord", "grove", "harbor", "iris", "jade", "kelp", "lotus"]
# Each tool's writes in order, as a fault and whether someone else has made the same thing before.
# The first meets an empty ledger, so that no earlier write can prove the lookup.
TRIALS = [
    ("request_lost", False),
    ("reply_lost", False),
    ("none", False),
    ("reply_lost", False),
    ("request_lost", False),
    ("error_after_write", False),
    ("late_commit", False),
    ("request_lost", False),
    ("reply_lost", True),
    ("request_lost", True),
]


@dataclass
class Write:
    """`arguments` makes a call from some words. `prepare` does what the call needs done first."""

    tool: str
    arguments: object
    prepare: object = None
    has_unique_names: bool = False
    """The server refuses a second object of the same name, so there can be no older look-alike."""


@dataclass
class Trial:
    fault: str
    has_lookalike: bool
    words: str
    sends: int = 0
    effects: int = 0
    codes: list = field(default_factory=list)


class Drill:
    def __init__(self, server, folder, settle):
        config = {"servers": {"real": server | {"preset": "none"}}, "tools": {"*": {"reconcile": {"settle": settle}}}}
        self.proxy = Proxy(Config.model_validate(config), store=folder / "ledger.db", wrap=self._tap)
        self._trials = {}
        self._late = []
        self._random = random.Random(1)

    async def run(self, writes):
        """Return each tool's figures."""
        async with self.proxy:
            await self.proxy.ready()
            plans = [await self._plan(write) for write in writes]
            await asyncio.sleep(LOOKALIKE_AGE)
            await asyncio.gather(*map(self._run, writes, plans))
            await asyncio.gather(*self._late)
        return {write.tool: figures(trials) for write, trials in zip(writes, plans, strict=True)}

    async def _plan(self, write):
        trials = []
        for fault, has_lookalike in TRIALS:
            words = f"{' '.join(self._random.sample(WORDS, 3))} {uuid.uuid4().hex[:6]}"
            trials.append(Trial(fault, has_lookalike and not write.has_unique_names, words))
        # The server is not empty either way.
        for words in [
            f"made by someone else {uuid.uuid4().hex[:6]}",
            *(trial.words for trial in trials if trial.has_lookalike),
        ]:
            if write.prepare:
                write.prepare()
            params = {"name": write.tool, "arguments": write.arguments(words)}
            reply = await self._send("tools/call", params, tenant=self.proxy.caller.tenant)
            assert not reply.is_error, reply
        return trials

    async def _run(self, write, trials):
        for trial in trials:
            if write.prepare:
                write.prepare()
            arguments = write.arguments(trial.words)
            self._trials[write.tool, json.dumps(arguments, sort_keys=True)] = trial
            for _ in range(CALLS_BEFORE_GIVING_UP):
                call = Call(write.tool, arguments, NoPeer(self.proxy.caller))
                answer = Answer((await ToolRouter(self.proxy.engine).call(call)).result)
                trial.codes.append(answer.code)
                if answer.ok:
                    break
            await asyncio.gather(*self._late)

    def _tap(self, server):
        self._send = server.request

        async def request(method, params, **options):
            trial = self._trials.get((params.get("name"), json.dumps(params.get("arguments"), sort_keys=True)))
            if trial is None:
                return await self._send(method, params, **options)

            async def deliver(after=0):
                await asyncio.sleep(after)
                reply = await self._send(method, params, tenant=options["tenant"])
                # A second copy counts even where the server happens to refuse it.
                trial.effects += trial.effects > 0 or not reply.is_error
                return reply

            trial.sends += 1
            if trial.sends > 1 or trial.fault == "none":
                return await deliver()
            if trial.fault == "late_commit":
                self._late.append(asyncio.create_task(deliver(LATE_BY)))
            elif trial.fault != "request_lost":
                await deliver()
            return Silent("the connection was lost") if trial.fault == "reply_lost" else GATEWAY

        server.request = request
        return server


def figures(trials):
    counted = Counter()
    for trial in trials:
        succeeded = trial.codes[-1] in ("ok", "replayed", "reconciled")
        counted["duplicates"] += max(trial.effects - 1, 0)
        counted["wrongly_confirmed"] += succeeded and trial.effects == 0
        if trial.fault == "request_lost":
            counted["lost"] += 1
            counted["finished"] += succeeded and trial.effects == 1
        elif trial.fault == "none":
            assert succeeded and trial.effects == 1, trial
        else:
            assert trial.effects, trial
            counted["landed"] += 1
            counted["confirmed"] += succeeded
    return counted


def table(server, by_tool):
    rows = itertools.chain(by_tool.items(), [("all", sum(by_tool.values(), Counter()))])
    return "\n".join(
        f"{server:24} {tool:24} duplicates {row['duplicates']}  wrongly confirmed {row['wrongly_confirmed']}  "
        f"confirmed {row['confirmed']}/{row['landed']}  finished {row['finished']}/{row['lost']}"
        for tool, row in rows
    )
