"""Reading the start of a reply's text as JSON, or as Python's way of printing the same values."""

import json
import re

from onceward.common.values import Json

# An error is short, or says what it is in its first fields, so the rest of a long reply is never parsed.
MAX_PARSED = 4096

_decode = json.JSONDecoder(strict=False).raw_decode
_FIELD_NAME = re.compile(r'[{,]\s*"([^"]*)"\s*:\s*')
_SPACE = re.compile(r"\s*")
_PYTHON_START = re.compile(r"[\[{\s]*'")
_PYTHON_TOKEN = re.compile(r"""'(?P<string>(?:[^'\\]|\\.)*+)'?|"(?:[^"\\]|\\.)*+"?|True|False|None""")
_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}


def leading_value(text: str) -> object:
    """Return the object, list or string that the text begins with, or None if it begins with something else.

    An object that is long or was cut short gives the fields that come first.
    """
    if not text.startswith(("{", "[", '"')):
        return None
    head = text[:MAX_PARSED]
    if _PYTHON_START.match(head):
        head = _PYTHON_TOKEN.sub(_as_json, head)
    try:
        value, end = _decode(head)
    except (ValueError, RecursionError):
        return _leading_fields(head) or None
    # A sentence may begin with a quotation or a number in brackets.
    is_sentence = not isinstance(value, dict) and head[end:].strip("` \r\n")
    return None if is_sentence else value


def _as_json(token: re.Match[str]) -> str:
    if token["string"] is not None:
        return json.dumps(token["string"].replace("\\'", "'").replace("\\n", "\n"))
    return _PYTHON_CONSTANTS.get(token[0], token[0])


def _leading_fields(head: str) -> Json:
    fields: Json = {}
    position = 0
    while name := _FIELD_NAME.match(head, position):
        try:
            fields[name[1]], position = _decode(head, name.end())
        except (ValueError, RecursionError):
            # The value that was cut short is kept as text, whose own beginning can be read in turn.
            fields[name[1]] = head[name.end() :].removeprefix('"').replace('\\"', '"')
            break
        if space := _SPACE.match(head, position):
            position = space.end()
    return fields
