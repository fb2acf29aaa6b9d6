"""Writing the text of a first `onceward.yaml`.

The draft has the servers, and only those contracts that differ from what the proxy infers by itself. A proposal is
commented out with `#`. A remark among the contracts begins with `##`, so that it stays a comment when they are
uncommented together.
"""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path

from onceward.common.values import Json, shown, visible
from onceward.onboarding import suggestions, yaml_text
from onceward.onboarding.survey import Survey

SCHEMA_FILE = "onceward.schema.json"
_HEAD = f"""\
# yaml-language-server: $schema={SCHEMA_FILE}
#
# Every write is guarded as this file stands. `onceward check` shows each tool's kind and what its contract lacks.
# A server gets only HOME, PATH and a few more from the environment: add what else it needs to `env`.
"""
_CONTRACTS = """
# Contracts, by SERVER/TOOL or a glob, for what differs from the inferred one. For example: `notes/sync: {kind: set}`.
tools:"""
_ABOUT_KEYS = """\
  ## These take a key of their own. If the server honours it, a write whose reply is lost can simply be sent again.
  ## Uncomment one, give it a `drill` sample, and let `onceward drill --scenario key_honoured` prove or disprove it."""
_TAIL = """
# No limit applies until one is set. This one stops an agent that is stuck in a loop.
# limits: {per_principal_per_minute: 120}
"""


def text(servers: Mapping[str, Json], timeouts: Mapping[str, float], survey: Survey | None, folder: Path) -> str:
    """Return the whole file. `survey` is None if the servers were not started, and `folder` is where the file goes."""
    lines = [_HEAD, "servers:"]
    for name, settings in servers.items():
        lines.append(f"  {yaml_text.key(name)}:")
        lines += _server_settings(settings, folder)
        lines += _preset_comment(name, survey)

    lines.append(_CONTRACTS)
    for name, seconds in timeouts.items():
        all_tools = yaml_text.key(f"{name}/*")
        lines.append(f"  {all_tools}: {{timeout: {seconds:.10g}s}}")
    if survey and (proposals := list(_key_proposals(survey))):
        lines += [_ABOUT_KEYS, *proposals]
    return "\n".join([*lines, _TAIL])


def _server_settings(settings: Json, folder: Path) -> Iterator[str]:
    for name, value in settings.items():
        if name == "cwd" and value == str(folder):
            continue  # A server starts in the folder of the configuration file by default.
        if isinstance(value, dict):
            yield f"    {name}:"
            for key, item in value.items():
                yield f"      {yaml_text.key(key)}: {shown(item)}"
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


def _key_proposals(survey: Survey) -> Iterator[str]:
    for tool in survey.catalog:
        if not tool.hidden and (send_key := suggestions.honoured_key(tool)):
            yield f"  # {yaml_text.contract_key(tool)}: {{send_key: {yaml_text.flow(send_key)}}}"


def _server_comment(remark: str) -> list[str]:
    return textwrap.wrap(visible(remark), 120, initial_indent="    # ", subsequent_indent="    # ")
