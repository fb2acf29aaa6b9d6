"""Encoding, hashing and displaying JSON values, and the error for bad input.

There are three encoders. `encode` gives compact ASCII. `dump` and `dumps` give UTF-8 and are faster, so they suit
messages, arguments and results, which may be large. `shown` is for people and models to read.
"""

import hashlib
import json
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

Json = dict[str, Any]

# These escape all but ASCII, because JSON may contain NUL and lone surrogates, which neither database stores as text.
encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_encode_sorted = json.JSONEncoder(separators=(",", ":"), check_circular=False, sort_keys=True).encode


class InputError(Exception):
    """Something that the user gave or set up is wrong. Its message is shown as it is, with no traceback."""


def digest(text: str) -> str:
    """Return the first 128 bits of the text's SHA-256, in hexadecimal."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def fingerprint(*values: object) -> str:
    """Hash JSON values so that key order does not matter, 1 equals 1.0 and large integers stay exact.

    Ledgers hold these hashes, so changing this function changes the ledger's format.
    """
    return digest(_encode_sorted(_normalize_numbers(values)))


def _normalize_numbers(value: object) -> object:
    """Turn floats such as 1.0 into integers, at any depth. Strings are common, so they skip the recursive call."""
    if isinstance(value, dict):
        return {name: item if type(item) is str else _normalize_numbers(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) is str else _normalize_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def visible(text: str, limit: int | None = None) -> str:
    """Make untrusted text safe to display, and cut it after `limit` characters.

    Line breaks and control, invisible and direction-changing characters are replaced with their JSON escapes.
    """
    if limit is not None and len(text) > limit:
        text = text[:limit] + "…"
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else encode(character)[1:-1] for character in text)


def shown(value: object, limit: int | None = None, *, indent: int | None = None) -> str:
    """Return JSON for a person or a model to read. Only unprintable characters are escaped. `limit` is per line."""
    lines = json.dumps(value, ensure_ascii=False, indent=indent).split("\n")
    return "\n".join(visible(line, limit) for line in lines)


def dump(value: object) -> bytes:
    """Encode a value quickly as UTF-8 JSON."""
    try:
        return to_json(value)
    except PydanticSerializationError:  # The value has a lone surrogate, which only the slower encoder can escape.
        return encode(value).encode()


def dumps(value: object) -> str:
    """Return what `dump` does, as text."""
    return dump(value).decode()


def object_or_empty(text: str) -> Json:
    """Parse a stored JSON object. A damaged one reads as empty, so that one bad row does not stop a whole listing."""
    try:
        body = json.loads(text)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}
