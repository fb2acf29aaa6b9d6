"""What one rule concludes, before the server's hints are weighed against it."""

from collections.abc import Iterable
from dataclasses import dataclass

from onceward.policy.kinds.kind import Kind

_CAUTION: dict[Kind, int] = {"read": 0, "set": 1, "act": 2, "create": 3}


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Kind
    reason: str

    plain: bool = False
    """The evidence leaves no doubt. A plain create overrules the server's hints, and a plain read is a sure one."""


def strongest(findings: Iterable[Finding]) -> Finding:
    """Return the finding that calls for the most caution. There must be at least one."""
    return max(findings, key=_caution)


def _caution(finding: Finding) -> tuple[int, bool]:
    # Among reads the doubtful one calls for more caution, and among creates the plain one does.
    tie_break = not finding.plain if finding.kind == "read" else finding.plain
    return _CAUTION[finding.kind], tie_break
