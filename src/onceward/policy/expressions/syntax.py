"""What can be learned from an expression's text alone. The CEL library does not expose its syntax tree."""

import re
from collections.abc import Mapping
from functools import cache

WHOLE_VALUE = ""
"""Stands among a variable's fields when the expression uses the variable in another way than by taking a field."""

_NOT_CODE = re.compile(
    "|".join(
        [
            # A raw string, in which a backslash escapes nothing.
            r"""(?<!\w)[bB]?[rR](?:\"\"\".*?\"\"\"|'''.*?'''|"[^"]*"|'[^']*')""",
            # A string in triple quotes, and one in single quotes.
            r"""\"\"\"(?:\\.|.)*?\"\"\"|'''(?:\\.|.)*?'''""",
            r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""",
            # A comment, and a field's name in backquotes.
            r"//[^\n]*",
            r"`[^`]*`",
        ]
    ),
    re.DOTALL,
)
# A name that follows no dot, and the field after it if there is one and it is not a method.
_NAME_AND_FIELD = re.compile(r"(?<![\w.])([a-z_]+)\b(?:\.\??(\w++)(?!\s*\())?")


def code_only(source: str) -> str:
    """The expression with spaces in place of its strings, quoted fields and comments. Positions stay the same."""
    return _NOT_CODE.sub(lambda found: " " * len(found[0]), source)


@cache
def names(source: str) -> Mapping[str, set[str]]:
    """The names in an expression, each with the fields that are taken of it. Some may be functions, not variables."""
    code = code_only(source)
    found: dict[str, set[str]] = {}
    for name, field in _NAME_AND_FIELD.findall(code):
        # CEL reads `.args` as `args`. That cannot be told from a field of the same name, so assume the worst.
        follows_a_dot = re.search(rf"\.{name}\b", code)
        found.setdefault(name, set()).add(WHOLE_VALUE if follows_a_dot or not field else field)
    return found
