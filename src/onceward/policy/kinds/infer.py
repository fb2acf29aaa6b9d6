"""Infer the kind of a tool's calls from its listing and, where it does several things, from their arguments."""

from onceward.common.values import Json
from onceward.policy.kinds.deciders import find_decider
from onceward.policy.kinds.finding import Finding
from onceward.policy.kinds.kind import Inference
from onceward.policy.kinds.listing import read_listing
from onceward.policy.kinds.purpose import judge_purpose


class ToolKinds:
    """The kinds of one tool's calls. Build it once for each listing, which may be malformed in any way."""

    default: Inference
    """The kind of a call whose arguments do not decide."""

    decided_by: str | None
    """The argument that decides the kind of each call, if there is one."""

    can_create: bool
    """Some call may be a create, among those whose deciding argument is one of its listed choices."""

    def __init__(self, tool: Json) -> None:
        listing = read_listing(tool)
        purpose = judge_purpose(listing)
        self._read_only_hint = listing.read_only_hint
        self._idempotent_hint = listing.idempotent_hint
        self._decider = decider = find_decider(listing, purpose)

        self.default = self._weigh_hints(decider.otherwise if decider else purpose.finding)
        self.decided_by = decider.argument.name if decider else None
        self.can_create = self.default.kind == "create" or (decider is not None and decider.can_create)

    def for_call(self, arguments: Json) -> Inference:
        if self._decider is None:
            return self.default
        argument = self._decider.argument
        value = arguments.get(argument.name)
        return self._weigh_hints(self._decider.judge(argument.default if value is None else value))

    def _weigh_hints(self, finding: Finding) -> Inference:
        """Believe a true hint, unless the call plainly creates. A false hint is often only an SDK's default."""
        if finding.kind == "create" and finding.plain:
            hinted = self._read_only_hint or self._idempotent_hint
            reason = f"{finding.reason}, despite the server's hint" if hinted else finding.reason
            return Inference("create", reason, declared=False, sure=False, only_adds=True)

        # Some servers mark every tool read-only, so the hint alone does not make a read sure.
        sure = finding.kind == "read" and finding.plain
        if self._read_only_hint:
            return Inference("read", "the server marks it read-only", declared=True, sure=sure)
        if self._idempotent_hint and finding.kind != "read":
            return Inference("set", "the server marks it idempotent", declared=True, sure=False)
        return Inference(finding.kind, finding.reason, declared=False, sure=sure)
