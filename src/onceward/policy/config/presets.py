"""A preset: ready-made contracts for a known server, and how they combine with the user's own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from onceward.common.json_schema import Schema
from onceward.policy.config.contracts import Case, Contract
from onceward.policy.config.layering import Layer, merged, overlaid
from onceward.policy.config.patterns import is_glob
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.config.types import Model
from onceward.policy.kinds.kind import HARMLESS_KINDS


class Release(Model):
    """Contracts that hold only from this version of the server on."""

    version: tuple[int, ...]
    tools: dict[str, Contract]


class Preset(Model):
    """The contents of one preset's file."""

    signature: dict[str, list[str]]
    """Tools and their arguments. The server must offer at least one of them, and each with these arguments."""
    whole: bool = False
    """Other servers share this one's name and some of its tools, so only one that offers them all is recognised."""
    reads: list[str] = []
    """The tools that only read. Globs are not allowed, since a tool that a later version adds may write."""
    tools: dict[str, Contract]
    """Contracts by name or glob. A later entry overrides an earlier one."""
    since: Release | None = None
    marked: dict[str, Contract] = {}
    """The settings that alter what is sent, as by adding a marker. They apply only if the user names the preset."""
    marking: str | None = None
    """What the `marked` settings do, in words for the user who decides about them."""

    def fits(self, offered: dict[str, Schema], *, named: bool) -> bool:
        """Whether this is the preset for a server with these tools. `named` says that the user asked for it."""
        offers_all = offered.keys() >= {*self.signature, *self.tools}
        if self.whole and not named and not offers_all:
            return False
        shared = self.signature.keys() & offered.keys()
        return bool(shared) and all(_accepts(offered, tool, self.signature[tool]) for tool in shared)


@dataclass(frozen=True, slots=True)
class Applied:
    """A preset as it applies to the tools that one server lists now."""

    name: str
    preset: Preset
    offered: dict[str, Schema]
    """The input schema of each of the server's tools."""
    version: tuple[int, ...]
    """The server's version."""
    marks: bool
    """Whether the preset's `marked` settings apply."""

    def contract_for(self, tool: str, *, marks: bool = True) -> Contract | None:
        """What the preset alone says about a tool, or None if it does not know the tool."""
        preset = self.preset
        if tool in preset.reads:
            return Contract(mode="read")
        sections = [preset.tools]
        if preset.since and self.version >= preset.since.version:
            sections.append(preset.since.tools)
        if self.marks and marks:
            sections.append(preset.marked)
        found = [contract for section in sections for glob, contract in section.items() if fnmatchcase(tool, glob)]
        return merged(found) if found else None

    def laid_under(self, tool: str, case: Case | None, layers: Sequence[Layer], alone: ResolvedContract) -> list[Layer]:
        """Return the user's layers with the preset's beneath them.

        `case` is the preset's case that applies to the call, and `alone` is what the user's layers resolve to by
        themselves.
        """
        user = merged(layer.contract for layer in layers)
        # The preset's lookup for its marker would find nothing if the user sends the key somewhere else.
        marks = "send_key" not in user.model_fields_set
        base = self.contract_for(tool, marks=marks) or Contract()
        if case and (marks or not case.send_key):
            base = overlaid(base, case)
        base = _without(base, self._unusable(base) | _overruled(base, user, alone))

        needs_a_step = bool(alone.approval) or alone.idempotency_key_required
        if base.mode == "read" and alone.mode != "read" and needs_a_step:
            # The user asked for something that only a write gets. The preset still knows that a repeat is harmless.
            base = overlaid(base, Contract(mode="write", kind="read"))

        combined = [Layer(tool if tool in self.preset.tools else "*", base, by_user=False), *layers]
        if user.outcomes and base.outcomes:
            # Dropping the preset's rules could record as a success an error that the server does not flag.
            combined.append(Layer("*", Contract(outcomes=[*user.outcomes, *base.outcomes])))
        return combined

    def _unusable(self, base: Contract) -> set[str]:
        """The blocks that need a tool which this server has switched off, or which takes other arguments."""
        unusable = set()
        if not all(_accepts(self.offered, lookup.tool, lookup.arguments) for lookup in base.reconcile.lookups):
            unusable.add("reconcile")
        if base.rollback.tool and not _accepts(self.offered, base.rollback.tool, base.rollback.arguments):
            unusable.add("rollback")
        return unusable


def loosened(tool: str, base: Contract, layers: Sequence[Layer]) -> list[str]:
    """Warn of each setting in which a glob, perhaps not written with this tool in mind, weakens the preset's."""
    if base.mode == "read":
        return []
    # For each setting, the glob that weakens it, or None if the highest layer that sets it is no such glob.
    culprits: dict[str, str | None] = {}
    for pattern, contract, _ in layers:
        for setting, weakens in _safety_settings(contract, base).items():
            culprits[setting] = pattern if weakens and is_glob(pattern) else None
    return [
        f"`{setting}` in the contract for `{pattern}` loosens the preset for {tool}; if that is meant, name the tool"
        for setting, pattern in culprits.items()
        if pattern
    ]


def _safety_settings(contract: Contract, base: Contract) -> dict[str, bool]:
    """For each setting of `contract` that bears on duplicates, whether it is weaker than the preset's `base`."""
    weakens = {}
    may_repeat = base.kind in HARMLESS_KINDS
    if contract.mode is not None:
        weakens["mode"] = contract.mode == "read"
    if contract.kind is not None:
        weakens["kind"] = contract.kind not in ("create", base.kind) and not may_repeat
    if contract.repeat is not None:
        weakens["repeat"] = contract.repeat == "run" and not may_repeat
    if contract.idempotent is not None:
        weakens["idempotent"] = contract.idempotent and not may_repeat
    if contract.resource is not None:
        weakens["resource"] = base.resource not in (None, contract.resource)
    if contract.reconcile.settle is not None:
        too_short = base.reconcile.settle is None or contract.reconcile.settle < base.reconcile.settle
        weakens["reconcile.settle"] = bool(base.reconcile.lookups) and too_short
    return weakens


def _overruled(base: Contract, user: Contract, alone: ResolvedContract) -> set[str]:
    """The preset's settings that do not go with the user's, though the user has not set those very fields."""
    user_forbids_repeats = user.idempotency_key_required or user.idempotent is False
    clashes = {
        # The preset's `settle` was chosen for its own lookups, and its arguments for its own compensation.
        "reconcile": "lookups" in user.reconcile.model_fields_set,
        "rollback": not user.rollback.model_fields_set.isdisjoint({"strategy", "tool"}),
        "recovery": alone.recovery == "person",
        "repeat": user.kind is not None or (base.repeat != "ask" and user_forbids_repeats),
        "kind": user_forbids_repeats or user.repeat is not None or user.idempotent is not None,
        "mode": user.kind is not None,
    }
    return {name for name, clash in clashes.items() if clash}


def _without(contract: Contract, names: set[str]) -> Contract:
    kept = {name: getattr(contract, name) for name in contract.model_fields_set - names}
    return Contract.model_construct(**kept)


def _accepts(offered: dict[str, Schema], tool: str, arguments: Iterable[str]) -> bool:
    """Whether the server has this tool, and the tool has all of these arguments."""
    return tool in offered and offered[tool].properties.keys() >= set(arguments)
