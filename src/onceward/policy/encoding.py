"""JSON for what may be large: messages, arguments and results."""

from pydantic_core import PydanticSerializationError, to_json

from onceward.policy.values import encode


def dump(value: object) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError:  # A lone surrogate, which only the slower encoder can escape.
        return encode(value).encode()


def dumps(value: object) -> str:
    return dump(value).decode()
