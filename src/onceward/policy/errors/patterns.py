"""Regular expressions written as lists of phrases."""

import re


def any_of(*phrases: str) -> re.Pattern[str]:
    """Match any of the phrases anywhere, also inside a word. This suits languages that are written without spaces."""
    return re.compile("|".join(phrases))


def whole_words(*phrases: str) -> re.Pattern[str]:
    """Match any of the phrases where it begins and ends at the edge of a word."""
    return re.compile(rf"\b(?:{'|'.join(phrases)})(?!\w)")
