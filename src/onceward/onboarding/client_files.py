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

# Claude Code keeps its history in the same file as its servers.
MAX_BYTES = 64 << 20
MAX_DEPTH = 100


@dataclass(frozen=True, slots=True)
class Client:
    title: str
    section: str
    expands: bool = True
    """Whether `${NAME}` in its file is a variable."""
    bare_variables: bool = False
    """Whether `$NAME` is one too."""
    timeouts: dict[str, float] = field(default_factory=dict)
    """The timeouts that a server's entry can set, each with the client's default."""


CLAUDE_CODE = Client("Claude Code", "mcpServers", timeouts={"timeout": 100_000_000})
CLAUDE_DESKTOP = Client("Claude Desktop", "mcpServers", expands=False)
CURSOR = Client("Cursor", "mcpServers")
VS_CODE = Client("VS Code", "servers")
CODEX = Client("Codex", "mcp_servers", expands=False, timeouts={"tool_timeout_sec": 300, "startup_timeout_sec": 10})
GEMINI = Client("Gemini CLI", "mcpServers", bare_variables=True, timeouts={"timeout": 600_000})


@dataclass(frozen=True, slots=True)
class ClientFile:
    path: Path
    client: Client
    servers: Json
    switched_off: frozenset[str] = frozenset()
    """Servers that a list elsewhere in the file keeps from starting."""

    @property
    def project(self) -> Path:
        """Where the client starts its servers."""
        folder = self.path.absolute().parent
        if folder.name in (".cursor", ".vscode", ".gemini", ".codex") and folder.parent != Path.home():
            return folder.parent
        return folder if self.path.name == ".mcp.json" else Path.cwd()


def usual_places() -> list[Path]:
    """The files that exist: this project's, then the user's."""
    home, settings = Path.home(), platformdirs.user_config_path(roaming=True)
    shared = (".cursor/mcp.json", ".codex/config.toml", ".gemini/settings.json")
    paths = [
        *(Path.cwd() / name for name in (".mcp.json", ".vscode/mcp.json", *shared)),
        Path(os.environ.get("CLAUDE_CONFIG_DIR") or home) / ".claude.json",
        settings / "Claude/claude_desktop_config.json",
        settings / "Code/User/mcp.json",
        Path(os.environ.get("CODEX_HOME") or home / ".codex") / "config.toml",
        *(home / name for name in shared),
    ]
    return [path for path in dict.fromkeys(paths) if path.is_file()]


def read(path: Path) -> ClientFile:
    data = _document(path)
    # VS Code's own settings hold the section under `mcp`, written nested or dotted.
    in_settings = _section(path, data.get("mcp"), "servers") | _section(path, data, "mcp.servers")
    if path.suffix.lower() == ".toml":
        return ClientFile(path, CODEX, _section(path, data, CODEX.section))
    if VS_CODE.section in data or in_settings:
        return ClientFile(path, VS_CODE, in_settings | _section(path, data, VS_CODE.section))
    servers = _section(path, data, "mcpServers")
    projects, off = data.get("projects"), _names(data.get("mcp"), "excluded")
    if allowed := _names(data.get("mcp"), "allowed"):
        off |= servers.keys() - allowed
    for folder, project in projects.items() if isinstance(projects, dict) else ():
        if Path(folder) == Path.cwd():
            servers |= _section(path, project, "mcpServers")
            off |= _names(project, "disabledMcpServers")
    by_name = {"claude_desktop_config.json": CLAUDE_DESKTOP, "settings.json": GEMINI, "mcp.json": CURSOR}
    return ClientFile(path, by_name.get(path.name, CLAUDE_CODE), servers, frozenset(off))


def snippet(
    client: Client, command: list[str], timeouts: Json, variables: dict[str, str | None], files: list[str]
) -> str:
    """The lines that start the proxy. A variable without a value comes from the client's environment or its envFile."""
    entry: Json = {"command": command[0], "args": command[1:], **timeouts}
    env = {name: value for name, value in variables.items() if value is not None}
    if client is CODEX:
        entry |= {"env_vars": passed} if (passed := [name for name in variables if name not in env]) else {}
        lines = ["[mcp_servers.onceward]", *(f"{name} = {shown(value)}" for name, value in entry.items())]
        table = ["", "[mcp_servers.onceward.env]", *(f"{name} = {shown(value)}" for name, value in env.items())]
        return "\n".join(lines + table if env else lines)
    entry = ({"type": "stdio"} if client is VS_CODE else {}) | entry
    entry |= ({"env": env} if env else {}) | ({"envFile": files[0]} if files else {})
    return shown({client.section: {"onceward": entry}}, indent=2)


def _document(path: Path) -> Json:
    content = read_bounded(path, MAX_BYTES)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a client's configuration may have at most {MAX_BYTES} bytes")
    try:
        text = content.decode(json.detect_encoding(content))
        data: Any = tomllib.loads(text) if path.suffix.lower() == ".toml" else _json(path, text)
    except (ValueError, RecursionError) as error:
        cause = "it is not text in UTF-8 or UTF-16" if isinstance(error, UnicodeDecodeError) else error
        raise InputError(f"{path}: {cause}") from None
    if not isinstance(data, dict):
        raise InputError(f"{path}: expected an object with `mcpServers` or `servers`")
    return data


def _json(path: Path, text: str) -> Any:
    try:
        return pyjson5.decode(text, maxdepth=MAX_DEPTH) if text.strip() else {}
    except pyjson5.Json5DecoderException as error:
        # Only its message is shown: the exception also holds what was read so far, secrets included.
        message, _, rest = re.sub(r"\bb'", "'", str(error.message)).partition(" near ")
        near = rest.partition(",")[0]
        line = f":{text.count(chr(10), 0, max(int(near) - 1, 0)) + 1}" if near.isdecimal() else ""
        raise InputError(f"{path}{line}: not JSON, even with comments and trailing commas: {message}") from None


def _section(path: Path, data: object, name: str) -> Json:
    section = data.get(name) if isinstance(data, dict) else None
    if section and not isinstance(section, dict):
        raise InputError(f"{path}: `{name}` must map each server's name to its settings")
    return dict(section or {})


def _names(data: object, key: str) -> set[str]:
    listed = data.get(key) if isinstance(data, dict) else None
    return set(map(str, listed)) if isinstance(listed, list) else set()
