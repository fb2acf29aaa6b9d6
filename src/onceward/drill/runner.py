"""A whole drill: which tools and scenarios, in what order, and how many at once."""

import asyncio
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.client_profile import ClientProfile
from onceward.capabilities.server_set import ServerSet
from onceward.capabilities.tool import Tool
from onceward.common.values import InputError, Json
from onceward.drill import samples
from onceward.drill.channel import Gone
from onceward.drill.grading import Observed, Result, grade
from onceward.drill.samples import Sample, Servers, Trouble
from onceward.drill.scenario import Scenario
from onceward.drill.trial import Options, Trial
from onceward.policy.config.drill import Drill
from onceward.policy.config.patterns import matches
from onceward.policy.config.root import Config
from onceward.policy.expressions import ExpressionError
from onceward.runtime import hooks
from onceward.store.store import open_store

START_WITHIN = 120
_UNGUARDED_PHASES = {"sent", "written", "confirmed"}


class Target(NamedTuple):
    tool: Tool
    drill: Drill
    scope: Json


@dataclass
class Report:
    guarded: bool
    planned: int = 0
    results: list[Result] = field(default_factory=list)
    not_drilled: dict[str, str] = field(default_factory=dict)
    """Write tools, as SERVER/NAME, with the reason."""
    seconds: float = 0

    @property
    def idle(self) -> bool:
        """Scenarios were asked for, and only the control, which comes first, was played."""
        others = [it for it in self.results if it.scenario != self.results[0].scenario]
        return bool(others) and all(it.verdict == "skipped" for it in others)

    @property
    def passed(self) -> bool:
        return not self.idle and all(result.verdict in ("passed", "skipped") for result in self.results)


async def run(
    config: Config,
    safe: Sequence[str],
    tools: Sequence[str],
    scenarios: Sequence[Scenario],
    options: Options,
    progress: Callable[[Report], None],
) -> Report:
    """Only the `safe` servers are started, and nothing is announced to the configuration's webhooks."""
    if unknown := [name for name in safe if name not in config.servers]:
        raise InputError(f"there is no server `{unknown[0]}`; the configuration has: {', '.join(config.servers)}")
    chosen = {name: server for name, server in config.servers.items() if name in safe}
    whole, began = chosen == config.servers, time.monotonic()
    config = config.model_copy(update={"servers": chosen, "notify": {}, "store": None})
    hooks.Hooks(map(hooks.load, config.hooks), config.hook_timeout)
    async with ServerSet(chosen, {}, ClientProfile()) as fleet:
        await fleet.listed()
        for server in (servers := list(fleet.of(config.tenant).values())):
            if server.failure or not await server.ready(START_WITHIN):
                raise InputError(server.problem or f"{server.name} did not list its tools")
        catalog = Catalog(config, servers, home=None)
        if whole:
            catalog.check()
        report = Report(options.guarded)
        targets = _targets(catalog, tools, options, report)
        _check_meant_for(scenarios, targets)
        report.planned = len(targets) * len(scenarios)
        progress(report)
        with tempfile.TemporaryDirectory(prefix="onceward-drill-") as directory:
            runner = _Runner(Servers(catalog), scenarios, options, Path(directory), report, progress)
            await asyncio.gather(*[runner.server([it for it in targets if it.tool.server.name == n]) for n in chosen])
    order = [(target.tool.server.name, target.tool.name) for target in targets]
    report.results.sort(key=lambda it: (order.index((it.server, it.tool)), scenarios.index(it.scenario)))
    report.seconds = time.monotonic() - began
    return report


def _targets(catalog: Catalog, patterns: Sequence[str], options: Options, report: Report) -> list[Target]:
    writes = [tool for tool in catalog if tool.contract.mode != "read"]
    for pattern in patterns:
        if not any(_named(tool, [pattern]) for tool in writes):
            raise InputError(f"no write tool matches `{pattern}`; there are: {', '.join(it.name for it in writes)}")
    declared = {
        spelling
        for tool in writes
        for name in (tool.settings.drill.variables if tool.settings.drill else ())
        for spelling in (name, f"{tool.server.name}.{name}")
    }
    if unknown := sorted(options.variables.keys() - declared):
        raise InputError(f"no tool's `drill` has the variable `{unknown[0]}`")
    targets = []
    for tool in writes:
        if patterns and not _named(tool, patterns):
            continue
        try:
            if (drill := tool.settings.drill) is None:
                raise Trouble("its contract has no `drill`")
            targets.append(Target(tool, drill, samples.variables(tool, drill, options.variables)))
        except Trouble as trouble:
            report.not_drilled[f"{tool.server.name}/{tool.name}"] = str(trouble)
    # A pass must not stand for a server or a tool that was asked for and never tried.
    asked = patterns or list(dict.fromkeys(f"{tool.server.name}/*" for tool in writes)) or ["*"]
    if untried := [it for it in asked if not any(_named(target.tool, [it]) for target in targets)]:
        reasons = [f"  {name}: {reason}" for name, reason in report.not_drilled.items()]
        raise InputError("\n".join([f"there is no write tool to drill for `{untried[0]}`", *reasons]))
    return targets


def _named(tool: Tool, patterns: Sequence[str]) -> bool:
    return any(matches(pattern, tool.server.name, tool.name) for pattern in patterns)


def _check_meant_for(scenarios: Sequence[Scenario], targets: Sequence[Target]) -> None:
    """A gate whose scenario misspells its tool must not pass."""
    for scenario in scenarios:
        if not any(_named(target.tool, scenario.meant_for) for target in targets):
            raise InputError(f"{scenario.scenario_id} is for {', '.join(scenario.meant_for)}, which is not drilled")


def _does_not_apply(scenario: Scenario, target: Target, options: Options) -> str | None:
    contract = target.tool.contract
    if not _named(target.tool, scenario.meant_for):
        return f"it is for {', '.join(scenario.meant_for)}"
    if "partial_batch" in scenario.faults and target.drill.partial is None:
        return "it is no batch (no `drill.partial`)"
    has_lookup = contract.reconcile.lookups or any(case.reconcile.lookups for case in target.tool.settings.cases)
    if "looking" in scenario.phases and not has_lookup:
        return "its contract has no lookup"
    uses_outbox = any(move.do == "enqueue" for move in scenario.script)
    if not options.guarded and (uses_outbox or not _UNGUARDED_PHASES.issuperset(scenario.phases)):
        return "an unguarded call has no such phase"
    return None


class _Runner:
    def __init__(
        self,
        servers: Servers,
        scenarios: Sequence[Scenario],
        options: Options,
        directory: Path,
        report: Report,
        progress: Callable[[Report], None],
    ) -> None:
        self._servers, self._scenarios, self._options = servers, scenarios, options
        self._directory, self._report, self._progress = directory, report, progress
        self._room = asyncio.Semaphore(options.jobs)

    async def server(self, targets: Sequence[Target]) -> None:
        await asyncio.gather(*[self._tool(target, self._room) for target in targets if not target.drill.exclusive])
        for target in targets:
            if target.drill.exclusive:
                await self._tool(target, asyncio.Semaphore(1))

    async def _tool(self, target: Target, room: asyncio.Semaphore) -> None:
        """Unless one undisturbed write counts as one, no other count means anything."""
        control, *others = self._scenarios
        if (await self._scenario(control, target, room)).verdict == "passed":
            await asyncio.gather(*[self._scenario(scenario, target, room) for scenario in others])
            return
        for scenario in others:
            reason = f"{control.scenario_id} did not pass"
            self._record(Result(target.tool.server.name, target.tool.name, scenario, "skipped", [reason]))

    async def _scenario(self, scenario: Scenario, target: Target, room: asyncio.Semaphore) -> Result:
        names = target.tool.server.name, target.tool.name
        if reason := _does_not_apply(scenario, target, self._options):
            return self._record(Result(*names, scenario, "skipped", [reason]))
        async with room:
            began = time.monotonic()
            try:
                seen = await self._play(scenario, target)
            except (Trouble, ExpressionError, Gone) as error:
                reason = str(error) or "the proxy stopped by itself"
                return self._record(Result(*names, scenario, "error", [reason], seconds=time.monotonic() - began))
        verdict, reasons, warnings = grade(scenario, seen)
        return self._record(Result(*names, scenario, verdict, reasons, warnings, seen, time.monotonic() - began))

    async def _play(self, scenario: Scenario, target: Target) -> Observed:
        sample = await Sample.prepare(self._servers, *target)
        ledger = str(self._directory / f"{sample.scope['token']}.db")
        async with open_store(ledger) as store:
            return await Trial(scenario, sample, self._options, store, ledger).play()

    def _record(self, result: Result) -> Result:
        self._report.results.append(result)
        self._progress(self._report)
        return result
