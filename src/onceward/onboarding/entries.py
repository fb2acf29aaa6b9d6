"""A server's entry in a client's file, in one form for all clients."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onceward.common.values import InputError, Json
from onceward.onboarding.clients import OPENCODE, ZED, Client, Keys
from onceward.policy.expressions import as_text

URL_KEYS = ("httpUrl", "url", "serverUrl")
# The proxy sets these headers itself.
PROTOCOL_HEADERS = re.compile(r"accept|content-type|mcp-.*", re.IGNORECASE)
_RUNS_ONCEWARD = re.compile(r"onceward(?:\.exe|[@=]++[\w.]++)?\W+(?:wrap|serve)\b", re.IGNORECASE)
_WINDOWS_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_MAX_NAME_LENGTH = 40


@dataclass(frozen=True, slots=True)
class Entry:
    client: Client
    keys: Keys
    """Where it is in its file."""
    written: Any = field(repr=False)
    """The value that the file has there."""
    project: Path | None = None
    """The project that it belongs to. None if the client uses it in every project."""
    is_listed_as_off: bool = False
    """Whether a list elsewhere in the file disables it."""

    @property
    def name(self) -> str:
        return self.keys[-1]

    @property
    def settings(self) -> Json:
        """The entry as most clients would write it, with `command`, `args` and `env` at the top."""
        if not isinstance(self.written, dict):
            return {}
        settings = dict(self.written)
        if block_key := self._block_key():
            block = settings.pop(block_key)
            return settings | _renamed(block, "path", "command")
        if self.client is OPENCODE:
            settings = _renamed(settings, "environment", "env")
            if (words := settings.get("command")) and isinstance(words, list):
                settings |= {"command": words[0], "args": words[1:]}
        return settings

    def written_for(self, settings: Json) -> Json:
        """Return what the file must have for this entry to have other `settings`."""
        if block_key := self._block_key():
            outer_keys = self.written.keys() - self.written[block_key].keys() - {block_key}
            block = {key: value for key, value in settings.items() if key not in outer_keys}
            if block_key == "command":
                block = _renamed(block, "command", "path")
            return {**self.written, block_key: block}
        if self.client is OPENCODE:
            settings = _renamed(settings, "env", "environment")
            if "command" in settings:
                settings["command"] = [settings["command"], *settings.pop("args", [])]
        return settings

    def _block_key(self) -> str | None:
        """Cline may nest how to reach the server under `transport`, and older Zed nests it under `command`."""
        return next((key for key in ("transport", "command") if isinstance(self.written.get(key), dict)), None)

    @property
    def is_switched_off(self) -> bool:
        # People put these in quotes too.
        disabled, enabled = (as_text(self.settings.get(key)).lower() for key in ("disabled", "enabled"))
        return disabled == "true" or enabled == "false" or self.is_listed_as_off

    @property
    def runs_onceward(self) -> bool:
        return bool(_RUNS_ONCEWARD.search(f"{self.settings.get('command')} {self.settings.get('args')}"))

    @property
    def url(self) -> str:
        return next((as_text(url) for key in URL_KEYS if (url := self.settings.get(key))), "")

    def reason_to_leave_out(self) -> str | None:
        """Say why no proxy should stand in front of this server, if that is so."""
        settings = self.settings
        if not isinstance(self.written, dict):
            return "it is not a server's settings"
        if self.is_switched_off:
            return "it is switched off"
        if self.runs_onceward:
            return "it runs Onceward already"
        if (
            settings.get("headersHelper")
            or settings.get("http_headers_helper")
            or settings.get("type") in ("ws", "sdk")
        ):
            return "only its client can reach it"
        if not (settings.get("command") or self.url):
            if self.client is ZED and "settings" in settings:
                return "an extension starts it; to guard it, give it a `command` of its own"
            return "it has neither `command` nor `url`"
        return None

    def command_line(self) -> list[str]:
        """Return the program and its arguments. Some clients accept a whole command line as the `command`."""
        command = self.settings.get("command")
        if not isinstance(command, str):
            raise InputError("its `command` is not a text")
        command = command.strip()
        args = self.texts("args")
        if not _has_arguments(command):
            return [command, *args]
        try:
            words = shlex.split(command) if os.name != "nt" else _split_for_windows(command)
        except ValueError:
            raise InputError("its `command` has an unclosed quote") from None
        # `NAME=value program` needs a shell. The `env` program does the same without one.
        return ["env", *words, *args] if "=" in words[0] else [*words, *args]

    def texts(self, key: str) -> list[str]:
        value = self.settings.get(key) or []
        if not isinstance(value, list):
            raise InputError(f"its `{key}` is not a list")
        return [as_text(item) for item in value]

    def mapping(self, key: str) -> dict[str, str]:
        value = self.settings.get(key) or {}
        if not isinstance(value, dict):
            raise InputError(f"its `{key}` does not map names to values")
        return {name: as_text(item) for name, item in value.items() if item is not None}

    def static_headers(self) -> dict[str, str]:
        """Return the headers whose values are in the entry, less those that the proxy sets itself."""
        headers = self.mapping("headers") | self.mapping("http_headers")
        return {name: value for name, value in headers.items() if not PROTOCOL_HEADERS.fullmatch(name)}


def valid_server_name(name: str) -> str:
    """Return the nearest name that a server may have in the ledger."""
    cleaned = re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("_.-")
    return cleaned[:_MAX_NAME_LENGTH] or "server"


def _has_arguments(command: str) -> bool:
    """Whether a `command` is a whole command line. A path may contain spaces too, and must not be split."""
    words = command.split()
    # `os.path` is used because pathlib raises on a long text.
    if len(words) < 2 or os.path.exists(command):  # noqa: PTH110
        return False
    first = words[0]
    begins_with_path = _WINDOWS_DRIVE.match(first) or first.startswith(("/", "\\", "~", ".", "$", "{", "%"))
    if not begins_with_path:
        return True
    return words[1].startswith("-") or ("\0" not in first and shutil.which(first) is not None)


def _split_for_windows(command: str) -> list[str]:
    """Backslashes are part of a path there, and escape nothing."""
    return [word.strip('"') for word in shlex.split(command, posix=False)]


def _renamed(mapping: Json, old: str, new: str) -> Json:
    return {new if key == old else key: value for key, value in mapping.items()}
