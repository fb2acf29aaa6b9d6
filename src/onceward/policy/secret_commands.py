"""The values that a command puts in a store of secrets, as in `gh secret set NAME --body VALUE`.

The command says that they are secrets, whatever their names. `secret_shapes` searches texts with these patterns.
"""

import re
from collections.abc import Iterator

# The words that make a command one of these, and the options with which a program reads a secret from its input.
START = re.compile(
    r"secrets?[ :](?:set|put|create|add|update|versions add) |create secret |kv (?:put|patch) |put-parameter "
    r"|--(?:password-stdin|with-token)"
)
_WORDS_OF_START = ("secret", "kv p", "put-parameter", "--password-stdin", "--with-token")
# Only this many characters before the start are searched for what is piped into the command.
_MAX_LOOK_BACK = 1000

_REST_OF_COMMAND = re.compile(r"""(?:"(?:[^"\\]|\\.){0,4000}+"|'[^']{0,4000}+'|\\.|[^\n;|&]){0,4000}+""", re.DOTALL)
# Whichever group of a pattern matches last is the value.
_VALUE = r"""(?:\\"((?:[^\\]|\\[^"])*+)|"((?:[^"\\]|\\.)*+)|'([^']*+)|([^\s"'`\\-][^\s"'`\\]*+))"""
_KEY = r"\w[\w./:-]{0,100}+"
_GIVEN_VALUE = re.compile(
    rf"(?<= )(?:(?:--body|-b|--value)[ =]|<<< ?){_VALUE}"
    rf"|(?<= )(?:--(?:labels?|tags?|from-file) \S++"
    rf"""|(?:--from-literal=)?(?:{_KEY}={_VALUE}|["'](?:--from-literal=)?{_KEY}=([^"']*+)))"""
    r"""|"(?:[^"\\]|\\.)*+"|'[^']*+'""",
    re.DOTALL,
)
# A name that is no word of a sentence, and then a value, as in `dotnet user-secrets set Db:Main VALUE`.
_NAME_AND_VALUE = re.compile(rf"""(?<= set )["']?(?![A-Z]?[a-z]++ ){_KEY}["']? (?![a-z]++\b[ .,]|[<>]){_VALUE}""")
_PIPED_VALUE = re.compile(rf"""(?:echo(?: -n)?|printf(?: ["']?%s["']?)?) {_VALUE}\\?["']? ?\|[^\n;|&]*+\Z""")


def may_be_in(text: str) -> bool:
    """A quick test that is false only if `START` is not in the text."""
    return any(word in text for word in _WORDS_OF_START)


def end_of(text: str, start: re.Match[str]) -> int:
    rest = _REST_OF_COMMAND.match(text, start.end())
    return rest.end() if rest else start.end()


def values(text: str, start: re.Match[str], end: int) -> Iterator[tuple[int, int]]:
    """Yield the place of each value that the command from `start` to `end` is given."""
    if start[0] == "put-parameter " and "SecureString" not in text[start.end() : end]:
        return  # AWS keeps ordinary settings with the same command.
    found = [_PIPED_VALUE.search(text, max(start.start() - _MAX_LOOK_BACK, 0), start.start())]
    if not start[0].startswith("--"):
        found += [_NAME_AND_VALUE.match(text, start.end(), end), *_GIVEN_VALUE.finditer(text, start.end(), end)]
    for match in found:
        if match and match.lastindex:
            yield match.span(match.lastindex)
