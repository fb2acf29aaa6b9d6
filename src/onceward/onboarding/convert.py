"""A client's server entries as ours, with each secret replaced by a variable."""

import itertools
import os
import re
import shlex
from collections import ChainMap
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onceward.common.values import InputError, Json
from onceward.onboarding import client_logins, client_timeouts, secret_names
from onceward.onboarding.client_files import ClientFile
from onceward.policy.expressions import as_text

_REFERENCE = r"\$\{(?P<kind>\w+:(?!-))?(?P<name>[^}:]*)(?::-(?P<default>[^}]*))?\}"
_BARE_REFERENCE = r"|\$(?P<bare>[A-Za-z_]\w*)"
_OUR_HEADERS = re.compile(r"accept|content-type|mcp-.*", re.IGNORECASE)


@dataclass
class Entries:
    file: ClientFile
    servers: dict[str, Json] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """The client's names of servers, with the reason."""
    taken: list[str] = field(default_factory=list)
    """The client's names of the others."""
    variables: dict[str, str | None] = field(default_factory=dict)
    """What the client's entry for the proxy must set. It holds no secret."""
    withheld: dict[str, str] = field(default_factory=dict, repr=False)
    """The values that were replaced, for connecting now."""
    timeouts: dict[str, float] = field(default_factory=dict)
    """By our name of a server, the `timeout` of its contracts where the default is too short."""
    env_files: list[str] = field(default_factory=list)
    reserved: dict[str, str | None] = field(default_factory=dict)
    """Variables that some server already refers to."""

    def add(self, name: str, entry: object) -> None:
        if not isinstance(entry, dict):
            self.left_out[name] = "it is not a server's settings"
        elif entry.get("disabled") is True or entry.get("enabled") is False or name in self.file.switched_off:
            self.left_out[name] = "it is switched off"
        elif re.search(r"onceward(\.exe)?\W+(wrap|serve)\b", f"{entry.get('command')} {entry.get('args')}"):
            self.left_out[name] = "it runs Onceward already"
        elif entry.get("headersHelper") or entry.get("type") in ("ws", "sdk"):
            self.left_out[name] = "only its client can reach it"
        else:
            ours = _free(re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("_.-")[:40] or "server", self.servers)
            try:
                self.servers[ours] = _Converter(self, name, ours, entry).server()
                self.taken.append(name)
                if seconds := client_timeouts.for_contract(self.file.client, entry):
                    self.timeouts[ours] = seconds
            except InputError as error:
                self.left_out[name] = str(error)


def convert(file: ClientFile, names: Sequence[str]) -> Entries:
    """A first pass learns which variables are in use, so that no secret gets the name of another server's."""
    first, final = Entries(file), Entries(file)
    for entries in (first, final):
        for name in dict.fromkeys(names):
            entries.add(name, file.servers[name])
        final.reserved = {name: it for name, it in first.variables.items() if not (it or "").startswith("<")}
    return final


class _Converter:
    def __init__(self, entries: Entries, name: str, ours: str, entry: Json) -> None:
        self._entries, self._name, self._ours, self._entry = entries, name, ours, entry
        self._client, self._project = entries.file.client, entries.file.project
        pattern = _REFERENCE + (_BARE_REFERENCE if self._client.bare_variables else "")
        self._reference = re.compile(pattern if self._client.expands else "(?!)")

    def server(self) -> Json:
        entry = self._entry
        url = entry.get("httpUrl") or entry.get("url") or entry.get("serverUrl")
        if not url and not entry.get("command"):
            raise InputError("it has neither `command` nor `url`")
        server = self._local() if entry.get("command") else self._remote(as_text(url))
        server["deny"] = self._list("disabled_tools") + self._list("excludeTools") + self._list("disabledTools")
        server = {name: value for name, value in server.items() if value}
        for name in {"enabled_tools", "includeTools"} & entry.keys():
            server["allow"] = self._list(name)
        return server

    def _local(self) -> Json:
        entry = self._entry
        command, *args = self._words()
        env = {name: self._value(name, text, f"env.{name}") for name, text in self._mapping("env").items()}
        env |= {name: self._passed_on(name) for name in self._list("env_vars") if name.isidentifier()}
        options = [before if re.fullmatch(r"--?[\w-]+", before) else "" for before in ["", *args]]
        env = {name: f"${{{name}}}" for name in self._in_env_file()} | env
        folder = self._translated(as_text(entry.get("cwd") or "."))
        return {
            "command": self._value("", command, "command")
            if re.search(r"\s-|=", command)
            else self._translated(command),
            "args": [self._value(options[at], text, f"args[{at}]") for at, text in enumerate(args)],
            "cwd": folder if folder.startswith(("$", "~")) else str(self._project / folder),
            "env": env,
        }

    def _in_env_file(self) -> list[str]:
        """The names only. The client reads the values, and hands them to the proxy."""
        if not (given := as_text(self._entry.get("envFile") or "")):
            return []
        try:
            content = (self._project / self._reference.sub(self._present_value, given)).read_bytes()
        except OSError as error:
            raise InputError(f"its envFile cannot be read: {error.strerror}") from None
        names = re.findall(r"(?m)^\s*(?:export )?([A-Za-z_][A-Za-z0-9_]*) *=", content.decode("utf-8-sig", "replace"))
        self._entries.env_files.append(given)
        self._entries.variables |= dict.fromkeys(names)
        return names

    def _words(self) -> list[str]:
        command, args = as_text(self._entry["command"]).strip(), self._list("args")
        # Some clients take a whole command line here. A path may have spaces too. Pathlib raises on a long one.
        if args or os.path.exists(command) or re.match(r"[A-Za-z]:[\\/]", command):  # noqa: PTH110
            return [command, *args]
        try:
            words = shlex.split(command, posix=os.name != "nt") or [command]
        except ValueError:
            raise InputError("its `command` has an unclosed quote") from None
        return ["env", *words] if "=" in words[0] else words

    def _remote(self, url: str) -> Json:
        given = self._mapping("headers") | self._mapping("http_headers")
        headers = {
            name: self._value(name, text, f"headers.{name}")
            for name, text in given.items()
            if not _OUR_HEADERS.fullmatch(name)
        }
        headers |= {name: self._passed_on(variable) for name, variable in self._mapping("env_http_headers").items()}
        if variable := self._entry.get("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer {self._passed_on(as_text(variable))}"
        oauth = {} if "authorization" in map(str.lower, headers) else self._oauth()
        return {"url": self._value("url", url, "url"), "headers": headers, "oauth": oauth}

    def _oauth(self) -> Json:
        oauth: Json = {}
        for name, (text, where) in client_logins.settings(self._entry).items():
            # A client's id is public, though it looks generated; so are scopes and addresses, though they say `auth`.
            oauth[name] = self._value(name, text, where) if name == "client_secret" else self._translated(text)
        if "scopes" in oauth:
            oauth["scopes"] = oauth["scopes"].split()
        if "client_id" in oauth and "issuer" not in oauth:
            oauth["issuer"] = f"${{{self._asked_for('issuer', f'the URL of the OAuth issuer of {self._name}')}}}"
        return oauth

    def _value(self, name: str, text: str, where: str) -> str:
        """The text as it goes into the draft."""
        defaults = [found["default"] or "" for found in self._reference.finditer(text)]
        is_option = where.startswith("args") and re.fullmatch(r"--?[a-z][a-z-]*", text)
        if is_option or all(secret_names.is_public(name, part) for part in (self._reference.sub("", text), *defaults)):
            return self._translated(text)
        variable = self._asked_for(name or where.replace("args", "arg"), f"{where} of {self._name}")
        self._entries.withheld[variable] = self._reference.sub(self._present_value, text)
        return f"${{{variable}}}"

    def _asked_for(self, name: str, what: str) -> str:
        """A new variable, whose value the user puts in the client's entry."""
        # Under a name as common as `API_KEY`, a shell may hold some other service's secret.
        label, owner = _variable(name), _variable(self._ours)
        taken = ChainMap(self._entries.variables, self._entries.reserved)
        variable = _free(label if label.startswith(f"{owner}_") else f"{owner}_{label}", taken)
        self._entries.variables[variable] = f"<{what}>"
        return variable

    def _translated(self, text: str) -> str:
        """The client's variables become ours, and nothing else does."""
        parts, at = [], 0
        for found in self._reference.finditer(text):
            parts += [text[at : found.start()].replace("${", "$${"), self._known(found) or self._variable(found)]
            at = found.end()
        return "".join(parts) + text[at:].replace("${", "$${")

    def _known(self, found: re.Match[str]) -> str | None:
        return {
            "workspaceFolder": str(self._project),
            "workspaceRoot": str(self._project),
            "CLAUDE_PROJECT_DIR": str(self._project),
            "workspaceFolderBasename": self._project.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }.get("" if found["kind"] else found["name"])

    def _variable(self, found: re.Match[str]) -> str:
        name = found["name"] if found["name"] is not None else found["bare"]
        if found["kind"] not in (None, "env:") or not (name.isascii() and name.isidentifier()):
            name = _variable((found["kind"] or "") + name)
        if found["default"] is None:
            self._entries.variables[name] = found[0]
            return f"${{{name}}}"
        self._entries.variables.setdefault(name, f"${{{name}:-}}")
        return f"${{{name}:-{found['default']}}}"

    def _present_value(self, found: re.Match[str]) -> str:
        return self._known(found) or os.environ.get(found["name"] or found[0][1:]) or found["default"] or ""

    def _passed_on(self, variable: str) -> str:
        self._entries.variables[variable] = None
        return f"${{{variable}}}"

    def _list(self, name: str) -> list[str]:
        value = self._entry.get(name) or []
        if not isinstance(value, list):
            raise InputError(f"its `{name}` is not a list")
        return [as_text(item) for item in value]

    def _mapping(self, name: str) -> dict[str, str]:
        value = self._entry.get(name) or {}
        if not isinstance(value, dict):
            raise InputError(f"its `{name}` does not map names to values")
        return {key: as_text(item) for key, item in value.items() if item is not None}


def _variable(words: str) -> str:
    name = re.sub(r"[^A-Z0-9]+", "_", words.upper()).strip("_")
    return name if name[:1].isalpha() else f"MCP_{name}"


def _free(name: str, taken: Container[str]) -> str:
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(it for it in names if it not in taken)
