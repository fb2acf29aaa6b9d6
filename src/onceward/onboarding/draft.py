"""The text of a first `onceward.yaml`. What is only a guess is commented out."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path

from onceward.capabilities.tool import Tool
from onceward.common.values import Json, shown, visible
from onceward.onboarding import suggestions
from onceward.onboarding.survey import Survey

SCHEMA_FILE = "onceward.schema.json"
_HEAD = f"""\
# yaml-language-server: $schema={SCHEMA_FILE}
#
# Every write is guarded as this file stands. `onceward check` says what each tool still lacks, and `onceward drill`
# proves the result. A server gets only HOME, PATH and a few more from the environment: add what else it needs to `env`.
"""
_TAIL = """
# No limit applies until one is set. This one stops an agent that is stuck in a loop.
# limits: {per_principal_per_minute: 120}
"""


def text(servers: Mapping[str, Json], timeouts: Mapping[str, float], found: Survey | None, folder: Path) -> str:
    """`folder` is where the file will be, which is where its servers start unless they have a `cwd`."""
    lines = [_HEAD, "servers:"]
    for name, server in servers.items():
        settings = {key: value for key, value in server.items() if (key, value) != ("cwd", str(folder))}
        lines += [f"  {_key(name)}:", *_settings(settings), *_about(name, found)]
    lines += ["", "# Contracts, by SERVER/TOOL or a glob. They are laid over the presets, field by field.", "tools:"]
    lines += [f"  {_key(f'{name}/*')}: {{timeout: {seconds:.10g}s}}" for name, seconds in timeouts.items()]
    for name in servers:
        tools = found.tools(name) if found else []
        for tool in tools:
            if tool.contract.mode != "read" and not (tool.preset and tool.preset.contract_for(tool.name)):
                lines += _suggested(tool, tools)
    return "\n".join([*lines, _TAIL])


def _settings(server: Json) -> Iterator[str]:
    for name, value in server.items():
        if isinstance(value, dict):
            yield f"    {name}:"
            yield from (f"      {_key(key)}: {shown(item)}" for key, item in value.items())
        else:
            yield f"    {name}: {shown(value)}"


def _about(name: str, found: Survey | None) -> Iterator[str]:
    if found is None or name in found.problems or name not in found.catalog.servers:
        yield "    # Its tools were not seen. `onceward check` shows them, and its preset if it has one."
    elif applied := next((tool.preset for tool in found.tools(name)), None):
        preset = applied.preset
        marks = f" Naming it also {preset.marking}:" if preset.marking else ""
        yield from _comment(f"The preset `{applied.name}` applies by itself.{marks}", "    ")
        yield from [f"    # preset: {applied.name}"] if marks else []


def _suggested(tool: Tool, tools: list[Tool]) -> Iterator[str]:
    # A tool's name is no pattern.
    name = _key(re.sub(r"[*?[]", r"[\g<0>]", f"{tool.server.name}/{tool.name}"))
    yield ""
    if suggestions.looks_like_a_read(tool):
        yield "  ## Its name suggests a read, but it is guarded as a write until you say so."
        yield f"  # {name}: {{mode: read}}"
        return
    lookup = suggestions.lookup(tool, tools)
    if lookup:
        yield "  ## Check `matches` against a real answer, and that the listing is whole, before you add `settle`."
    yield f"  # {name}:"
    yield "  #   rollback: {strategy: manual_only}"
    if lookup:
        if "before" not in lookup:
            yield f"  #   send_key: {shown(suggestions.send_key(tool))}"
        yield "  #   reconcile:"
        yield "  #     # settle: 60s  # the longest that a write can stay unseen; after it, one not found is sent again"
        yield "  #     lookups:"
        for at, (key, value) in enumerate(lookup.items()):
            yield f"  #       {' ' if at else '-'} {key}: {shown(value)}"


def _comment(words: str, indent: str) -> list[str]:
    return textwrap.wrap(visible(words), 120, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w./-]*", name, re.ASCII) else shown(name)
