"""The functions that Onceward adds to CEL's own."""

import html
import json
import re
from typing import Any

from onceward.common.values import fingerprint
from onceward.policy.expressions import work_limits
from onceward.policy.expressions.cel.json_data import check_data
from onceward.policy.expressions.cel.library import regexes
from onceward.policy.expressions.cel.overloads import define, defines
from onceward.policy.expressions.errors import ExpressionError

define("digest", "string -> dyn", fingerprint)


@defines("json", "string -> dyn")
def _parse_json(text: str) -> Any:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise ExpressionError(f"the text is not JSON: {error}") from None
    check_data(value)
    return value


@defines("unescape", "string -> dyn")
def _unescape(text: str) -> str:
    try:
        return html.unescape(text)
    except ValueError:
        raise ExpressionError("the text has an entity with too many digits") from None


@defines("squash", "string -> dyn")
def _squash(text: str) -> str:
    """Letters and digits only, so that text still compares equal after a server has reworked its spacing or markup."""
    return re.sub(r"[\W_]+", "", text.casefold())


@defines("findAll", "string, string -> dyn")
def _find_all(text: str, pattern: str) -> list[Any]:
    """For each match: its text if the pattern has no group, its one group, or a list of its groups."""
    work_limits.check_pattern(pattern)
    compiled = regexes.compiled(pattern)
    with work_limits.timeout() as seconds:
        matches = compiled.findall(text, timeout=seconds)
    return [list(found) if isinstance(found, tuple) else found for found in matches]


@defines("replaceEach", "string, list -> dyn")
def _replace_each(text: str, pairs: list[Any]) -> str | None:
    """Replace the first occurrence for each pair in turn. None if one does not occur."""
    for pair in pairs:
        work_limits.check_time()
        match pair:
            case [str(old), _] if old not in text:
                return None
            case [str(old), str(new)]:
                text = text.replace(old, new, 1)
            case _:
                raise ExpressionError("`replaceEach` needs pairs of strings")
    return text
