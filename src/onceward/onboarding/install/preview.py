"""Showing a change to an entry without showing its secrets."""

from onceward.capabilities.secret_detection import is_plain_option, is_safe_to_copy
from onceward.common.values import Json, shown, visible
from onceward.onboarding.convert import with_options
from onceward.onboarding.entries import URL_KEYS, Entry
from onceward.onboarding.install import proxy_command
from onceward.onboarding.install.plans import Change
from onceward.onboarding.install.wrapping import STORE_VARIABLE, TYPE_KEYS
from onceward.onboarding.variables import ClientVariables
from onceward.policy import secret_shapes
from onceward.policy.expressions import as_text

_HIDDEN = "…"
_MAX_LINE_LENGTH = 600
# The values of these settings and options are names of variables, or other words that are never secret.
_PLAIN_KEYS = (*TYPE_KEYS, "env_vars", "env_http_headers", "bearer_token_env_var")
_PLAIN_OPTIONS = (
    *("--url-env", "--header-env", "--bearer-env", "--timeout", "--reply-within"),
    *("--approve", "--read", "--repeatable", "--preset"),
)


def lines(change: Change) -> list[str]:
    """Return a line that begins with `-` for each setting that goes, and one with `+` for each that comes."""
    old, new = _settings(change.before), _settings(change.after)
    return [*_lines("-", change.before, old, other=new), *_lines("+", change.after, new, other=old)]


def _settings(entry: Entry) -> Json:
    """The entry's settings, with its whole command line as the `command`."""
    settings = {key: value for key, value in entry.settings.items() if key != "args"}
    return (settings | {"command": entry.command_line()}) if settings.get("command") else settings


def _lines(sign: str, entry: Entry, settings: Json, other: Json) -> list[str]:
    differing = {key: value for key, value in settings.items() if key not in other or other[key] != value}
    return [f"{sign} {key}: {_value_in_words(entry, key, value)}" for key, value in differing.items()]


def _value_in_words(entry: Entry, key: str, value: object) -> str:
    if key == "command":
        words = [f'"{word}"' if " " in word or not word else word for word in _command_words(entry)]
        return visible(" ".join(words), _MAX_LINE_LENGTH)
    if key in URL_KEYS:
        value = _unless_secret(entry, "url", as_text(value))
    elif isinstance(value, dict) and key not in _PLAIN_KEYS:
        # The values of headers and variables are hidden, except for the ledger that `install` names.
        ledger = {STORE_VARIABLE: secret_shapes.hide(as_text(value[STORE_VARIABLE]))} if STORE_VARIABLE in value else {}
        value = dict.fromkeys(value, _HIDDEN) | ledger
    elif key not in _PLAIN_KEYS:
        value = _HIDDEN
    return shown(value, _MAX_LINE_LENGTH)


def _command_words(entry: Entry) -> list[str]:
    proxy = proxy_command.parse(entry)
    if not proxy:
        return _without_secrets(entry, entry.command_line())
    arguments = [
        word if option in _PLAIN_OPTIONS or word == proxy.name else _unless_secret(entry, option, word)
        for option, word in with_options(proxy.arguments)
    ]
    launcher = proxy.launcher if proxy.is_direct else _without_secrets(entry, proxy.launcher)
    server = ["--", *_without_secrets(entry, proxy.server_command)] if proxy.server_command else []
    return [*launcher, proxy.subcommand, *arguments, *server]


def _without_secrets(entry: Entry, command_line: list[str]) -> list[str]:
    program, *args = command_line
    return [secret_shapes.hide(program), *(_unless_secret(entry, option, arg) for option, arg in with_options(args))]


def _unless_secret(entry: Entry, name: str, text: str) -> str:
    """`name` is the option or the setting that the text is the value of, if any."""
    literal_parts = ClientVariables(entry, {}).literal_parts(text)
    is_plain = is_plain_option(text) or all(is_safe_to_copy(name, part) for part in literal_parts)
    return text if is_plain else _HIDDEN
