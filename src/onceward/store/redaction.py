"""Works out what must be hidden wherever a step is shown: its secrets and its contract's `redact` fields."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from onceward.common.values import Json
from onceward.policy.config.stored_form import Unreadable
from onceward.policy.redaction import HIDDEN, Redactor
from onceward.policy.secret_names import is_secrets_tool
from onceward.policy.step import FOLLOW_UP, Step
from onceward.store.tables import contracts, payloads, steps
from onceward.store.tx import Tx

# The fields of a step that can be made from an argument or a result, or quote one.
_QUOTING_FIELDS = ("detail", "external_id", "resource", "caller_key")
# The fields of an event's data that can quote a tool, a caller or a person.
_QUOTING_EVENT_FIELDS = (
    *("detail", "error", "evidence", "query", "candidates", "why", "note", "no_compensation"),
    *("external_id", "caller_key"),
)


class HideEverything(Redactor):
    """The redactor for a step when it cannot be known what to hide."""

    def __init__(self, reason: str) -> None:
        super().__init__([], [])
        self.reason = reason

    def hides_field(self, fields: Json, name: str) -> bool:
        return True

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {HIDDEN: HIDDEN}
        if isinstance(value, list):
            return [HIDDEN]
        return None if value is None else HIDDEN


class _LastRedactor:
    """A page asks for its step's redactor several times, and finding the secrets of a large step takes long."""

    def __init__(self, _: Tx) -> None:
        self._seqs: list[int] = []
        self._redactor: Redactor | None = None

    def for_sources(self, shown: Sequence[Step], names: list[str], values: list[object]) -> Redactor:
        seqs = [step.seq for step in shown]
        if self._redactor is None or seqs != self._seqs or not self._redactor.is_for(names, values):
            self._seqs = seqs
            self._redactor = Redactor(names, values)
        return self._redactor

    def flush(self) -> None:
        pass


def redactor(tx: Tx, *shown: Step, found: Sequence[object] = ()) -> Redactor:
    """Return a redactor for anything that is shown about these steps.

    `found` is what a lookup has just matched, which may hold further values to hide.
    """
    # A compensation or a follow-up task is made from another step, so it also hides what that one hides.
    origins = [origin for step in shown if (origin := _origin(tx, step))]
    sources = [*shown, *origins]
    names: list[str] = []
    for step in sources:
        try:
            names += contracts.redaction_rules(tx, step).redact
        except Unreadable as problem:
            whose = "its stored contract" if step is shown[0] else f"the stored contract of step {step.id}"
            return HideEverything(f"{whose} {problem}")
        if is_secrets_tool(step.tool):
            # Only the name of a tool such as `set_secret` says what its value is.
            names.append("value")

    values = list(found)
    for step in sources:
        intent = payloads.intent(tx, step)
        if intent.unreadable and not intent.fit_to_show:
            # The values to hide are lost, so they cannot be recognised where a reply quotes them.
            return HideEverything(intent.unreadable)
        values += [intent.arguments, intent.params, *_results(tx, step)]
    return Redactor(names, values) if found else tx.buffer(_LastRedactor).for_sources(shown, names, values)


def hidden(step: Step, hide: Redactor) -> Step:
    """Return a copy of a step that is fit to show. It must never be saved or sent."""
    fields = changed_fields(step, hide)
    if isinstance(hide, HideEverything):
        fields["detail"] = hide.reason
    return replace(step, **fields)


def changed_fields(step: Step, hide: Redactor) -> Json:
    """Return the redacted value of each of a step's fields that has something to hide."""
    redacted = {name: hide(getattr(step, name)) for name in _QUOTING_FIELDS}
    return {name: value for name, value in redacted.items() if value != getattr(step, name)}


def event_data(data: Json, hide: Redactor) -> Json:
    return {name: hide(value) if name in _QUOTING_EVENT_FIELDS else value for name, value in data.items()}


def for_showing(tx: Tx, step: Step) -> Step:
    """Like `hidden`. The step's arguments and result, which may be large, are read only if it could quote them."""
    may_quote = any(getattr(step, name) for name in _QUOTING_FIELDS)
    return hidden(step, redactor(tx, step)) if may_quote else step


def arguments(tx: Tx, step: Step) -> Json:
    """Return a step's arguments in a form that is fit to show."""
    redacted: Json = redactor(tx, step)(payloads.intent(tx, step).arguments)
    return redacted


def _results(tx: Tx, step: Step) -> list[object]:
    """Everything that came back for a step and may have a field to hide."""
    reply = payloads.reply_variables(tx, step)
    error_data = (reply["error"] or {}).get("data")
    # A later reply may have replaced the one that the external id came from. So treat the id as the value of each
    # field that its expression names.
    id_expression = contracts.redaction_rules(tx, step).external_id or ""
    id_as_fields = dict.fromkeys(re.findall(r"\w+", id_expression), step.external_id)
    return [reply["result"], reply["text"], error_data, id_as_fields]


def _origin(tx: Tx, step: Step) -> Step | None:
    """The step that this one undoes or follows up, if any."""
    origin_id = step.undoes
    if not origin_id and step.from_outbox and step.caller_key and step.caller_key.startswith(FOLLOW_UP):
        origin_id = step.caller_key.removeprefix(FOLLOW_UP)
    origin = steps.get(tx, origin_id) if origin_id else None
    return origin if origin and origin.tenant == step.tenant else None
