"""A preset: ready-made contracts for a known server, and how they lie under the user's own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import reduce

from onceward.policy.config.contracts import Case, Contract, overlaid
from onceward.policy.config.patterns import is_glob
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.config.types import Model
from onceward.policy.tool_schemas import Schema

Entry = tuple[str, Contract]


class Release(Model):
    version: tuple[int, ...]
    tools: dict[str, Contract]


class Preset(Model):
    signature: dict[str, list[str]]
    """Tools and their arguments. The server must offer one of them, and none of them with other arguments."""
    whole: bool = False
    """Other servers share this one's name and some of its tools, so only one that offers them all is recognised."""
    reads: list[str] = []
    """No globs: a tool that a later version adds may write, whatever it is called."""
    tools: dict[str, Contract]
    """In order: a later entry is laid on an earlier one."""
    since: Release | None = None
    """What holds only from some version of the server on."""
    marked: dict[str, Contract] = {}
    """The parts that alter what is sent."""
    marking: str | None = None
    """What they do, for the user who decides about them."""

    def fits(self, offered: dict[str, Schema], *, named: bool) -> bool:
        if self.whole and not named and not offered.keys() >= {*self.signature, *self.tools}:
            return False
        shared = self.signature.keys() & offered.keys()
        return bool(shared) and all(_takes(offered, tool, self.signature[tool]) for tool in shared)


@dataclass(frozen=True, slots=True)
class Applied:
    """A preset as it applies to one server's present listing."""

    name: str
    preset: Preset
    offered: dict[str, Schema]
    version: tuple[int, ...]
    marks: bool

    def contract_for(self, tool: str, *, marks: bool = True) -> Contract | None:
        preset = self.preset
        if tool in preset.reads:
            return Contract(mode="read")
        layers = (
            preset.tools,
            preset.since.tools if preset.since and self.version >= preset.since.version else {},
            preset.marked if self.marks and marks else {},
        )
        found = [contract for layer in layers for glob, contract in layer.items() if fnmatchcase(tool, glob)]
        return _merged(found) if found else None

    def laid_under(self, tool: str, case: Case | None, entries: Sequence[Entry], own: ResolvedContract) -> list[Entry]:
        """The user's entries with the preset's beneath. `own` is what the user's alone come to."""
        user = own
        # A lookup for the marker would find nothing if the key travelled elsewhere.
        marks = "send_key" not in user.model_fields_set
        base = self.contract_for(tool, marks=marks) or Contract()
        if case and (marks or not case.send_key):
            base = overlaid(base, case)
        base = _without(base, self._unusable(base) | _overruled(base, own))
        if own.mode != "read" and base.mode == "read" and _guarded(own):
            base = overlaid(base, Contract(mode="write", idempotent=True))
        laid = [(tool if tool in self.preset.tools else "*", base), *entries]
        if user.outcomes and base.outcomes:
            # Dropping the preset's rules could record as a success an error that the server does not flag.
            laid.append(("*", Contract(outcomes=[*user.outcomes, *base.outcomes])))
        return laid

    def _unusable(self, base: Contract) -> set[str]:
        """The blocks that need a tool which this server has switched off, or which takes other arguments."""
        undo, unusable = base.rollback, set()
        if not all(_takes(self.offered, lookup.tool, lookup.arguments) for lookup in base.reconcile.lookups):
            unusable.add("reconcile")
        if undo.tool and not _takes(self.offered, undo.tool, undo.arguments):
            unusable.add("rollback")
        return unusable


def loosened(tool: str, base: Contract, entries: Sequence[Entry]) -> list[str]:
    """Where a glob, which may not have been written with this tool in mind, overrides what keeps it safe."""
    found: dict[str, str | None] = {}
    for pattern, entry in entries:
        settle, needed = entry.reconcile.settle, base.reconcile.settle
        for setting, value, weakens in (
            ("mode", entry.mode, entry.mode == "read" and base.mode != "read"),
            ("repeat", entry.repeat, entry.repeat == "run" and not base.idempotent),
            ("idempotent", entry.idempotent, entry.idempotent and not base.idempotent),
            ("resource", entry.resource, base.resource not in (None, entry.resource)),
            ("reconcile.settle", settle, base.reconcile.lookups and (needed is None or (settle or 0) < needed)),
        ):
            if value is not None:
                found[setting] = pattern if weakens and is_glob(pattern) else None
    return [
        f"`{setting}` in the contract for `{pattern}` loosens the preset for {tool}; if that is meant, name the tool"
        for setting, pattern in found.items()
        if pattern and base.mode != "read"
    ]


def _overruled(base: Contract, own: ResolvedContract) -> set[str]:
    """The preset's settings that do not go with the user's, though the user has not set those very fields."""
    user = own
    clashes = {
        # Its `settle` was chosen for its own lookups, and its arguments for its own compensation.
        "reconcile": "lookups" in user.reconcile.model_fields_set,
        "rollback": not user.rollback.model_fields_set.isdisjoint({"strategy", "tool"}),
        "recovery": own.recovery == "person",
        "repeat": base.repeat != "ask" and (user.idempotency_key_required or user.idempotent is False),
    }
    return {name for name, clash in clashes.items() if clash}


def _guarded(own: ResolvedContract) -> bool:
    """Whether the user asked for something that only a write gets."""
    return own.approval is not None or own.idempotency_key_required


def _merged(contracts: Iterable[Contract]) -> Contract:
    return reduce(overlaid, contracts, Contract())


def _without(contract: Contract, names: set[str]) -> Contract:
    return Contract.model_construct(**{name: getattr(contract, name) for name in contract.model_fields_set - names})


def _takes(offered: dict[str, Schema], tool: str, arguments: Iterable[str]) -> bool:
    return tool in offered and offered[tool].properties.keys() >= set(arguments)
