"""Writing names and short settings as they go in a configuration file."""

import re

from onceward.capabilities.tool import Tool
from onceward.common.values import Json, shown


def key(name: str) -> str:
    """Quote a name unless it is plain enough to need no quotes."""
    return name if re.fullmatch(r"[A-Za-z_][\w./-]*", name, re.ASCII) else shown(name)


def flow(settings: Json) -> str:
    """Write a mapping of texts on one line."""
    plain = r"[A-Za-z_][\w.-]*|\d+[smhd]"
    values = {name: text if re.fullmatch(plain, text, re.ASCII) else shown(text) for name, text in settings.items()}
    return "{" + ", ".join(f"{key(name)}: {value}" for name, value in values.items()) + "}"


def contract_key(tool: Tool) -> str:
    """The key under `tools` for just this tool. Such keys are globs, so a `*`, `?` or `[` is put in brackets."""
    return key(re.sub(r"[*?[]", r"[\g<0>]", f"{tool.server.name}/{tool.name}"))
