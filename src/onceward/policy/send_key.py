"""Putting a step's key into the arguments that go downstream, and taking it out again to compare them."""

from onceward.common.values import Json
from onceward.policy.config.resolved import SendKey

_LABEL = "Onceward-Key: "


def added(arguments: Json, send_key: SendKey | None, key: str) -> Json:
    """Return the arguments with the key where the contract's `send_key` wants it. They are not copied needlessly."""
    if send_key and send_key.argument:
        return arguments | {send_key.argument: key}
    if send_key and send_key.append_to:
        return arguments | {send_key.append_to: _appended(arguments.get(send_key.append_to), key)}
    return arguments


def _appended(value: object, key: str) -> object:
    """A list gets the key as an item. Text gets it as a visible last line, because some servers strip comments."""
    if isinstance(value, list):
        return [*value, key]
    if value is None or isinstance(value, str):
        return f"{value}\n\n{_LABEL}{key}" if value else _LABEL + key
    return value


def removed(arguments: Json, key: str, key_argument: str) -> Json:
    """Return a step's arguments without its `key`, wherever that was added, and without the caller's key."""
    plain = {}
    for name, value in arguments.items():
        if name == key_argument or value == key:
            continue
        if isinstance(value, list) and value[-1:] == [key]:
            value = value[:-1]
        elif isinstance(value, str) and value.endswith(_LABEL + key):
            value = value.removesuffix(_LABEL + key).removesuffix("\n\n")
        plain[name] = value
    return plain
