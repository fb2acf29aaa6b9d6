"""How steps and their events read to an operator, the same in the terminal, the console and exports.

Everything returned is plain text on one line, with control characters spelled out.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from string import Formatter
from typing import Any, NamedTuple

from onceward.common.values import Json, shown, visible
from onceward.policy.step import FOREVER, Step


class Choice(NamedTuple):
    label: str
    meaning: str


CHOICES = {
    "applied": Choice("It took effect", "Confirm it, and attach the object that it made."),
    "not-applied": Choice("It had no effect", "Fail it, so that the same call can run."),
    "retry": Choice("Retry", "Send it again. If it did take effect, this can duplicate it."),
    "stop": Choice("Stop", "Send nothing more. A doubt still blocks its repeats."),
    "follow-up": Choice("Follow up", "Stop, and raise the contract's follow-up task and webhooks."),
}

# What a choice means where nothing is in doubt, by the step's state.
_MEANINGS = {
    ("approved", "stop"): "Withdraw it, so that it is never sent.",
    ("failed", "retry"): "Send it now. It has had no effect, so this duplicates nothing.",
    ("failed", "stop"): "Leave it failed and take it out of the queue. The same call can then run.",
    ("confirmed", "stop"): "Take it out of the queue. The duplicates stay at the server until you remove them.",
}

# Each part is left out if the event lacks a field that it names.
_EVENTS: dict[str, tuple[str, ...]] = {
    "tool_policy_decision": ("{decision}",),
    "approval_requested": (
        "Approval {approval_id} requested",
        ": {why}",
        "; needs the role {role}",
        "; expires {expires}",
    ),
    "approval_granted": ("Approved by {by} in the {via}", ": {note}"),
    "approval_denied": ("Denied by {by} in the {via}", ": {note}"),
    "approval_declined": ("Declined in the client of {by}; it can still be approved elsewhere",),
    "approval_expired": ("Expired: nobody approved it in time",),
    "contract_changed": ("Its contract changed from version {old} to {new}",),
    "step_dispatched": ("Attempt {attempt} recorded for sending",),
    "tool_execution": ("Attempt {attempt} {outcome}", "{late}", ", giving {external_id}", ": {detail}"),
    "retry_scheduled": ("Another attempt scheduled in {delay}", " ({reason})"),
    "resend_stopped": ("Not sent again", ": {detail}"),
    "step_failed": ("Failed with no effect", " ({reason})", ": {detail}"),
    "step_confirmed": ("Confirmed on that word", " as {external_id}"),
    "reconciliation_started": ("In doubt", ": {doubt}"),
    "lookup_requested": ("{by} asked for another lookup, in the {via}",),
    "verification_result": (
        *("Lookup {lookup}", " {query}", " {finding}", " ({external_id})", "{basis}", ": {error}"),
    ),
    "write_absent": ("Absent: still not found after the settling time", " of {settle}"),
    "reconciled": ("Confirmed by the lookup", " as {external_id}"),
    "partial_effect": ("Only part of it took effect", ": {detail}"),
    "duplicate_detected": ("Duplicate found: {extra} more than there should be", ", through step {successor}"),
    "recovery_approval_requested": (
        *("Handed to a person", " with the role {required_role}", ", under approval {original_approval_id}"),
    ),
    "recovery_decision": ("{by} decided in the {via}: {decision}", " ({note})"),
    "agent_report": ("The agent ({by}) reported that it {finding}", ": {evidence}"),
    "follow_up_requested": ("Follow-up requested", ", as {no_compensation}", "; its task could not be made: {error}"),
    "compensation_requested": ("Undo requested", " by {by} in the {via}"),
    "compensation_confirmed": ("Undone by step {compensation}",),
    "letter_revived": ("{by} had the dead letter {outbox} delivered again, in the {via}",),
    "call_joined": ("The call came again", " with the key {caller_key}", " and joined this step"),
    "call_stopped": ("Another call", " with the key {caller_key}", " was stopped: {answer}"),
    "result_replayed": ("Its result was replayed; nothing was sent",),
    "caller_left": ("Its caller left without an answer",),
    "process_lost": ("The proxy that had it (process {process}) died",),
    "input_requested": ("The server asked the caller for input",),
    "input_received": ("The server's question was closed", ": {error}"),
}
_WORDS: dict[str, dict[object, str]] = {
    "decision": {"allow": "Allowed by its contract", "approval_required": "Held for approval"},
    "via": {"cli": "terminal"},
    "late": {True: " (a late reply)"},
    "outcome": {
        "success": "succeeded",
        "validation_failure": "was refused as invalid",
        "permission_denied": "was refused permission",
        "retryable_failure": "failed with no effect",
        "side_effect_unknown": "ended with its effect unknown",
        "partial_side_effect": "took effect in part",
    },
    "doubt": {
        "grave": "it may have arrived, or still be on its way",
        "mild": "an error does not prove that it had no effect",
    },
    "finding": {
        "found": "found it",
        "several": "found several matches",
        "maybe": "found a match that may be another write's",
        "partial": "found only part of it",
        "none": "found nothing",
        "failed": "failed",
        "applied": "took effect",
        "not_applied": "had no effect",
        "withdrawn": "is withdrawn",
    },
    "basis": {"key": ", by its key", "before": ", absent before the send", "unique": ", where any match will do"},
    "answer": {"ask": "it may be a repeat of this one", "conflict": "it names this write, with other arguments"},
    "reason": {
        "retries_exhausted": "retries exhausted",
        "validation_failure": "invalid",
        "permission_denied": "no permission",
    },
}
_CONFIRMED = {"answered": "confirmed", "reconciled": "reconciled", "attested": "attested", "undone": "undone"}
_DOUBTS = {"partial": "partial", "several": "several matches", "absent": "not found"}


def moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.{0 if seconds >= 10 else 1}f} s".replace(".0 ", " ")


def capital(text: str) -> str:
    """For a clause that stands alone. A name at its start keeps its spelling."""
    return text[0].upper() + text[1:] if text.partition(" ")[0].isalpha() else text


def meaning(step: Step, choice: str) -> str:
    special = None if step.doubt else _MEANINGS.get((step.state, choice))
    return special or CHOICES[choice].meaning


def who_sends(proxies: int) -> str:
    if proxies:
        return "A running proxy that has its server will send it."
    return "No proxy is running; the next one to start with its server will send it."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


_FORMS: dict[str, Callable[[Any], str]] = {"expires": moment, "delay": span, "settle": span}


def sentence(event: str, data: Json) -> str:
    """An event that a later release wrote is shown as it stands."""
    if event not in _EVENTS:
        return visible(event.replace("_", " ").capitalize()) + (f": {shown(data, 1000)}" if data else "")
    words = {name: _word(name, value) for name, value in data.items() if value not in ("", {})}
    parts = [part for part in _EVENTS[event] if all(name in words for _, name, _, _ in Formatter().parse(part) if name)]
    return "".join(part.format_map(words) for part in parts)


def _word(name: str, value: object) -> str:
    if name in _FORMS:
        return _FORMS[name](value)
    if isinstance(value, dict | list):
        return shown(value, 300)
    return _WORDS.get(name, {}).get(value) or visible(str(value))


def status(step: Step) -> str:
    """A step's state and reason in a word or three."""
    reason = step.reason or ""
    match step.state:
        case "planned":
            return "awaiting approval"
        case "approved" if step.escalated:
            return "stranded"
        case "approved":
            return "waiting to resend" if step.attempts else "waiting to send"
        case "dispatched":
            return "sending"
        case "confirmed":
            return "duplicated" if step.duplicates and reason != "undone" else _CONFIRMED.get(reason, "confirmed")
        case "failed":
            return f"failed: {_word('reason', reason)}"
    return "in doubt" + (f": {_DOUBTS[reason]}" if reason in _DOUBTS else "") + (", stopped" if step.dismissed else "")


def tone(step: Step) -> str:
    """`good`, `bad`, `doubt`, `waiting` or `quiet`, for colour."""
    if step.duplicates and not step.left_no_effect:
        return "bad"
    if step.inbox == "person":
        return "doubt"
    if step.left_no_effect:
        return "quiet"
    return {"confirmed": "good", "needs_reconciliation": "doubt"}.get(step.state, "waiting")


def effect(step: Step) -> str:
    """What is known of the world, which is the first thing that an operator wants."""
    if step.reason == "undone":
        return "It took effect, and has been undone."
    if step.duplicates:
        return f"The server holds {counted(step.duplicates, 'duplicate')} of this write."
    if step.blocks_repeats_until == FOREVER:
        return "It had no effect. Its retries are spent, and the same call is refused until a person releases it."
    if step.failed_unnoticed and not step.dismissed:
        return "It had no effect, and whoever queued it has not been told."
    if step.state == "approved" and step.escalated and not step.doubt:
        return "It has had no effect so far, and will be sent if a proxy for its server starts."
    return {
        "applied": "It took effect.",
        "partial": "It took effect in part.",
        "unknown": "Whether it took effect is not known.",
        "none": "It had no effect." if step.final else "It has had no effect so far.",
    }[step.effect]


def spending(run: Json) -> list[tuple[str, str, float | None]]:
    """What a run or branch has spent: of what, how much, and what share of its own limit if it has one."""
    limits = {} if run["parent"] else run["limits"]
    spent = [
        ("calls", run["calls"], limits.get("max_calls")),
        ("writes", run["writes"], limits.get("max_writes")),
        ("cost", run["cost"], limits.get("max_cost")),
        ("subagents", run["subagents"], (limits.get("fanout") or {}).get("subagent_count")),
        ("tokens", run["tokens_used"], run["token_budget"]),
    ]
    return [
        (name, _number(amount), None)
        if most is None
        else (name, f"{_number(amount)} of {_number(most)}", amount / most if most else 1.0)
        for name, amount, most in spent
        if name in ("calls", "writes") or amount or most is not None
    ]


def _number(value: float) -> str:
    return f"{value:,.4f}".rstrip("0").rstrip(".")


def run_status(run: Json) -> str:
    stopped: str = run["stopped"] or "running"
    plain = stopped in ("running", "finished", "abandoned", "waiting_for_person")
    return ("" if plain else "stopped: ") + stopped.replace("_", " ")


_UNRESOLVED = {
    "person": "for a person",
    "duplicate": "with duplicates",
    "recovering": "being reconciled",
    "agent": "left to their callers",
    "stopped": "stopped by a person",
}


def headlines(stats: Json) -> list[tuple[str, str, str]]:
    """The figures that lead, each with a remark."""
    share, by_queue = stats["recovered_share"], stats["unresolved_by_queue"]
    recovered = (
        f"{stats['recovered_by_proxy']:,} by the proxy, {stats['recovered_by_agent']:,} by the agent; "
        f"{stats['needed_a_person']:,} needed a person"
    )
    unresolved = ", ".join(f"{by_queue[kind]:,} {words}" for kind, words in _UNRESOLVED.items() if kind in by_queue)
    oldest = f"; the oldest is {span(stats['oldest_unresolved_seconds'])} old" if by_queue else "no write is in doubt"
    return [
        # Rounded down, so that 100% means all.
        ("Recovered without a person", "n/a" if share is None else f"{int(share * 100 + 1e-9)}%", recovered),
        ("Duplicates found", f"{stats['duplicates']:,}", "writes that a lookup or a late reply showed twice"),
        ("Still unresolved", f"{stats['unresolved']:,}", unresolved + oldest),
        ("Repeats stopped", f"{stats['repeats_stopped']:,}", "calls that were replayed, joined or questioned"),
    ]
