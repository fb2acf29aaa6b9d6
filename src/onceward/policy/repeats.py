"""Which calls are the same call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.step import Step

KeyKind = Literal["typed", "program"]
RepeatRule = Literal[
    "known_key",
    "same_identity",
    "program_key",
    "repeatable",
    "unfinished",
    "unseen",
    "new_key",
    "no_key",
    "reworded",
    "new",
]


@dataclass(slots=True)
class Known:
    """What the ledger holds that bears on a call."""

    keyed: Step | None = None
    same_identity: Step | None = None
    twins: Sequence[Step] = ()
    """Newest first: the open twins, the last one, the last confirmed one and the last in this submission."""
    twin_is_latest: bool = False
    """The last confirmed twin is still this principal's latest write to its server, or with `repeat: run` its tool."""
    submission: str | None = None
    """The call's run, if that stands for an outside submission which may be delivered again."""
    alerts: Sequence[Step] = ()
    """Steps that may have misled the caller, and have stopped no call but this one."""


class Decision(NamedTuple):
    action: Literal["run", "replace", "join", "ask", "conflict", "block"]
    rule: RepeatRule
    steps: Sequence[Step] = ()


def decide(call: Step, key: KeyKind | None, known: Known, contract: ResolvedContract, now: float) -> Decision:
    """`call` is the step that the call would become, and `key` says what kind of key it carries."""
    named: dict[RepeatRule, Step | None] = {"known_key": known.keyed, "same_identity": known.same_identity}
    for rule, match in named.items():
        if match and not match.left_no_effect and (decision := _named(call, key, match, rule)):
            return decision

    decision = _unnamed(call, key, known, contract, now)
    if decision.action == "run":
        held = [twin for twin in known.twins if (twin.blocks_repeats_until or 0) > now and twin.route == call.route]
        if held:
            return Decision("block", decision.rule, held[:1])
    return decision


def _named(call: Step, key: KeyKind | None, match: Step, rule: RepeatRule) -> Decision | None:
    if match.principal != call.principal:
        return Decision("conflict", rule)
    if match.route != call.route:
        return None if rule == "same_identity" and key and match.repeat_notice_given else Decision("ask", rule, [match])
    if match.call_hash == call.call_hash:
        return Decision("join", rule, [match])
    if rule == "same_identity" and match.state in ("planned", "approved") and match.attempts == match.unsent_attempts:
        return Decision("replace", rule, [match])
    return Decision("conflict", rule, [match])


def _unnamed(call: Step, key: KeyKind | None, known: Known, contract: ResolvedContract, now: float) -> Decision:
    if key == "program":
        return Decision("run", "program_key")

    twins = [
        twin
        for twin in known.twins
        if not twin.left_no_effect and not (key and twin.repeat_notice_given and twin.route != call.route)
    ]
    if contract.repeat == "run":
        for twin in twins:
            unseen = twin.outcome_seen_at is None and (
                twin.state != "needs_reconciliation" or not twin.repeat_notice_given
            )
            # Once a later call has set something else, its result no longer says how things stand.
            current = not twin.final or (known.twin_is_latest and twin is next(it for it in twins if it.final))
            if twin.approval and unseen and current and twin.route == call.route:
                return Decision("join", "repeatable", [twin])
        return Decision("run", "repeatable")

    if twins and (decision := _repeated(call, key, twins, known, contract, now)):
        return decision
    others = [step for step in known.alerts if step.call_hash != call.call_hash]
    # Each of them stops one call, so that several retries at once are each stopped.
    asked = not others or any(step.stopped_call_hash == call.call_hash for step in others)
    return Decision("run", "new") if asked else Decision("ask", "reworded", others)


def _repeated(
    call: Step, key: KeyKind | None, twins: list[Step], known: Known, contract: ResolvedContract, now: float
) -> Decision | None:
    def join(rule: RepeatRule, twin: Step, allowed: bool = True) -> Decision:
        return Decision("join" if allowed and twin.route == call.route else "ask", rule, [twin])

    def recent(twin: Step, moment: float) -> bool:
        return now - moment <= contract.repeat_window or (
            known.submission is not None and twin.root == known.submission
        )

    unresolved = [twin for twin in twins if not twin.final]
    # Only a doubt that the agent could have resolved by itself lapses. Any other blocks until a person decides.
    lapsed = [twin for twin in unresolved if twin.ordinary_error and not (twin.dismissed or recent(twin, twin.changed))]
    for twin in unresolved:
        if twin not in lapsed:
            return join("unfinished", twin)
    for twin in lapsed:
        if not twin.repeat_notice_given:
            return Decision("ask", "unfinished", [twin])

    confirmed = [twin for twin in twins if twin.final]
    for twin in confirmed:
        if twin.outcome_seen_at is None:
            return join("unseen", twin, recent(twin, twin.changed))
    for twin in confirmed if contract.repeat != "run_if_seen" else ():
        if twin.outcome_seen_at is not None and recent(twin, twin.outcome_seen_at):
            if key:
                return Decision("run", "new_key") if twin.repeat_notice_given else Decision("ask", "new_key", [twin])
            latest = twin is confirmed[0] and known.twin_is_latest
            return join(
                "no_key", twin, contract.repeat == "replay" or (contract.repeat == "replay_if_latest" and latest)
            )
    return Decision("run", "unfinished") if lapsed else None
