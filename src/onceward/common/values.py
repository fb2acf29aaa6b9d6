"""JSON values: how they are compared, stored and shown.

JSON for what may be large: messages, arguments and results.
"""

import hashlib
import json
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

Json = dict[str, Any]

# ASCII output, because NUL and lone surrogates are legal JSON that neither database holds as text.
encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_encode_sorted = json.JSONEncoder(separators=(",", ":"), check_circular=False, sort_keys=True).encode


class InputError(Exception):
    """Something that the user gave or set up is wrong. The message is whole, and is shown with no traceback."""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def fingerprint(*values: object) -> str:
    """Hash JSON values so that key order does not matter, 1 equals 1.0 and large integers stay exact.

    Ledgers hold these hashes, so changing this function changes the ledger's format.
    """
    return digest(_encode_sorted(_whole_numbers(values)))


def _whole_numbers(value: object) -> object:
    if isinstance(value, dict):
        return {name: item if type(item) is str else _whole_numbers(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) is str else _whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def visible(text: str, limit: int | None = None) -> str:
    """Spell out control, invisible and direction-changing characters, line breaks included."""
    if limit is not None and len(text) > limit:
        text = text[:limit] + "…"
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else encode(character)[1:-1] for character in text)


def shown(value: object, limit: int | None = None, *, indent: int | None = None) -> str:
    """JSON for a person or a model to read: letters stay letters, and nothing can hide."""
    lines = json.dumps(value, ensure_ascii=False, indent=indent).split("\n")
    return "\n".join(visible(line, limit) for line in lines)


def dump(value: object) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError:  # A lone surrogate, which only the slower encoder can escape.
        return encode(value).encode()


def dumps(value: object) -> str:
    return dump(value).decode()
