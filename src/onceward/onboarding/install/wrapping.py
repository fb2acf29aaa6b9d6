"""Working out the settings with which an entry starts its server behind `onceward wrap`.

The client goes on expanding the entry's variables and applying its `cwd` and `env`. The proxy hands all of that on to
the server, so the server starts as it would have without the proxy.
"""

import ipaddress
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import TypeAdapter, ValidationError

from onceward.capabilities.secret_detection import is_safe_to_copy
from onceward.common.system import default_ledger, is_postgres
from onceward.common.values import InputError, Json
from onceward.onboarding import client_timeouts, launcher
from onceward.onboarding.convert import unused_name
from onceward.onboarding.entries import URL_KEYS, Entry
from onceward.onboarding.install.proxy_command import ProxyCommand
from onceward.onboarding.variables import ClientVariables, variable_name
from onceward.policy import secret_shapes
from onceward.policy.config.servers import Headers
from onceward.policy.secret_names import might_be_secret_name
from onceward.store.tables import tokens

STORE_VARIABLE = "ONCEWARD_STORE"
# The settings with which a client logs in by itself.
_LOGIN_KEYS = ("oauth", "auth", "scopes", "oauth_resource", "authProviderType")
REMOTE_KEYS = (*URL_KEYS, "headers", "http_headers", "env_http_headers", "bearer_token_env_var", *_LOGIN_KEYS)
"""The settings that only a server at a URL may have. Codex refuses a command that has one."""
TYPE_KEYS = ("type", "transportType")


@dataclass(frozen=True, slots=True)
class Choices:
    """What the user has asked `install` to do, beyond its default."""

    shared: bool = False
    """Also change files that are shared through git."""
    own_login: bool = False
    """Also wrap a server at a URL that the client may be logged in to."""


def wrapped(entry: Entry, name: str, choices: Choices, *, is_shared: bool) -> Json:
    """Return the entry's new settings. If it has to be left alone, an `InputError` says why."""
    if reason := entry.reason_to_leave_out() or reason_to_keep_unchanged(entry):
        raise InputError(reason)
    if entry.settings.get("command") and entry.url:
        raise InputError("it has both a `command` and a URL, and the client might go on using the URL; remove one")
    words = [*launcher_for(entry, is_shared=is_shared), "wrap", name, *_timeout_options(entry)]
    if entry.settings.get("command"):
        settings = with_command_line(entry.settings, [*words, "--", *_server_words(entry)])
    else:
        settings = _wrapped_remote(entry, words, choices)
    # The proxy must use the same ledger as the commands. Clients drop this variable from a server's environment, and
    # the default ledger is in the home folder, which the entry may move.
    store = os.environ.get(STORE_VARIABLE) or (variable_that_moves_home(entry) and str(default_ledger()))
    if store and not is_shared and STORE_VARIABLE not in entry.mapping("env"):
        location = store if is_postgres(store) else str(Path(store).expanduser().absolute())
        settings = _with_env(settings, {STORE_VARIABLE: _as_text(location, "the ledger's path")})
    return settings


def variable_that_moves_home(entry: Entry) -> str | None:
    """Return the variable with which the entry gives its server, and so the proxy, another home folder."""
    for name, value in entry.mapping("env").items():
        names_home = name.upper() == "USERPROFILE" if os.name == "nt" else name == "HOME"
        if names_home and Path(ClientVariables(entry, {}).expand(value)) != Path.home():
            return name
    return None


def mended(entry: Entry, proxy: ProxyCommand, *, is_shared: bool) -> Json:
    """Return the settings of an entry that runs Onceward, with this installation in place of the one that it names."""
    rest = _server_words(entry)[len(proxy.launcher) :]
    return with_command_line(entry.settings, [*launcher_for(entry, is_shared=is_shared), *rest])


def launcher_for(entry: Entry, *, is_shared: bool) -> list[str]:
    if is_shared:
        return [launcher.NAME]
    # These variables are meant for the server, and could make the proxy import the server's libraries.
    sets_python_paths = not entry.mapping("env").keys().isdisjoint({"PYTHONPATH", "PYTHONHOME"})
    needs_isolation = sets_python_paths or entry.settings.get("envFile")
    program, *options = launcher.isolated_command() if needs_isolation else launcher.full_command()
    return [_as_text(program, "the path of this installation"), *options]


def _as_text(path: str, what: str) -> str:
    """Python stands surrogates in for the bytes that the locale cannot decode, and no client's file can hold those."""
    try:
        path.encode()
    except UnicodeEncodeError:
        raise InputError(
            f"{what} has a character that this locale's encoding ({sys.getfilesystemencoding()}) cannot read; "
            "run this with a locale that can, such as LC_ALL=C.UTF-8"
        ) from None
    return path


def with_command_line(settings: Json, words: list[str]) -> Json:
    return {**settings, "command": words[0], "args": words[1:]}


def reason_to_keep_unchanged(entry: Entry) -> str | None:
    """Say why this machine's Onceward could not run where the client runs the server, if that is so."""
    settings = entry.settings
    environment = settings.get("environment_id") or settings.get("experimental_environment") or "local"
    if settings.get("remote") is True or environment != "local":
        return "the client may run it on another machine"
    if settings.get("sandboxEnabled") is True:
        return "the client runs it in a sandbox, where the ledger could not be written"
    return None


def _server_words(entry: Entry) -> list[str]:
    """The entry's command line, with each of its `args` as the file has it, though that may be a number."""
    words = entry.command_line()
    args = entry.settings.get("args") or []
    return [*words[: len(words) - len(args)], *args]


def _timeout_options(entry: Entry) -> list[str]:
    seconds = {"--timeout": client_timeouts.for_contract(entry), "--reply-within": client_timeouts.reply_within(entry)}
    return [word for option, value in seconds.items() if value for word in (option, f"{value:.10g}s")]


def _wrapped_remote(entry: Entry, words: list[str], choices: Choices) -> Json:
    """Any user of the machine can read a command line. So headers go into `env`, as does a URL that may be secret."""
    if reason := _reason_to_leave_remote(entry, choices):
        raise InputError(reason)
    env = {}
    if is_safe_to_copy("url", entry.url) and not ClientVariables(entry, {}).has_references(entry.url):
        options = ["--url", entry.url]
    else:
        env["ONCEWARD_URL"] = entry.url
        options = ["--url-env", "ONCEWARD_URL"]
    for header, value in entry.static_headers().items():
        variable = unused_name(f"ONCEWARD_HEADER_{variable_name(header)}", env)
        env[variable] = value
        options += ["--header-env", f"{header}={variable}"]

    # Codex names variables of its own environment, and passes on those that `env_vars` lists.
    inherited = []
    for header, variable in entry.mapping("env_http_headers").items():
        inherited.append(variable)
        options += ["--header-env", f"{header}={variable}"]
    if token_variable := entry.settings.get("bearer_token_env_var"):
        inherited.append(str(token_variable))
        options += ["--bearer-env", str(token_variable)]

    settings = {key: value for key, value in entry.settings.items() if key not in REMOTE_KEYS}
    settings |= {key: entry.client.local_type for key in TYPE_KEYS if key in settings}
    settings = _with_env(with_command_line(settings, [*words, *options]), env)
    return (settings | {"env_vars": inherited}) if inherited else settings


def _reason_to_leave_remote(entry: Entry, choices: Choices) -> str | None:
    headers = entry.static_headers()
    if entry.client.url_key is None:
        return f"{entry.client.title} does not take a URL from this file"
    if not (entry.url.startswith(("http://", "https://")) or ClientVariables(entry, {}).has_references(entry.url)):
        return "its URL begins with neither http:// nor https://"
    if any(value.startswith(f"Bearer {tokens.PREFIX}") for value in headers.values()):
        return "it is a hosted Onceward, which guards its own servers"
    try:
        # Only the names are checked, since the client has yet to expand the values.
        TypeAdapter(Headers).validate_python(dict.fromkeys(headers | entry.mapping("env_http_headers"), ""))
    except ValidationError as error:
        return error.errors()[0]["msg"].removeprefix("Value error, ")
    if any(_is_switched_on(entry.settings.get(key)) for key in _LOGIN_KEYS):
        return "the client logs in to it with settings of its own; `onceward init` can carry those over"
    if not (choices.own_login or _needs_no_login(entry)):
        return "the client may hold its login; with `onceward install --own-login`, Onceward logs in by itself"
    return None


def _is_switched_on(setting: object) -> bool:
    return bool(setting) and not (isinstance(setting, dict) and setting.get("enabled") is False)


def _needs_no_login(entry: Entry) -> bool:
    """Whether the entry has its credential, says that it has no login, or is a program on this machine."""
    header_names = entry.static_headers() | entry.mapping("env_http_headers")
    has_credential = (
        any(map(might_be_secret_name, header_names))
        or entry.settings.get("bearer_token_env_var")
        or secret_shapes.hide(entry.url) != entry.url
    )
    return bool(has_credential) or entry.settings.get("oauth") is False or _is_loopback(entry.url)


def _is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _with_env(settings: Json, added: dict[str, str]) -> Json:
    return (settings | {"env": (settings.get("env") or {}) | added}) if added else settings
