"""Agents that time out, retry, reword and mint keys, and the person who works the queue."""

import asyncio
import json
import re

from onceward.lifecycle import approvals, resolution
from onceward.policy.callers import Caller, Operator
from onceward.policy.step import Refusal
from onceward.runtime import calls
from onceward.store.tables import payloads, steps

from .contracts import SETTLE, TOOLS
from .downstream import CALL_META
from .ledger import Link
from .record import Call, Word

MAX_CALLS = 6
BODIES = [
    "The printer is jammed.",
    "Our printer has a paper jam.",
    "Paper is stuck in the printer.",
    "The printer jams and will not print.",
    "Printing fails because of a jam.",
    "There is a jam inside the printer.",
]
_OPEN = ("in_progress", "outcome_unknown", "approval_pending")


def sends_of(episode, intent):
    return [send for send in episode.record.sends if send.arguments["title"] == intent]


class Agent:
    """Works on one intent after another. An intent's name is its `title`, which no rewording changes."""

    wants_progress = True

    def __init__(self, episode, name, principal):
        self._episode, self._random, self._name = episode, episode.random, name
        random = episode.random
        self.caller = Caller("acme", principal)
        self.stateless = random.random() < 0.5
        self.capabilities = {"elicitation": {}} if random.random() < 0.5 else {}
        self._keys = random.choice(["none", "typed", "minted", "program"])
        self._rewords = random.random() < 0.4
        self._obeys = random.random() < 0.8
        """Whether it does what a notice says."""
        self._cancels = random.random() < 0.85
        self._process = None

    async def work(self, intents):
        for number in range(intents):
            await asyncio.sleep(self._random.uniform(0, 2))
            await self._pursue(f"{self._name}-{number}", self._random.choice(list(TOOLS)))

    async def _pursue(self, intent, tool):
        random, wording, key, unchanged = self._random, 0, 0, True
        file = f"file{random.randrange(3)}"
        for _ in range(MAX_CALLS):
            if not unchanged:
                wording += self._rewords and random.random() < 0.7
                key += self._keys == "minted"
                if pause := random.choice([0, 0.01, 0.5, 2, 5]):
                    await asyncio.sleep(pause)
            arguments = {"title": intent, "body": BODIES[wording], "file": file}
            call = await self._write(
                intent, tool, wording, None if self._keys == "none" else f"{intent}/{key}", arguments
            )
            code, step, unchanged = call.summary.get("code"), call.summary.get("id"), False
            if code == "possible_duplicate":
                own = re.search(rf'Step (\w+) {{"title": "{intent}"', call.text)
                step, unchanged = own and own[1], not (own and self._keys == "minted")
            if (code in _OPEN or code == "possible_duplicate") and step and self._obeys:
                code, unchanged = await self._follow(intent, step), False
                if code in _OPEN:
                    return
            if code in ("denied", "partial", "key_conflict") or random.random() < 0.1:
                return
            if code in ("ok", "replayed", "reconciled") and (self._obeys or random.random() < 0.7):
                return

    async def _write(self, intent, tool, wording, key, arguments):
        typed = {"idempotency_key": key} if key and self._keys != "program" else {}
        call = self._note(intent, tool, wording, key)
        params = {"_meta": {CALL_META: call.number}}
        request = calls.Call(tool, arguments | typed, self, params, key if self._keys == "program" else None)
        result = await self._request(call, request)
        if result and result.get("resultType") == "input_required":
            state = {"requestState": result["requestState"], "inputResponses": await self.ask(result["inputRequests"])}
            call = self._note(intent, tool, wording, key)
            await self._request(call, calls.Call(tool, request.arguments, self, params | state, request.key))
        return call

    async def _follow(self, intent, step):
        """Poll a step, and resolve it if the notice says to. Returns its last code."""
        code = "in_progress"
        for _ in range(4):
            call = await self._builtin(intent, "onceward_status", step=step, wait=10)
            if (code := call.summary.get("code")) not in (*_OPEN, "unavailable", None):
                return code
            if "report it with onceward_resolve" in call.text:
                finding = "applied" if any(send.parts for send in sends_of(self._episode, intent)) else "not_applied"
                began = self._episode.now
                call = await self._builtin(intent, "onceward_resolve", step=step, finding=finding, evidence="looked")
                if call.summary.get("code") in ("ok", "unavailable", None):
                    self._episode.record.words.append(Word(began, "agent", step, finding))
                if wait := call.summary.get("retry_after"):
                    await asyncio.sleep(wait if self._random.random() < 0.3 else 0)
            elif code == "approval_pending" and self._random.random() < 0.1:
                await self._builtin(intent, "onceward_resolve", step=step, finding="withdrawn")
            await asyncio.sleep(1)
        return "in_progress"

    async def _builtin(self, intent, name, **arguments):
        await self._request(call := self._note(intent, name, 0, None), calls.Call(name, arguments, self))
        return call

    def _note(self, *what):
        made = self._episode.record.calls
        made.append(Call(len(made), self.caller.principal, *what))
        return made[-1]

    async def _request(self, call, request):
        episode, random = self._episode, self._random
        while not (self._process and self._process.toolbox and random.random() < 0.8):
            if serving := [process for process in episode.running if process.toolbox]:
                self._process = random.choice(serving)
                break
            await asyncio.sleep(0.2)
        process = self._process
        call.process, call.began = process.name, episode.now
        process.calls.add(task := process.start(process.toolbox.call(request)))
        task.add_done_callback(process.calls.discard)
        patience = 10 ** random.uniform(-3.3, 1.2) if episode.happens("impatience") else 40
        await asyncio.wait([task, process.gone], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
        call.ended = episode.now
        if process.gone.done() or not task.done():
            call.fate = "crashed" if process.gone.done() else "cancelled" if self._cancels else "ignored"
            if call.fate == "cancelled":
                task.cancel()
            return None
        result = task.result().result or {}
        call.fate, call.summary = "answered", result.get("_meta", {}).get("onceward/step", {})
        call.text = "\n".join(block["text"] for block in result.get("content", ()))
        return result

    async def ask(self, requests):
        """Its user reads the approval form."""
        message = requests["approval"]["params"]["message"]
        await asyncio.sleep(self._random.uniform(0, 4))
        if self._random.random() < 0.3:
            return {"approval": {"action": self._random.choice(["decline", "cancel"])}}
        shown, _ = json.JSONDecoder().raw_decode(message, message.index("{"))
        step = re.search(r"^Step (\w+), key", message, re.MULTILINE)[1]
        self._episode.record.words.append(Word(self._episode.now, "person", step, "approve", shown))
        return {"approval": {"action": "accept", "content": {"approve": True}}}

    def notify(self, method, params):
        pass


class Person:
    """Decides on what was shown a moment ago. Looks at the downstream first, unless in haste."""

    _OPERATOR = Operator("pat", "cli")

    def __init__(self, episode):
        self._episode, self._store = episode, Link(episode, "person")

    async def work(self):
        random = self._episode.random
        while True:
            queued = await self._store.read(steps.STEPS.select, "WHERE inbox IN ('approval', 'person') ORDER BY seq")
            await asyncio.sleep(random.uniform(0, 6))
            for step in queued:
                if random.random() < 0.6:
                    await self._decide(step, (await self._store.read(payloads.intent, step)))

    async def _decide(self, step, intent):
        episode, random = self._episode, self._episode.random
        if step.state == "planned":
            word = "approve" if random.random() < 0.85 else "deny"
            decision = approvals.decide, step.id, step.approval, self._OPERATOR
            outcome = await self._write(*decision, approve=word == "approve")
        elif word := self._finding(step, intent):
            outcome = await self._write(resolution.resolve, step, self._OPERATOR, word)
        else:
            return
        if not isinstance(outcome, Refusal):
            episode.record.words.append(Word(self._began, "person", step.id, word, intent.arguments))

    async def _write(self, *job, **options):
        self._began = self._episode.now
        return await self._store.write(*job, **options)

    def _finding(self, step, intent):
        episode = self._episode
        call = intent.params["_meta"][CALL_META]
        sends = [send for send in sends_of(episode, intent.arguments["title"]) if send.call == call]
        if episode.happens("haste"):
            return "retry"
        if any(episode.now < send.left + SETTLE for send in sends):
            return None
        if any(send.parts for send in sends):
            return "stop" if step.tool == "batch" else "applied"
        return episode.random.choice(["not-applied", "retry", "stop"])
