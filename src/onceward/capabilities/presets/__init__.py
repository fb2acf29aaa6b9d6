"""The bundled presets, one YAML file each, and which of them a server gets."""

import re
from functools import cache
from pathlib import Path

from onceward.capabilities.interfaces import Downstream
from onceward.common.json_schema import Schema
from onceward.common.values import InputError
from onceward.policy.config import yaml_loader
from onceward.policy.config.presets import Applied, Preset
from onceward.protocol.jsonrpc import member

# The preset for each name that a server gives in `serverInfo`. This is not kept in the presets' files, so that no file
# has to be read for an unknown server.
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


@cache
def load(name: str) -> Preset:
    path = Path(__file__).with_name(f"{name}.yaml")
    # A file's `anchors` section only holds YAML anchors for the rest of it to refer to.
    return yaml_loader.parse(path.read_bytes(), Preset, str(path), {}, skip=("anchors",))


def applied(server: Downstream) -> Applied | None:
    """The preset that the user named for a server, or else the one that its name suggests, if that preset fits."""
    info = member(server.info, "serverInfo")
    name = server.config.preset or KNOWN.get(str(info.get("name")))
    if name is None or name == NONE or not server.tools:
        return None
    offered = {str(tool.get("name")): Schema(tool.get("inputSchema")) for tool in server.tools}
    named_by_user = server.config.preset is not None
    if not load(name).fits(offered, named=named_by_user):
        return None
    version = tuple(map(int, re.findall(r"\d{1,9}", str(info.get("version")))))
    return Applied(name, load(name), offered, version, marks=named_by_user)


def check_name(server: Downstream) -> None:
    """Refuse a `preset` that does not exist."""
    name = server.config.preset
    if name not in (None, NONE, *KNOWN.values()):
        raise InputError(
            f"{server.name}: there is no preset `{name}`; valid: {', '.join(sorted(KNOWN.values()))}, none"
        )


def check_fit(server: Downstream) -> None:
    """Refuse a `preset` that does not fit the tools which the server lists."""
    name = server.config.preset or NONE
    if name != NONE and server.tools and not applied(server):
        expected = ", ".join(f"{tool}({', '.join(takes)})" for tool, takes in load(name).signature.items())
        raise InputError(f"{server.name}: the preset `{name}` is for another server, one that offers {expected}")
