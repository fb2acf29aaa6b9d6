"""Writing the text of a first `onceward.yaml`.

Whatever is only a guess is commented out with `#`. Remarks about a guess begin with `##`, so that they are still
comments after the user has uncommented the block.
"""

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


def text(servers: Mapping[str, Json], timeouts: Mapping[str, float], survey: Survey | None, folder: Path) -> str:
    """Return the whole file. `survey` is None if the servers were not started, and `folder` is where the file goes."""
    lines = [_HEAD, "servers:"]
    for name, settings in servers.items():
        lines.append(f"  {_yaml_key(name)}:")
        lines += _server_settings(settings, folder)
        lines += _preset_comment(name, survey)

    lines += ["", "# Contracts, by SERVER/TOOL or a glob. They are laid over the presets, field by field.", "tools:"]
    for name, seconds in timeouts.items():
        all_tools = _yaml_key(f"{name}/*")
        lines.append(f"  {all_tools}: {{timeout: {seconds:.10g}s}}")
    if survey is not None:
        for name in servers:
            server_tools = survey.tools(name)
            for tool in filter(_needs_a_contract, server_tools):
                lines += _suggested_contract(tool, server_tools)
    return "\n".join([*lines, _TAIL])


def _server_settings(settings: Json, folder: Path) -> Iterator[str]:
    for name, value in settings.items():
        if name == "cwd" and value == str(folder):
            continue  # A server starts in the folder of the configuration file by default.
        if isinstance(value, dict):
            yield f"    {name}:"
            for key, item in value.items():
                yield f"      {_yaml_key(key)}: {shown(item)}"
        else:
            yield f"    {name}: {shown(value)}"


def _preset_comment(server: str, survey: Survey | None) -> list[str]:
    """Say which preset applies to a server, and what naming it in the file would add."""
    if survey is None or server in survey.problems or server not in survey.catalog.servers:
        return ["    # Its tools were not seen. `onceward check` shows them, and its preset if it has one."]
    tools = survey.tools(server)
    applied = tools[0].preset if tools else None
    if applied is None:
        return []
    remark = f"The preset `{applied.name}` applies by itself."
    if not applied.preset.marking:
        return _server_comment(remark)
    return [*_server_comment(f"{remark} Naming it also {applied.preset.marking}:"), f"    # preset: {applied.name}"]


def _needs_a_contract(tool: Tool) -> bool:
    covered_by_preset = tool.preset and tool.preset.contract_for(tool.name)
    return tool.contract.mode != "read" and not covered_by_preset


def _suggested_contract(tool: Tool, server_tools: list[Tool]) -> Iterator[str]:
    # The keys under `tools` are globs, so a `*`, `?` or `[` in a name is escaped by putting it in brackets.
    name = _yaml_key(re.sub(r"[*?[]", r"[\g<0>]", f"{tool.server.name}/{tool.name}"))
    yield ""
    if suggestions.looks_like_a_read(tool):
        yield "  ## Its name suggests a read, but it is guarded as a write until you say so."
        yield f"  # {name}: {{mode: read}}"
        return
    lookup = suggestions.lookup(tool, server_tools)
    if lookup:
        yield "  ## Check `matches` against a real answer, and that the listing is whole, before you add `settle`."
    yield f"  # {name}:"
    yield "  #   rollback: {strategy: manual_only}"
    if lookup:
        yield from _suggested_lookup(tool, lookup)


def _suggested_lookup(tool: Tool, lookup: Json) -> Iterator[str]:
    searches_by_key = "before" not in lookup
    if searches_by_key:
        yield f"  #   send_key: {shown(suggestions.send_key(tool))}"
    yield "  #   reconcile:"
    yield "  #     # settle: 60s  # the longest that a write can stay unseen; after it, one not found is sent again"
    yield "  #     lookups:"
    for position, (key, value) in enumerate(lookup.items()):
        bullet = "-" if position == 0 else " "
        yield f"  #       {bullet} {key}: {shown(value)}"


def _server_comment(remark: str) -> list[str]:
    return textwrap.wrap(visible(remark), 120, initial_indent="    # ", subsequent_indent="    # ")


def _yaml_key(name: str) -> str:
    """Quote a name unless it is plain enough to need no quotes."""
    return name if re.fullmatch(r"[A-Za-z_][\w./-]*", name, re.ASCII) else shown(name)
