"""Chooses the text by which a step can be found. Whatever is hidden when a step is shown is left out."""

from collections.abc import Iterator
from contextlib import suppress

from onceward.common.values import load
from onceward.policy.redaction import HIDDEN, Redactor
from onceward.policy.replies import Answered
from onceward.policy.step import Step
from onceward.store import redaction
from onceward.store.tables import events, payloads
from onceward.store.tx import Tx

MAX_CHARACTERS = 10_000
"""How much is indexed of a step's arguments, of its result, and of what its lookups found."""
# So many of the arguments, of up to this length, are indexed before all else.
_MAX_SHORT_FIELDS = 10
_MAX_SHORT_FIELD = 200
# Of a very long history, only this many events are read at each end.
_EVENTS_AT_EACH_END = 50


def of(tx: Tx, step: Step) -> list[str]:
    hide = redaction.redactor(tx, step)
    own_fields = [step.tool, step.end_user, *map(hide, (step.caller_key, step.external_id, step.detail))]
    parts = [own_fields, hide(payloads.intent(tx, step).arguments), _result(tx, step, hide), _findings(tx, step, hide)]
    return [text for part in parts for text in _within_limit(part)]


def _result(tx: Tx, step: Step, hide: Redactor) -> list[object]:
    answered = payloads.reply(tx, step)
    reply = answered.variables() if answered else payloads.reply_variables(tx, step)
    values = [hide(reply["result"]), hide(reply["error"]), hide(_links(answered))]
    # The text is often the same result as JSON, whose escapes would spoil its words.
    text = _parsed_if_json(reply["text"])
    return values if text == reply["result"] else [*values, hide(text)]


def _links(answered: Answered | None) -> list[object]:
    """The URIs of the resources that a result links to or embeds."""
    content = answered.result.get("content") if answered and answered.result else None
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    resources = [block.get("resource", block) for block in blocks]
    return [resource.get("uri") for resource in resources if isinstance(resource, dict)]


def _parsed_if_json(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return load(text)
    return text


def _findings(tx: Tx, step: Step, hide: Redactor) -> list[object]:
    """The objects that lookups found, and the ids that replies and people gave, which later ones may have replaced."""
    if step.attempts <= 1 and not step.doubt_attempt:
        return []
    found: list[object] = []
    for event in events.both_ends(tx, step, _EVENTS_AT_EACH_END):
        found += [hide(event.data.get("external_id")), hide(event.data.get("candidates"))]
    return found


def _within_limit(value: object) -> list[str]:
    """Return the texts in a value, up to the limit. Short ones come first, so that a long one crowds out no id."""
    room = MAX_CHARACTERS
    chosen = []
    for text in dict.fromkeys([*_short_fields(value), *sorted(dict.fromkeys(_texts(value)), key=len)]):
        if room <= 0:
            break
        chosen.append(text[:room].replace(HIDDEN, " "))
        room -= len(text)
    return chosen


def _short_fields(value: object) -> list[str]:
    """An object's own short texts, such as a title, which the many shorter cells of a table would crowd out."""
    fields = value.values() if isinstance(value, dict) else ()
    short = [field for field in fields if isinstance(field, str) and len(field) <= _MAX_SHORT_FIELD]
    return short[:_MAX_SHORT_FIELDS]


def _texts(value: object) -> Iterator[str]:
    values = [value]
    # The list grows as it is read, by the contents of each object and list in it.
    for each in values:
        if isinstance(each, dict):
            # The name of a field says nothing about one write, but a key such as a path or an id does.
            yield from (name for name in each if not (name.isascii() and name.replace("_", "").isalpha()))
            values += each.values()
        elif isinstance(each, list):
            values += each
        elif each is not None and not isinstance(each, bool):
            yield str(each)
