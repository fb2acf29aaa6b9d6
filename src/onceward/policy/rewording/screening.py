"""Find which of many earlier calls a call resembles, at a fraction of the cost of comparing it with each.

The quick tests here rule out only what `compare` would, so they change no verdict.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from onceward.policy.rewording.calls import Resemblance, resembles
from onceward.policy.rewording.fields import MAX_CHANGED_FIELDS, Arguments
from onceward.policy.rewording.texts import share_a_subject


class Earlier(NamedTuple):
    number: int
    arguments: Arguments
    needed: Resemblance
    """How closely a call must resemble it to be of interest."""


class Screen:
    def __init__(self, calls: Iterable[Earlier]) -> None:
        self._by_form: dict[Hashable, list[Earlier]] = {}
        self._others: list[Earlier] = []
        for call in calls:
            if call.needed == "nearly_identical":
                self._by_form.setdefault(call.arguments.form, []).append(call)
            else:
                self._others.append(call)

    def resembled_by(self, later: Arguments) -> list[int]:
        """Return the numbers of the earlier calls that this one resembles as closely as they need."""
        calls = self._others + self._by_form.get(later.form, []) if self._by_form else self._others
        calls = _without_other_identifiers(calls, later)
        calls = [call for call in calls if not _have_other_subjects(call.arguments, later)]
        return [call.number for call in calls if resembles(call.arguments, later, call.needed)]


def _without_other_identifiers(calls: list[Earlier], later: Arguments) -> list[Earlier]:
    for path, field in later.fields.items():
        if calls and (ours := field.identifying_tokens):
            calls = [
                call
                for call in calls
                if (theirs := call.arguments.identifiers.get(path)) is None or theirs <= ours or ours <= theirs
            ]
    return calls


def _have_other_subjects(earlier: Arguments, later: Arguments) -> bool:
    """Whether the calls' texts are about other things, and their other fields are too weak to link them."""
    has_texts = False
    for path, ours in later.fields.items():
        theirs = earlier.fields.get(path)
        if theirs is None or (ours.is_weak and ours.values == theirs.values):
            continue
        if ours.subject and theirs.subject:
            if share_a_subject(ours.subject, theirs.subject) or ours.wording == theirs.wording:
                return False
            has_texts = True
        elif not (ours.is_one_setting and theirs.is_one_setting):
            return False
    return has_texts and len(later.fields) <= MAX_CHANGED_FIELDS
