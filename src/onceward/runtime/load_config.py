"""Loading a configuration file."""

import os
import sys
from pathlib import Path

from onceward.common.system import read_bounded
from onceward.policy.config import yaml_loader
from onceward.policy.config.root import Config


def load_config(path: str | os.PathLike[str], *, servers: bool = True) -> Config:
    """Relative paths in the file are relative to the file, since clients start the proxy wherever they like."""
    file = Path(path)
    text = read_bounded(file, yaml_loader.MAX_BYTES)
    config = yaml_loader.parse(text, Config, str(file), os.environ, skip=() if servers else ("servers",))

    def beside(name: str) -> str:
        return str(file.resolve().parent / os.path.expanduser(name))  # noqa: PTH111 - pathlib raises on `~.name`

    if config.hooks:
        # Last, so that a file beside the configuration cannot stand in for an installed module.
        sys.path.append(beside("."))
    store = config.store if not config.store or "://" in config.store else beside(config.store)
    placed = {
        name: server.model_copy(update={"cwd": beside(server.cwd or ".")}) if server.command else server
        for name, server in config.servers.items()
    }
    return config.model_copy(update={"store": store or None, "servers": placed})
