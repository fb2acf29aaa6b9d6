"""Split names and prose into lowercase words."""

import re

_CAMEL_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_LETTERS = re.compile(r"[^\W\d_]+")

# Pairs whose meaning differs from that of their first word. Each is read as one word.
_PHRASES = {
    ("back", "up"): "backup",
    ("call", "this"): "this",  # "Call this tool when ..." says nothing about what the tool does.
    ("check", "in"): "checkin",
    ("check", "out"): "checkout",
    ("find", "replace"): "replace",
    ("graph", "ql"): "graphql",
    ("hang", "up"): "hangup",
    ("log", "in"): "login",
    ("log", "into"): "login",
    ("log", "out"): "logout",
    ("look", "up"): "lookup",
    ("looks", "up"): "lookup",
    ("read", "only"): "readonly",
    ("roll", "back"): "rollback",
    ("search", "replace"): "replace",
    ("set", "up"): "setup",
    ("shut", "down"): "shutdown",
    ("sign", "in"): "login",
    ("sign", "out"): "logout",
    ("sign", "up"): "signup",
    ("top", "up"): "topup",
}


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def name_words(name: str) -> list[str]:
    """Split a name in any style, such as `create_issue`, `createIssue` or `API-issues.create`."""
    return prose_words(_CAMEL_BOUNDARY.sub(" ", name))


def prose_words(text: str) -> list[str]:
    words: list[str] = []
    for word in _LETTERS.findall(text.lower()):
        if words and (phrase := _PHRASES.get((words[-1], word))):
            words[-1] = phrase
        else:
            words.append(word)
    return words


def with_singulars(words: list[str]) -> frozenset[str]:
    """Return the words and their likely singular forms, so that a list of nouns need not hold plurals."""
    singulars = [word[:-3] + "y" if word.endswith("ies") else word.removesuffix("s") for word in words]
    return frozenset(words + singulars)
