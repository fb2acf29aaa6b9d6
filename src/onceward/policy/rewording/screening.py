"""Find which of many earlier calls a call resembles, at a fraction of the cost of comparing it with each.

The quick tests here rule out only what `compare` would, so they change no verdict.
"""

from collections.abc import Sequence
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
    def __init__(self, calls: Sequence[Earlier]) -> None:
        self._if_nearly_identical = [call for call in calls if call.needed == "nearly_identical"]
        self._if_reworded = [call for call in calls if call.needed != "nearly_identical"]

    def resembled_by(self, later: Arguments) -> list[int]:
        """Return the numbers of the earlier calls that this one resembles as closely as they need."""
        # Identifiers come first, since they cost least and often leave no need to read the call's texts at all.
        strict = _without_other_identifiers(self._if_nearly_identical, later)
        loose = _without_other_identifiers(self._if_reworded, later)
        calls = [call for call in strict if call.arguments.form == later.form]
        calls += [call for call in loose if not _have_other_subjects(call.arguments, later)]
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
