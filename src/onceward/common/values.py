"""Encoding, hashing and displaying JSON values, and the error for bad input.

There are three encoders. `encode` gives compact ASCII. `dump` and `dumps` give UTF-8 and are faster, so they suit
messages, arguments and results, which may be large. `shown` is for people and models to read.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    import regex

Json = dict[str, Any]

# These escape all but ASCII, because JSON may contain NUL and lone surrogates, which neither database stores as text.
encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_encode_sorted = json.JSONEncoder(separators=(",", ":"), check_circular=False, sort_keys=True).encode
_dump = msgspec.json.Encoder().encode
_dump_sorted = msgspec.json.Encoder(order="sorted").encode

# Python writes a float with an exponent if it is nearer to zero than this.
_LEAST_WITHOUT_EXPONENT = 1e-4
_TYPES_WITHOUT_FLOATS = frozenset((str, int, bool, type(None)))

_ASCII_CONTROLS = re.compile(r"[\x00-\x1f\x7f]+")
# Unicode's marks around a text whose direction is that of its own first letter.
_ISOLATE = "\u2068"
_END_ISOLATE = "\u2069"


class InputError(Exception):
    """Something that the user gave or set up is wrong. Its message is shown as it is, with no traceback."""


class UnusualFloat(float):
    """A float that msgspec would write differently from Python, such as NaN, which it turns into null.

    msgspec refuses subclasses, so a value that holds one of these is left to Python's own encoder.
    """

    __slots__ = ()


def exact_float(number: str | float) -> float:
    """Return the number as a float that `dump` keeps, even if it is NaN or infinite."""
    value = float(number)
    return value if math.isfinite(value) else UnusualFloat(value)


def digest(text: str | bytes) -> str:
    """Return the first 128 bits of the text's SHA-256, in hexadecimal."""
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()[:32]


def fingerprint(*values: object) -> str:
    """Hash JSON values so that key order does not matter, 1 equals 1.0 and large integers stay exact.

    Ledgers hold these hashes, so changing this function changes the ledger's format.
    """
    normalized = _normalize_numbers(values)
    try:
        encoded = _dump_sorted(normalized)
    except (TypeError, ValueError):
        return digest(_encode_sorted(normalized))
    # The hash is of what Python's encoder writes. The faster one agrees, except that Python escapes DEL and beyond.
    is_same = encoded.isascii() and b"\x7f" not in encoded
    return digest(encoded if is_same else _encode_sorted(normalized))


def _normalize_numbers(value: object) -> object:
    """Turn floats such as 1.0 into integers, at any depth, and mark each `UnusualFloat`."""
    if isinstance(value, float):
        if value.is_integer():
            return int(value)
        return value if _LEAST_WITHOUT_EXPONENT <= abs(value) < math.inf else UnusualFloat(value)
    if isinstance(value, dict):
        fields = dict(value)
        for name, item in value.items():
            if type(item) not in _TYPES_WITHOUT_FLOATS:
                fields[name] = _normalize_numbers(item)
        return fields
    if isinstance(value, (list, tuple)) and not _TYPES_WITHOUT_FLOATS.issuperset(map(type, value)):
        return list(map(_normalize_numbers, value))
    return value


class Displayed(str):
    """Text that was put together from `visible` parts, some of them `isolated`. `visible` keeps it as it is."""

    __slots__ = ()


def visible(text: str, limit: int | None = None) -> str:
    """Make untrusted text safe to display, and cut it after `limit` characters.

    Line breaks and control, invisible and direction-changing characters are replaced with their JSON escapes, except
    where a language or an emoji needs them.
    """
    if limit is not None and len(text) > limit:
        if isinstance(text, Displayed):
            return Displayed(text[:limit] + "…" + _END_ISOLATE * text.count(_ISOLATE, 0, limit))
        text = text[:limit] + "…"
    if isinstance(text, Displayed) or (text.isascii() and text.isprintable()):
        return text
    return "".join(stretch for stretch, _ in visible_stretches(text))


def visible_stretches(text: str) -> Iterator[tuple[str, bool]]:
    """Yield what `visible` returns in stretches, each with whether it is made of escapes."""
    position = 0
    for match in _deceptive_characters(text):
        yield text[position : match.start()], False
        yield encode(match[0])[1:-1], True
        position = match.end()
    yield text[position:], False


def _deceptive_characters(text: str) -> "Iterator[re.Match[str] | regex.Match[str]]":
    # The tables of Unicode take long to load, and most commands never need them.
    if text.isascii():
        return _ASCII_CONTROLS.finditer(text)
    from onceward.common import characters

    return characters.DECEPTIVE.finditer(text)


def isolated(visible_text: str) -> str:
    """Mark off text that has right-to-left letters, so that it reads in its own order and moves nothing beside it."""
    if visible_text.isascii():
        return visible_text
    from onceward.common import characters

    return _ISOLATE + visible_text + _END_ISOLATE if characters.RIGHT_TO_LEFT.search(visible_text) else visible_text


def shown(value: object, limit: int | None = None, *, indent: int | None = None) -> str:
    """Return JSON for a person or a model to read. Only deceptive characters are escaped. `limit` is per line."""
    lines = json.dumps(value, ensure_ascii=False, indent=indent).split("\n")
    return "\n".join(visible(line, limit) for line in lines)


def dump(value: object) -> bytes:
    """Encode a value quickly as UTF-8 JSON."""
    try:
        return _dump(value)
    except (TypeError, ValueError):  # Only the slower encoder takes a lone surrogate, or a subclass of float or str.
        return encode(value).encode()


def dumps(value: object) -> str:
    """Return what `dump` does, as text."""
    return dump(value).decode()


def load(text: str) -> Any:
    """Parse JSON quickly, to the same value or error as `json.loads`."""
    try:
        return msgspec.json.decode(text)
    except ValueError:  # Only the slower decoder takes a lone surrogate, NaN or infinity.
        return json.loads(text, parse_float=exact_float, parse_constant=exact_float)


def is_nested_deeper(value: object, levels: int) -> bool:
    """Whether a parsed value has more than this many levels of objects and lists."""
    containers: list[Any] = [[value]]
    for _ in range(levels + 1):
        containers = [
            item
            for container in containers
            for item in (container.values() if type(container) is dict else container)
            if type(item) is dict or type(item) is list
        ]
        if not containers:
            return False
    return True


def object_or_empty(text: str) -> Json:
    """Parse a stored JSON object. A damaged one reads as empty, so that one bad row does not stop a whole listing."""
    try:
        body = load(text)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}
