"""One scenario played against one tool, with a proxy process and a ledger of its own."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from onceward.common.values import Json
from onceward.drill.agent import Agent
from onceward.drill.faults import Wire
from onceward.drill.grading import Observed
from onceward.drill.samples import Sample, Trouble
from onceward.drill.scenario import Action, Move, Phase, Scenario
from onceward.drill.subject import Plan, Relayed, Subject, set_clock
from onceward.lifecycle import approvals
from onceward.policy.callers import Caller, Operator
from onceward.policy.config.contracts import Approval, Contract
from onceward.policy.config.layering import overlaid
from onceward.policy.config.root import Config
from onceward.policy.step import Step
from onceward.reports import step_detail
from onceward.reports.step_detail import StoredEvent
from onceward.store import redaction
from onceward.store.store import Store
from onceward.store.tables import outbox, steps
from onceward.store.tx import Tx

POLL = 0.1
# What a busy machine may add to each wait, in seconds.
SLACK = 60


@dataclass(frozen=True)
class Options:
    guarded: bool = True
    delay: float = 2
    """How long after its error a late commit lands."""
    timeout: float = 2
    """Takes the place of a contract's `timeout` where a scenario has to wait for that."""
    jobs: int = 12
    variables: Mapping[str, str] = field(default_factory=dict)


class Trial:
    def __init__(self, scenario: Scenario, sample: Sample, options: Options, store: Store, ledger: str) -> None:
        self._scenario, self._sample, self._options, self._store = scenario, sample, options, store
        tool, catalog = sample.tool, sample.servers.catalog
        self._contract = tool.contract_for(sample.arguments)
        self._wire = Wire(sample, scenario, options.delay)
        self._agent = Agent(tool.listed_name, awaits_approval="awaiting_approval" not in scenario.phases)
        self._other: Sample | None = None
        self._steps: list[Step] = []
        self._letters = 0
        self._subjects: list[Subject] = []
        self._missed: str | None = None
        self._longest = options.timeout + (self._contract.reconcile.settle or 0) + options.delay
        config = catalog.config.model_copy(update={"reply_within": self._longest + 5, "drain": 0})
        timeout = options.timeout if scenario.waits_for_timeout else min(self._contract.timeout, SLACK)
        for contract in filter(None, (Contract(timeout=timeout), scenario.contract)):
            config = self._amended(config, contract)
        self._plan = Plan(
            config,
            [Relayed(it.name, it.config, it.target, it.info, it.tools) for it in catalog.servers.values()],
            ledger,
            Caller(config.tenant, config.principal or "drill", frozenset(self._contract.roles)),
            options.guarded,
            timeout,
            scenario.phases,
        )

    async def play(self) -> Observed:
        try:
            self._start()
            if self._options.guarded and self._contract.runs and self._contract.runs.fanout:
                await self._agent.begin_run()
            for index, move in enumerate(self._scenario.script):
                if move.kill:
                    await self._kill(move.kill, move, self._scenario.script[index + 1 :])
                elif move.do:
                    await self._act(move.do)
            scripted = self._agent.codes[-1:]
            await self._retry_until_committed()
            await self._come_to_rest()
            return await self._observe(scripted[0] if scripted else None)
        finally:
            for subject in self._subjects:
                await subject.kill()
                for task in (*subject.channel.serving, *self._agent.calls, *self._wire.underway):
                    task.cancel()

    def _start(self) -> None:
        self._agent.subject = Subject(self._plan, {"request": self._wire.request, "at": self._wire.at})
        self._subjects.append(self._agent.subject)

    def _amended(self, config: Config, change: Contract) -> Config:
        """A tool that has an approval rule keeps its expiry and its role when a scenario asks for approval."""
        if change.approval and (own := self._contract.approval):
            always = overlaid(
                Approval(role=own.role, expires=self._contract.approval_expires, via=self._contract.approval_via),
                change.approval,
            )
            change = change.model_copy(update={"approval": always})
        name = f"{self._sample.tool.server.name}/{self._sample.tool.name}"
        tools = config.tools | {name: overlaid(config.tools.get(name, Contract()), change)}
        return config.model_copy(update={"tools": tools})

    async def _act(self, action: Action) -> None:
        agent, sample = self._agent, self._sample
        match action:
            case "start":
                agent.start(sample.arguments)
            case "call":
                await self._call(sample.arguments)
            case "call_with_new_key":
                agent.new_key()
                await self._call(sample.arguments)
            case "call_with_other_arguments":
                self._other = self._other or await Sample.prepare(
                    sample.servers, sample.tool, sample.drill, sample.scope
                )
                await self._call(self._other.arguments)
            case "enqueue":
                tool, caller = sample.tool, self._plan.caller
                body = {"server": tool.server.name, "tool": tool.name, "principal": caller.principal}
                await self._store.write(_enqueue, tool.route, caller.tenant, body | {"arguments": sample.arguments})
            case "approve":
                agent.awaits_approval = True
            case "release":
                self._note_unused_faults()
                self._wire.released.set()
                await agent.subject.catch_up()

    async def _call(self, arguments: Json) -> None:
        self._agent.start(arguments)
        await self._until("an answer", self._answered)

    async def _retry_until_committed(self) -> None:
        """An agent that has not heard of success tries its key again, and then a new one."""
        await self._until("an answer", self._answered)
        for action in ("call", "call_with_new_key"):
            if self._agent.made_a_call and not self._agent.satisfied:
                await self._act(action)

    async def _kill(self, phase: Phase, move: Move, rest: list[Move]) -> None:
        await self._until(f"the phase `{phase}`", lambda: self._is_at(phase) or (self._answered() and self._at_rest()))
        if not self._is_at(phase):
            self._missed = f"its write never reached the phase `{phase}`"
        await self._agent.subject.kill()
        await asyncio.gather(*self._agent.calls)
        self._agent.codes.clear()  # An answer that the proxy had ready died with it.
        self._wire.hold_at = next((later.kill for later in rest if later.kill), None)
        self._wire.reached.clear()
        config = self._amended(self._plan.config, move.upgrade) if move.upgrade else self._plan.config
        self._plan = replace(self._plan, config=config, ahead=self._plan.ahead + move.down_for)
        set_clock(self._store, self._plan.ahead)
        self._start()

    def _is_at(self, phase: Phase) -> bool:
        match phase:
            case "awaiting_approval":
                return any(step.state == "planned" for step in self._steps)
            case "backoff":
                return any(step.reason == "backoff" for step in self._steps)
            case "confirmed":
                return self._agent.satisfied
        return phase in self._wire.reached

    def _answered(self) -> bool:
        """Calls that wait on a step which only a person can move are as good as answered."""
        return len(self._agent.calls) <= sum(len(step.waiters.split()) for step in self._steps if step.escalated)

    def _at_rest(self) -> bool:
        def rests(step: Step) -> bool:
            if step.state == "planned":
                return bool(step.undoes) or not self._agent.awaits_approval
            return step.final or (step.state == "needs_reconciliation" and bool(step.escalated or not step.task))

        return not self._wire.underway and not self._letters and all(map(rests, self._steps))

    async def _come_to_rest(self) -> None:
        await self._until("the server's last reply", lambda: not self._wire.underway)
        await self._agent.subject.catch_up()
        await self._until("the end of its recovery", self._at_rest)
        # A step that was brought to a person is still looked for, and a late commit may have landed since.
        looks = {step.id: step.lookup_count for step in self._steps if step.task == "look" and self._wire.delivered}
        await self._until(
            "another lookup",
            lambda: (
                self._at_rest()
                and all(it.lookup_count > looks.get(it.id, -1) or it.task != "look" for it in self._steps)
            ),
        )

    async def _until(self, what: str, reached: Callable[[], bool]) -> None:
        """Watch the ledger, and be the person who approves the agent's write."""
        patience = 3 * self._longest + SLACK
        deadline = time.monotonic() + patience
        while True:
            # Calls that end during the read may have changed what it shows.
            calls, underway = len(self._agent.calls), len(self._wire.underway)
            self._steps, self._letters = await self._store.read(_survey)
            if (calls, underway) == (len(self._agent.calls), len(self._wire.underway)) and reached():
                return
            for step in self._steps:
                if step.state == "planned" and step.approval and not step.undoes and self._agent.awaits_approval:
                    approver = Operator("the drill", self._contract.approval_via[0])
                    await self._store.write(approvals.decide, step.id, step.approval, approver, approve=True)
            if self._agent.subject.channel.ended.is_set():
                raise Trouble("the proxy stopped by itself")
            if time.monotonic() > deadline:
                raise Trouble(f"waited {patience:g} s for {what}")
            await asyncio.sleep(POLL)

    def _note_unused_faults(self) -> None:
        if self._wire.faults:
            self._missed = self._missed or f"attempt {len(self._wire.sends) + 1}, which it needs, was never made"

    async def _observe(self, answer: str | None) -> Observed:
        self._note_unused_faults()
        sample, wire, contract = self._sample, self._wire, self._contract
        # A listing may lag by as long as `settle`, and hide the write or its duplicate until then.
        awaited_at_shutdown = sample.drill.expect * (
            min(wire.delivered, 1) if contract.repeat == "run" else wire.delivered
        )
        deadline = time.monotonic() + (contract.reconcile.settle or 0)
        while (effects := await sample.effects()) < awaited_at_shutdown and time.monotonic() < deadline:
            await asyncio.sleep(5 * POLL)
        return Observed(
            guarded=self._options.guarded,
            contract=contract,
            delay=self._options.delay,
            expect=sample.drill.expect,
            effects=effects,
            other_effects=await self._other.effects() if self._other else 0,
            sends=wire.sends,
            delivered=wire.delivered,
            answer=answer,
            codes=self._agent.codes,
            last_text=self._agent.last_text,
            steps=[step for step in self._steps if step.tool == sample.tool.name and not step.undoes],
            events=await self._store.read(_events, self._steps),
            missed=self._missed,
        )


def _survey(tx: Tx) -> tuple[list[Step], int]:
    (letters,) = tx.execute("SELECT COUNT(*) FROM ow_outbox WHERE state = 'pending'").fetchone()
    return steps.STEPS.select(tx, "ORDER BY seq"), letters


def _events(tx: Tx, of: list[Step]) -> list[StoredEvent]:
    return [event for step in of for event in step_detail.all_events(tx, step, redaction.redactor(tx, step))]


def _enqueue(tx: Tx, route: str, tenant: str, body: Json) -> None:
    tx.execute(*outbox.OUTBOX.insertion(outbox.call_message(route, tenant, tx.now, body)))
