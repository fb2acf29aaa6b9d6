"""A whole drill: which tools and scenarios are played, in what order, and how many at once.

The first scenario is always the control, which is a write that nothing disturbs.
"""

import asyncio
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.client_profile import ClientProfile
from onceward.capabilities.server_set import ServerSet
from onceward.capabilities.tool import Tool
from onceward.common.values import InputError, Json
from onceward.drill import samples
from onceward.drill.channel import ProcessEnded
from onceward.drill.grading import Observed, Result, grade
from onceward.drill.samples import RealServers, Sample, ScenarioError
from onceward.drill.scenario import Scenario
from onceward.drill.trial import Options, Trial
from onceward.policy.config.drill import Drill
from onceward.policy.config.patterns import matches
from onceward.policy.config.root import Config
from onceward.policy.expressions import ExpressionError
from onceward.runtime import hooks
from onceward.store.store import open_store

# A server may have to be downloaded before it starts.
SERVER_START_SECONDS = 120
# The phases that a call has even with the guard off, when there is no ledger, approval, lookup or retry.
_UNGUARDED_PHASES = {"sent", "written", "confirmed"}


class Target(NamedTuple):
    """A write tool that is to be drilled."""

    tool: Tool
    drill: Drill
    """Its contract's `drill`, which says how to make a sample write and count its effects."""
    variables: Json
    """The expression variables that each of its samples starts with."""


@dataclass
class Report:
    guarded: bool
    planned: int = 0
    """How many results there will be in the end."""
    results: list[Result] = field(default_factory=list)
    not_drilled: dict[str, str] = field(default_factory=dict)
    """The write tools that cannot be drilled, as SERVER/NAME, each with the reason."""
    seconds: float = 0

    @property
    def only_control_played(self) -> bool:
        """Whether other scenarios were asked for and all were skipped. Such a drill has shown nothing, and fails."""
        others = [result for result in self.results if result.scenario != self.results[0].scenario]
        return bool(others) and all(result.verdict == "skipped" for result in others)

    @property
    def passed(self) -> bool:
        none_failed = all(result.verdict in ("passed", "skipped") for result in self.results)
        return none_failed and not self.only_control_played


async def run(
    config: Config,
    safe_servers: Sequence[str],
    tool_patterns: Sequence[str],
    scenarios: Sequence[Scenario],
    options: Options,
    progress: Callable[[Report], None],
) -> Report:
    """Play the scenarios against the write tools that match the patterns, or against all if there are no patterns.

    A drill makes real writes, so only the `safe_servers` are started. It uses neither the configuration's ledger nor
    its webhooks. `progress` is called once the drill is planned, and again after each result.
    """
    began = time.monotonic()
    for name in safe_servers:
        if name not in config.servers:
            raise InputError(f"there is no server `{name}`; the configuration has: {', '.join(config.servers)}")
    chosen = {name: server for name, server in config.servers.items() if name in safe_servers}
    has_every_server = chosen == config.servers
    config = config.model_copy(update={"servers": chosen, "notify": {}, "store": None})
    # A hook that cannot be loaded is reported here, and not by the death of each proxy.
    hooks.Hooks(map(hooks.load, config.hooks), config.hook_timeout)
    async with ServerSet(chosen, {}, ClientProfile()) as server_set:
        catalog = await _catalog(config, server_set)
        if has_every_server:
            # With some servers left out, their contracts would seem to name tools that do not exist.
            catalog.check()
        report = Report(options.guarded)
        targets = _targets(catalog, tool_patterns, options, report)
        _check_scenarios_have_targets(scenarios, targets)
        report.planned = len(targets) * len(scenarios)
        progress(report)
        with tempfile.TemporaryDirectory(prefix="onceward-drill-") as directory:
            runner = _Runner(RealServers(catalog), scenarios, options, Path(directory), report, progress)
            await asyncio.gather(*[runner.drill_server(name, targets) for name in chosen])
    tool_order = [(target.tool.server.name, target.tool.name) for target in targets]
    report.results.sort(
        key=lambda result: (tool_order.index((result.server, result.tool)), scenarios.index(result.scenario))
    )
    report.seconds = time.monotonic() - began
    return report


async def _catalog(config: Config, server_set: ServerSet) -> Catalog:
    """Wait for every server to list its tools."""
    await server_set.listed()
    servers = list(server_set.of(config.tenant).values())
    for server in servers:
        if server.failure or not await server.ready(SERVER_START_SECONDS):
            raise InputError(server.problem or f"{server.name} did not list its tools")
    return Catalog(config, servers, home=None)


def _targets(catalog: Catalog, patterns: Sequence[str], options: Options, report: Report) -> list[Target]:
    """Choose the tools to drill, and note in the report those that cannot be."""
    write_tools = [tool for tool in catalog if _may_write(tool)]
    for pattern in patterns:
        if not any(_matches_any(tool, [pattern]) for tool in write_tools):
            names = ", ".join(tool.name for tool in write_tools)
            raise InputError(f"no write tool matches `{pattern}`; there are: {names}")
    _check_variables_are_declared(options, write_tools)

    targets = []
    for tool in write_tools:
        if patterns and not _matches_any(tool, patterns):
            continue
        try:
            targets.append(_target(tool, options))
        except ScenarioError as error:
            report.not_drilled[f"{tool.server.name}/{tool.name}"] = str(error)

    # A drill must not pass if it tried nothing for one of its patterns, or, with no patterns, for one of its servers.
    required = patterns or [f"{tool.server.name}/*" for tool in write_tools] or ["*"]
    for pattern in required:
        if not any(_matches_any(target.tool, [pattern]) for target in targets):
            reasons = [f"  {name}: {reason}" for name, reason in report.not_drilled.items()]
            raise InputError("\n".join([f"there is no write tool to drill for `{pattern}`", *reasons]))
    return targets


def _may_write(tool: Tool) -> bool:
    """A tool that is only inferred to read is drilled if the user has given it a sample all the same."""
    if tool.contract.mode == "read":
        return False
    return tool.settings.drill is not None or any(contract.kind != "read" for contract in tool.writes)


def _target(tool: Tool, options: Options) -> Target:
    drill = tool.settings.drill
    if drill is None:
        raise ScenarioError("its contract has no `drill`")
    return Target(tool, drill, samples.initial_variables(tool, drill, options.variables))


def _check_variables_are_declared(options: Options, write_tools: Sequence[Tool]) -> None:
    declared = set()
    for tool in write_tools:
        if tool.settings.drill:
            for name in tool.settings.drill.variables:
                declared |= {name, f"{tool.server.name}.{name}"}
    if unknown := sorted(options.variables.keys() - declared):
        raise InputError(f"no tool's `drill` has the variable `{unknown[0]}`")


def _matches_any(tool: Tool, patterns: Sequence[str]) -> bool:
    return any(matches(pattern, tool.server.name, tool.name) for pattern in patterns)


def _check_scenarios_have_targets(scenarios: Sequence[Scenario], targets: Sequence[Target]) -> None:
    """A scenario that misspells its tool's name would be skipped for every tool, and the drill would pass."""
    for scenario in scenarios:
        if not any(_matches_any(target.tool, scenario.meant_for) for target in targets):
            raise InputError(f"{scenario.scenario_id} is for {', '.join(scenario.meant_for)}, which is not drilled")


def _reason_to_skip(scenario: Scenario, target: Target, options: Options) -> str | None:
    tool = target.tool
    if not _matches_any(tool, scenario.meant_for):
        return f"it is for {', '.join(scenario.meant_for)}"
    if "partial_batch" in scenario.faults and target.drill.partial is None:
        return "it is no batch (no `drill.partial`)"
    send_keys = [contract.send_key for contract in tool.writes if contract.send_key]
    if "delivered_again" in scenario.faults and not any(send_key.honoured for send_key in send_keys):
        return "its contract has no `send_key.honoured`"
    has_lookup = any(contract.reconcile.can_look_up for contract in tool.writes)
    if "looking" in scenario.phases and not has_lookup:
        return "its contract has no lookup"
    uses_outbox = any(line.do == "enqueue" for line in scenario.script)
    # With the guard off, no key is sent for the server to honour.
    needs_guard = (
        uses_outbox or "delivered_again" in scenario.faults or not _UNGUARDED_PHASES.issuperset(scenario.phases)
    )
    if needs_guard and not options.guarded:
        return "an unguarded call has no such phase"
    return None


class _Runner:
    """Plays the trials, `options.jobs` at a time, and adds each result to the report."""

    def __init__(
        self,
        servers: RealServers,
        scenarios: Sequence[Scenario],
        options: Options,
        directory: Path,
        report: Report,
        progress: Callable[[Report], None],
    ) -> None:
        self._servers = servers
        self._scenarios = scenarios
        self._options = options
        self._directory = directory
        self._report = report
        self._progress = progress
        self._jobs = asyncio.Semaphore(options.jobs)

    async def drill_server(self, server: str, all_targets: Sequence[Target]) -> None:
        """Drill one server's tools together. The `exclusive` ones come afterwards, with one trial at a time."""
        targets = [target for target in all_targets if target.tool.server.name == server]
        shared = [target for target in targets if not target.drill.exclusive]
        await asyncio.gather(*[self._drill_tool(target, self._jobs) for target in shared])
        for target in targets:
            if target.drill.exclusive:
                await self._drill_tool(target, asyncio.Semaphore(1))

    async def _drill_tool(self, target: Target, jobs: asyncio.Semaphore) -> None:
        """The control goes first. Unless one undisturbed write is counted as one, no other count means anything."""
        control, *others = self._scenarios
        control_result = await self._run_scenario(control, target, jobs)
        if control_result.verdict == "passed":
            await asyncio.gather(*[self._run_scenario(scenario, target, jobs) for scenario in others])
            return
        for scenario in others:
            reason = f"{control.scenario_id} did not pass"
            self._record(Result(target.tool.server.name, target.tool.name, scenario, "skipped", [reason]))

    async def _run_scenario(self, scenario: Scenario, target: Target, jobs: asyncio.Semaphore) -> Result:
        result = partial(Result, target.tool.server.name, target.tool.name, scenario)
        if reason := _reason_to_skip(scenario, target, self._options):
            return self._record(result("skipped", [reason]))
        async with jobs:
            began = time.monotonic()
            try:
                observed = await self._play(scenario, target)
            except (ScenarioError, ExpressionError, ProcessEnded) as error:
                reason = str(error) or "the proxy stopped by itself"
                return self._record(result("error", [reason], seconds=time.monotonic() - began))
        verdict, reasons, warnings = grade(scenario, observed)
        return self._record(result(verdict, reasons, warnings, observed, time.monotonic() - began))

    async def _play(self, scenario: Scenario, target: Target) -> Observed:
        sample = await Sample.prepare(self._servers, target.tool, target.drill, target.variables)
        ledger = str(self._directory / f"{sample.variables['token']}.db")
        async with open_store(ledger) as store:
            return await Trial(scenario, sample, self._options, store, ledger).play()

    def _record(self, result: Result) -> Result:
        self._report.results.append(result)
        self._progress(self._report)
        return result
