"""The configuration files of MCP clients: where they are, what they list, and how to point them at the proxy."""

import json
import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs
import pyjson5

from onceward.common.system import read_bounded
from onceward.common.values import InputError, Json, shown

# The limit is generous because Claude Code keeps its history in the same file as its servers.
MAX_BYTES = 64 << 20
MAX_DEPTH = 100
_CLAUDE_DESKTOP_FILE = "Claude/claude_desktop_config.json"
# What the parser's complaint usually comes from, by the character at which it stopped.
_HINTS = {
    "`": "remove the ``` lines that came with a copied example",
    **dict.fromkeys("\u201c\u201d\u2018\u2019", "use straight quotes, not curly ones"),
}


@dataclass(frozen=True, slots=True)
class Client:
    """How one MCP client writes its configuration."""

    title: str
    section: str
    """The key under which its file lists the servers."""
    expands_variables: bool = True
    """Whether `${NAME}` in its file is a variable."""
    bare_variables: bool = False
    """Whether `$NAME` is one too."""
    timeouts: dict[str, float] = field(default_factory=dict)
    """The timeouts that a server's entry can set, each with the client's default in the client's own unit."""


CLAUDE_CODE = Client("Claude Code", "mcpServers", timeouts={"timeout": 100_000_000})
CLAUDE_DESKTOP = Client("Claude Desktop", "mcpServers", expands_variables=False)
CURSOR = Client("Cursor", "mcpServers")
VS_CODE = Client("VS Code", "servers")
CODEX = Client(
    "Codex", "mcp_servers", expands_variables=False, timeouts={"tool_timeout_sec": 300, "startup_timeout_sec": 10}
)
GEMINI = Client("Gemini CLI", "mcpServers", bare_variables=True, timeouts={"timeout": 600_000})

# These clients all use `mcpServers`, so only the file's name tells them apart. Any other name is Claude Code's.
_CLIENT_BY_FILE_NAME = {"claude_desktop_config.json": CLAUDE_DESKTOP, "settings.json": GEMINI, "mcp.json": CURSOR}


@dataclass(frozen=True, slots=True)
class ClientFile:
    path: Path
    client: Client
    servers: Json
    """Each server's entry as the file has it, by name."""
    switched_off: frozenset[str] = frozenset()
    """The servers that are disabled by a list elsewhere in the file, and not by their own entries."""

    @property
    def project(self) -> Path:
        """The folder in which the client starts its servers. For a file in no project, the current one is assumed."""
        folder = self.path.absolute().parent
        if folder.name in (".cursor", ".vscode", ".gemini", ".codex") and folder.parent != Path.home():
            return folder.parent
        return folder if self.path.name == ".mcp.json" else Path.cwd()


def usual_places() -> list[Path]:
    """Return the clients' configuration files that exist, with this project's before the user's."""
    home = Path.home()
    settings = platformdirs.user_config_path(roaming=True)
    in_project_or_home = (".cursor/mcp.json", ".codex/config.toml", ".gemini/settings.json")
    paths = [
        *(Path.cwd() / name for name in (".mcp.json", ".vscode/mcp.json", *in_project_or_home)),
        Path(os.environ.get("CLAUDE_CONFIG_DIR") or home) / ".claude.json",
        settings / _CLAUDE_DESKTOP_FILE,
        # The packaged Claude Desktop for Windows has an application data folder of its own.
        *sorted(platformdirs.user_data_path().glob(f"Packages/Claude_*/LocalCache/Roaming/{_CLAUDE_DESKTOP_FILE}")),
        settings / "Code/User/mcp.json",
        Path(os.environ.get("CODEX_HOME") or home / ".codex") / "config.toml",
        *(home / name for name in in_project_or_home),
    ]
    return [path for path in dict.fromkeys(paths) if path.is_file()]


def read(path: Path) -> ClientFile:
    """Read a client's file, and work out from its name and its contents which client it belongs to."""
    document = _parse_file(path)
    # VS Code's settings.json has the servers under `mcp.servers`, which may be written nested or as one dotted key.
    in_settings = _servers_under(path, document.get("mcp"), "servers") | _servers_under(path, document, "mcp.servers")
    if _is_toml(path):
        return ClientFile(path, CODEX, _servers_under(path, document, CODEX.section))
    if VS_CODE.section in document or in_settings:
        return ClientFile(path, VS_CODE, in_settings | _servers_under(path, document, VS_CODE.section))

    client = _CLIENT_BY_FILE_NAME.get(path.name.lower(), CLAUDE_CODE)
    servers = _servers_under(path, document, client.section) or _bare_servers(document)
    # Gemini CLI can list the servers to exclude, or the only ones to allow.
    switched_off = _names_under(document.get("mcp"), "excluded")
    if allowed := _names_under(document.get("mcp"), "allowed"):
        switched_off |= servers.keys() - allowed
    # Claude Code keeps the settings of every project in the user's file, by the project's folder.
    projects = document.get("projects")
    if isinstance(projects, dict):
        for folder, project in projects.items():
            if Path(folder) == Path.cwd():
                servers |= _servers_under(path, project, client.section)
                switched_off |= _names_under(project, "disabledMcpServers")
    return ClientFile(path, client, servers, frozenset(switched_off))


def proxy_entry(
    client: Client, command: list[str], timeouts: Json, variables: dict[str, str | None], env_files: list[str]
) -> str:
    """Return the text of an entry that starts the proxy, in the format of the client's file.

    A variable whose value is None comes from the client's own environment or from its `envFile`.
    """
    entry: Json = {"command": command[0], "args": command[1:], **timeouts}
    env = {name: value for name, value in variables.items() if value is not None}
    if client is CODEX:
        if inherited := [name for name in variables if name not in env]:
            entry["env_vars"] = inherited
        text = _toml_table("mcp_servers.onceward", entry)
        if env:
            text += "\n\n" + _toml_table("mcp_servers.onceward.env", env)
        return text

    if client is VS_CODE:
        entry = {"type": "stdio", **entry}
    if env:
        entry["env"] = env
    if env_files:
        entry["envFile"] = env_files[0]
    return shown({client.section: {"onceward": entry}}, indent=2)


def _toml_table(title: str, values: Json) -> str:
    """Write a table of strings, numbers and lists, which TOML spells as JSON does."""
    lines = [f"{name} = {shown(value)}" for name, value in values.items()]
    return "\n".join([f"[{title}]", *lines])


def _is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _parse_file(path: Path) -> Json:
    content = read_bounded(path, MAX_BYTES)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a client's configuration may have at most {MAX_BYTES} bytes")
    try:
        text = content.decode(json.detect_encoding(content))
        document: Any = tomllib.loads(text) if _is_toml(path) else _parse_json5(path, text)
    except UnicodeDecodeError:
        raise InputError(f"{path}: it is not text in UTF-8 or UTF-16") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected an object with `mcpServers` or `servers`")
    return document


def _parse_json5(path: Path, text: str) -> Any:
    """Parse JSON that may have comments and trailing commas, as several clients allow."""
    if not text.strip():
        return {}
    try:
        return pyjson5.decode(text, maxdepth=MAX_DEPTH)
    except pyjson5.Json5DecoderException as error:
        # Only the message is used, because the exception also holds what was parsed so far, secrets included.
        # A message reads like "Expected b'comma' near 42, found U+0022", where 42 counts characters from 1.
        message = re.sub(r"\bb'", "'", str(error.message))
        cause, _, rest = message.partition(" near ")
        position, _, _ = rest.partition(",")
        location = str(path)
        if position.isdecimal():
            index = max(int(position) - 1, 0)
            line = text.count("\n", 0, index) + 1
            location += f":{line}"
            if hint := _HINTS.get(text[index : index + 1]):
                cause += f" ({hint})"
        raise InputError(f"{location}: not JSON, even with comments and trailing commas: {cause}") from None


def _servers_under(path: Path, parent: object, key: str) -> Json:
    section = parent.get(key) if isinstance(parent, dict) else None
    if section and not isinstance(section, dict):
        raise InputError(f"{path}: `{key}` must map each server's name to its settings")
    return dict(section or {})


def _bare_servers(document: Json) -> Json:
    """A plugin's file, or an entry that was copied from a server's manual, has its servers at the top."""
    are_servers = all(isinstance(entry, dict) and ("command" in entry or "url" in entry) for entry in document.values())
    return dict(document) if are_servers else {}


def _names_under(parent: object, key: str) -> set[str]:
    names = parent.get(key) if isinstance(parent, dict) else None
    return set(map(str, names)) if isinstance(names, list) else set()
