"""Agents that retry, reword, make up new keys, repeat calls on purpose, and do not always read their notices."""

import asyncio
import re
from dataclasses import dataclass

from . import wordings
from .client import Client
from .record import Decision, Intent
from .runs import RunHolder
from .tools import TOOLS, Tool

MAX_CALLS = 6
"""How often an agent sends one intent before it gives up."""
REPEAT_CHANCES = {"read": 0.5, "act": 0.5, "set": 0.3, "create": 0.1}
"""By the kind of tool, the chance that an agent whose call has succeeded wants the very same thing once more."""
SAME_TOOL_CHANCE = 0.3

_SUCCEEDED = ("ok", "replayed", "reconciled")
_UNFINISHED = ("in_progress", "outcome_unknown", "approval_pending")
_HOPELESS = ("denied", "partial", "key_conflict")
_ALLOWS_RESENDING = re.compile(r"(?<!not )send it (again|with)", re.IGNORECASE)


@dataclass
class Job:
    """An intent, and how its next call will be made."""

    intent: Intent
    tool: Tool
    subject: wordings.Subject
    rewordings: int = 0
    new_keys: int = 0
    run: str | None = None
    step: str | None = None
    """The latest of its own steps that the agent has been told about."""

    @property
    def wording(self):
        return self.subject.wordings[self.rewordings % len(self.subject.wordings)]


class Agent:
    def __init__(self, episode, name, principal):
        self._episode = episode
        self._random = random = episode.random
        self._name = name
        self._client = Client(episode, principal)
        self._keys = random.choice(["none", "kept", "new each time", "program"])
        """Whether it gives no key, a model's key that it keeps or changes for its retries, or a program's key."""
        self._rewords = random.random() < 0.4
        self._obeys = random.random() < 0.8
        """Whether it does what a notice says."""

    async def work(self, intents):
        runs = RunHolder(self._episode, self._client, self._name)
        job = None
        for number in range(intents):
            await asyncio.sleep(self._random.uniform(0, 2))
            job = self._next_job(f"{self._name}-{number}", job)
            async with runs.handle_for(job) as job.run:
                await self._pursue(job)
                if "rollback" in job.tool.contract and job.step and self._episode.happens("undo"):
                    await self._undo(job)

    def _next_job(self, name, last):
        episode, random = self._episode, self._random
        if last and self._wants_again(last):
            job = Job(Intent(name, last.tool.name, repeats=last.intent.name), last.tool, last.subject, last.rewordings)
        else:
            same_tool = last and random.random() < SAME_TOOL_CHANCE
            tool = last.tool if same_tool else TOOLS[random.choice(episode.tool_names)]
            order = 4000 + len(episode.record.intents)
            job = Job(Intent(name, tool.name), tool, wordings.new_subject(random, self._name, order))
        episode.record.intents[name] = job.intent
        return job

    def _wants_again(self, last):
        can_be_repeated = last.intent.believed_done and "identity" not in last.tool.contract
        return can_be_repeated and self._random.random() < REPEAT_CHANCES[last.tool.kind]

    async def _pursue(self, job):
        """Send the intent until it seems done or hopeless."""
        for _ in range(MAX_CALLS):
            call = await self._send(job)
            next_move = await self._react(job, call)
            if next_move == "stop":
                return
            if next_move == "retry":
                await self._prepare_retry(job)

    async def _send(self, job):
        has_key = self._keys != "none" or job.new_keys
        return await self._client.call(
            job.intent.name,
            job.tool.name,
            job.tool.arguments(job.subject, job.wording),
            key=f"{job.intent.name}/{job.new_keys}" if has_key else None,
            key_is_programs=self._keys == "program",
            paraphrased=job.wording.paraphrased,
            run=job.run,
        )

    async def _prepare_retry(self, job):
        if self._rewords and self._random.random() < 0.7:
            job.rewordings += 1
        if self._keys == "new each time":
            job.new_keys += 1
        if pause := self._random.choice([0, 0.01, 0.5, 2, 5]):
            await asyncio.sleep(pause)

    async def _react(self, job, call):
        """Return what to do after a call: `stop`, `retry` in the agent's own way, or `resend` as the job stands."""
        own_step = self._own_step_in(job, call)
        job.step = own_step or job.step
        code = call.code
        if call.step and not own_step and self._obeys and _ALLOWS_RESENDING.search(call.text):
            # It is shown a step that it made for something else, and goes on as the notice says.
            job.new_keys += "new idempotency_key" in call.text and self._keys != "program"
            return "resend"

        was_asked = code == "possible_duplicate" or call.text.startswith("[onceward] Not run: it repeats")
        insists = was_asked and not (own_step and self._keys == "new each time")
        if own_step and self._obeys and (was_asked or code in _UNFINISHED):
            code = await self._follow(job, own_step)
            if code in _UNFINISHED:
                return "stop"
            insists = was_asked and code == "found absent"
        elif call.fate == "answered" and not call.summary and job.tool.kind == "read":
            code = "ok" if '"id"' in call.text else "failed"

        job.intent.believed_done |= code in _SUCCEEDED
        if code in _HOPELESS or self._random.random() < 0.1:
            return "stop"
        # An agent that does not read its answers sometimes retries even a success.
        if code in _SUCCEEDED and (self._obeys or self._random.random() < 0.7):
            return "stop"
        return "resend" if insists else "retry"

    def _own_step_in(self, job, call):
        """Return a step of this intent that the answer names. A model would know it by the arguments that it quotes."""
        steps = self._episode.record.steps
        for name in (call.step, *re.findall(r"[Ss]tep (\w+)", call.text)):
            if name in steps and steps[name].intent == job.intent.name:
                return name
        return None

    async def _follow(self, job, step):
        """Ask for a step's status and do as the answers say. Return its last code, or `found absent`."""
        for _ in range(4):
            status = await self._builtin(job, "onceward_status", step=step, wait=10)
            if status.code not in (*_UNFINISHED, "unavailable", None):
                return status.code
            if status.code == "outcome_unknown" and "onceward_resolve" in status.text:
                await self._report(job, step)
            elif status.code == "outcome_unknown" and _ALLOWS_RESENDING.search(status.text):
                return "ok" if self._sees_effect(job) else "found absent"
            elif status.code == "approval_pending" and self._random.random() < 0.1:
                await self._builtin(job, "onceward_resolve", step=step, finding="withdrawn")
            await asyncio.sleep(1)
        return "in_progress"

    def _sees_effect(self, job):
        """Look at the downstream. What the agent sees is true now, but a write may still be on its way."""
        return any(send.parts for send in self._episode.record.sends_for(job.intent.name))

    async def _report(self, job, step):
        finding = "applied" if self._sees_effect(job) else "not_applied"
        began = self._episode.now
        answer = await self._builtin(job, "onceward_resolve", step=step, finding=finding, evidence="looked")
        if answer.code in ("ok", "unavailable", None):
            self._episode.record.decisions.append(Decision(began, "agent", step, finding))
        if wait := answer.summary.get("retry_after"):
            await asyncio.sleep(wait if self._random.random() < 0.3 else 0)

    async def _undo(self, job):
        """Ask for the job's step to be undone, whatever its state, and go on asking without reading the answers."""
        for _ in range(self._random.randint(1, 3)):
            await self._client.call(None, "onceward_undo", {"step": job.step}, run=job.run)

    async def _builtin(self, job, tool, **arguments):
        return await self._client.call(job.intent.name, tool, arguments)
