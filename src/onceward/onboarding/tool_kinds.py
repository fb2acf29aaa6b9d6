"""Each tool's kind with the reason for it, as `init` and `check` show them."""

from collections import defaultdict
from typing import Literal, NamedTuple, get_args

from onceward.capabilities.tool import Tool
from onceward.onboarding.yaml_text import contract_key
from onceward.policy.config import layering
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.config.root import Config
from onceward.policy.kinds.kind import Inference, Kind
from onceward.policy.kinds.listing import read_arguments

Source = Literal["inferred", "preset", "configuration"]


class ToolKind(NamedTuple):
    tool: str
    kind: Kind
    """Where an argument decides the kind of each call, the one that needs the most care."""
    source: Source
    reason: str
    decided_by: str | None
    """The argument that decides the kind of each call, if there is one."""
    by_value: dict[Kind, list[str]]
    """The choices that the tool lists for that argument, under the kind that each gives a call."""
    cases: dict[str, Kind]
    """The conditions of the contract's cases that give a call another kind."""
    override: str
    """The line that states this kind, for the user to put under `tools` and edit."""


def describe(tool: Tool, config: Config) -> ToolKind:
    inferred = most_careful_inference(tool)
    kind = tool.contract_given(inferred).kind
    source, reason = _origin(tool, config, inferred)
    decided_by = tool.kinds.decided_by if source == "inferred" else None
    by_value: dict[Kind, list[str]] = defaultdict(list)
    if decided_by:
        for choice, inference in _inference_by_choice(tool).items():
            by_value[tool.contract_given(inference).kind].append(choice)
    cases = {when: contract.kind for when, contract in tool.variants() if when and contract.kind != kind}
    override = f"{contract_key(tool)}: {{kind: {kind}}}"
    return ToolKind(tool.name, kind, source, reason, decided_by, dict(by_value), cases, override)


def most_careful_inference(tool: Tool) -> Inference:
    """Of the calls that a tool's schema allows, what is inferred about the one that needs the most care."""
    inferences = _inference_by_choice(tool).values()
    return max(inferences, key=lambda inference: get_args(Kind).index(inference.kind), default=tool.kinds.default)


def _inference_by_choice(tool: Tool) -> dict[str, Inference]:
    deciding = [argument for argument in read_arguments(tool.input.schema) if argument.name == tool.kinds.decided_by]
    return {choice: tool.inference_for({argument.name: choice}) for argument in deciding for choice in argument.choices}


def _origin(tool: Tool, config: Config, inferred: Inference) -> tuple[Source, str]:
    """Find the layer that settles a tool's kind, and say how it does."""
    layers = layering.layers_for(config, tool.server.name, tool.name)
    if layering.merged(layer.contract for layer in layers).kind:
        return "configuration", "your contract says so"

    def changes_the_kind(lower: ResolvedContract, higher: ResolvedContract) -> bool:
        """A layer that agrees with the one below still matters if it keeps an argument from deciding."""
        overrules_argument = tool.kinds.decided_by is not None and lower.kind_is_guess and not higher.kind_is_guess
        return lower.kind != higher.kind or overrules_argument

    without_layers = layering.resolve(config, "", [], inferred)
    without_preset = layering.resolve(config, "", layers, inferred)
    if tool.preset and changes_the_kind(without_preset, tool.contract_given(inferred)):
        return "preset", f"the preset `{tool.preset.name}` says so"
    if changes_the_kind(without_layers, without_preset):
        return "configuration", "your contract's other settings imply it"
    return "inferred", inferred.reason
