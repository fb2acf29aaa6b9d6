"""The bundled presets, one YAML file each, and which of them a server gets."""

import re
from functools import cache
from pathlib import Path

from onceward.capabilities.interfaces import Downstream
from onceward.common.values import InputError
from onceward.policy.config import yaml_loader
from onceward.policy.config.presets import Applied, Preset
from onceward.policy.tool_schemas import Schema
from onceward.protocol.jsonrpc import member

# By the name in `serverInfo`. Kept apart from the files, so that none is read for a server that is not listed here.
KNOWN = {
    "secure-filesystem-server": "filesystem",
    "memory-server": "memory",
    "mcp-git": "git",
    "gitea-mcp": "gitea",
    "email": "email",
    "sqlite": "sqlite",
    "github-mcp-server": "github",
    "Atlassian MCP": "jira",
    "Notion API": "notion",
}
NONE = "none"
# What chooses the system that one of those servers writes to. A target is fixed before its server says which it is.
TARGET_ENV = (
    *("GITEA_URL", "GITHUB_HOST", "JIRA_URL", "MEMORY_FILE_PATH"),
    *("MCP_EMAIL_SERVER_SMTP_HOST", "MCP_EMAIL_SERVER_EMAIL_ADDRESS", "MCP_EMAIL_SERVER_CONFIG_PATH"),
)


@cache
def load(name: str) -> Preset:
    path = Path(__file__).with_name(f"{name}.yaml")
    return yaml_loader.parse(path.read_bytes(), Preset, str(path), {}, skip=("anchors",))


def applied(server: Downstream) -> Applied | None:
    """The preset that the server is given, or else the one that it is recognised for."""
    info = member(server.info, "serverInfo")
    name = server.config.preset or KNOWN.get(str(info.get("name")))
    if name is None or name == NONE or not server.tools:
        return None
    offered = {str(tool.get("name")): Schema(tool.get("inputSchema")) for tool in server.tools}
    if not load(name).fits(offered, named=server.config.preset is not None):
        return None
    version = tuple(map(int, re.findall(r"\d{1,9}", str(info.get("version")))))
    return Applied(name, load(name), offered, version, marks=server.config.preset is not None)


def check_name(server: Downstream) -> None:
    if (name := server.config.preset) not in (None, NONE, *KNOWN.values()):
        raise InputError(
            f"{server.name}: there is no preset `{name}`; valid: {', '.join(sorted(KNOWN.values()))}, none"
        )


def check_fit(server: Downstream) -> None:
    if (name := server.config.preset or NONE) != NONE and server.tools and not applied(server):
        expected = ", ".join(f"{tool}({', '.join(takes)})" for tool, takes in load(name).signature.items())
        raise InputError(f"{server.name}: the preset `{name}` is for another server, one that offers {expected}")
