"""Compare the ways in which a call points to an element of a web page: a description, or a locator."""

from onceward.policy.kinds.words import name_words, word_set
from onceward.policy.rewording.change import Change
from onceward.policy.rewording.texts import Text, name_other_things
from onceward.policy.rewording.words import stems

# These say what sort of element it is, or belong to a selector's syntax, so unrelated elements share them.
_GENERIC_WORDS = word_set(
    """aria box btn button checkbox class contains data div dropdown element field form get icon input item label link
    locator main menu name option page radio ref role span tab testid text textbox type"""
)
# Shorter words are mostly parts of generated references, such as "e12".
_MIN_WORD = 3


def compare_elements(one: Text, other: Text) -> Change:
    """Two of them are related if they share a telling word, as "Pay button" and "Submit payment" do."""
    if name_other_things(one, other):
        return Change.UNRELATED
    first, second = _telling_stems(one.sample), _telling_stems(other.sample)
    for stem in first:
        if any(stem.startswith(candidate) or candidate.startswith(stem) for candidate in second):
            return Change.RELATED
    return Change.UNRELATED


def _telling_stems(pointer: str) -> set[str]:
    words = [word for word in name_words(pointer) if len(word) >= _MIN_WORD or not word.isascii()]
    return stems(" ".join(word for word in words if word not in _GENERIC_WORDS))
