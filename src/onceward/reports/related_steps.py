"""The other steps that an approver should know of: the same write again, and other versions of it."""

from typing import NamedTuple

from onceward.common.values import Json
from onceward.policy import rewording
from onceward.policy.kinds.words import word_set
from onceward.policy.rewording.roles import Role, role_of
from onceward.policy.step import Step
from onceward.reports import differences, edits, operator_text
from onceward.reports.value_view import Labelled
from onceward.store import redaction
from onceward.store.tables import payloads
from onceward.store.tables.steps import neighbours
from onceward.store.tx import Tx

MAX_COMPARISONS = 3
# Two texts with this many different lines, and this share of them in common, are versions of one file or message.
_MANY_LINES = 10
_MOST_LINES = 0.8
# The last words of the names of fields that say how much or when. A correction changes these, and stays the same write.
_MEASURES = word_set("amount cents price total cost quantity qty count date time at start end due deadline")


class Version(NamedTuple):
    """Another step of the same caller and tool, which may be an earlier or a corrected form of the same call."""

    step: Step
    differences: Labelled
    """It has no items if the arguments are the same and the step has left no effect, as after a denial."""

    @property
    def title(self) -> str:
        lead = "Changes from" if self.differences.items else "The same arguments as"
        return f"{lead} step {self.step.id} ({operator_text.status(self.step)})"


class Related(NamedTuple):
    identical: list[Step]
    """The steps that make the very same write, and have had an effect or still may."""
    versions: list[Version]


def find(tx: Tx, step: Step, arguments: Json) -> Related:
    same = neighbours.same_writes(tx, [step])[step.id]
    known = {other.id for other in same}
    versions: list[Version] = []
    for other in neighbours.of_same_requester(tx, step):
        if other.id in known or len(versions) == MAX_COMPARISONS:
            continue
        their_arguments = payloads.intent(tx, other).arguments
        has_same_key = step.caller_key is not None and other.caller_key == step.caller_key
        if not their_arguments or not (has_same_key or _are_versions(their_arguments, arguments, other, step)):
            continue
        redact = redaction.redactor(tx, other, step)
        if isinstance(redact, redaction.HideEverything):
            # Even the names of the arguments that differ may be among what must be hidden.
            continue
        found = differences.compare(their_arguments, arguments, redact, their_key=other.key, our_key=step.key)
        if found.items or other.left_no_effect:
            versions.append(Version(other, found))
        else:
            same.append(other)
    return Related(same, versions)


def _are_versions(theirs: Json, ours: Json, their_step: Step, our_step: Step) -> bool:
    """Whether one call could be the other in other words, or with another amount or date."""
    theirs = _what_it_is_about(theirs, their_step.key)
    ours = _what_it_is_about(ours, our_step.key)
    shared = theirs.keys() & ours.keys()
    if not shared:
        return False
    # Equal fields are left out, or any two emails to one person, and any two edits of one file, would be compared.
    changed = sorted(name for name in shared if theirs[name] != ours[name])
    if all(_share_most_lines(theirs[name], ours[name]) for name in changed):
        return True
    likeness = rewording.compare(_only(changed, theirs), _only(changed, ours))
    # That gives short texts the benefit of the doubt. A comparison needs a sign that they are about the same thing.
    texts = [name for name in changed if isinstance(ours[name], str) and role_of(name, [ours[name]]) is Role.TEXT]
    if likeness == "possible_rewording" and texts:
        return rewording.only_rewords_text(_only(texts, theirs), _only(texts, ours))
    return likeness != "different"


def _share_most_lines(theirs: object, ours: object) -> bool:
    if not (isinstance(theirs, str) and isinstance(ours, str)):
        return False
    their_lines, our_lines = set(theirs.split("\n")), set(ours.split("\n"))
    line_count = max(len(their_lines), len(our_lines))
    return line_count >= _MANY_LINES and len(their_lines & our_lines) >= _MOST_LINES * line_count


def _only(names: list[str], arguments: Json) -> rewording.Arguments:
    return rewording.Arguments({name: arguments[name] for name in names})


def _what_it_is_about(arguments: Json, key: str) -> Json:
    """Leave out the fields that say how much or when, and the step's own key."""
    kept: Json = {}
    for name, value in arguments.items():
        if isinstance(value, dict):
            kept[name] = _what_it_is_about(value, key)
        elif _MEASURES.isdisjoint(edits.name_words(name)[-1:]):
            kept[name] = value.replace(key, "") if isinstance(value, str) else value
    return kept
