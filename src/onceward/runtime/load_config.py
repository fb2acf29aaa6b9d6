"""Loading a configuration file."""

import os
import sys
from pathlib import Path

from pydantic import BaseModel

from onceward.common.system import is_postgres, read_bounded
from onceward.policy.config import yaml_loader
from onceward.policy.config.root import Config


def find_hooks_beside(file: Path) -> None:
    """Hooks may be modules beside the file. That folder goes last, so that none can replace an installed module."""
    sys.path.append(str(file.resolve().parent))


def load_config(path: str | os.PathLike[str], *, servers: bool = True) -> Config:
    """Read and validate a configuration file. With `servers=False`, its `servers` are neither read nor checked.

    Relative paths in the file are relative to the file, since clients start the proxy in any directory they like.
    """
    file = Path(path)
    text = read_bounded(file, yaml_loader.MAX_BYTES)
    config = yaml_loader.parse(text, Config, str(file), os.environ, skip=() if servers else ("servers",))

    def beside_file(name: str) -> str:
        return str(file.resolve().parent / os.path.expanduser(name))  # noqa: PTH111 - pathlib raises on `~.name`

    if config.hooks:
        find_hooks_beside(file)
    store = config.store or None
    if store and "://" not in store and not is_postgres(store):
        store = beside_file(store)
    resolved_servers = dict(config.servers)
    for name, server in config.servers.items():
        if server.command:
            resolved_servers[name] = server.model_copy(update={"cwd": beside_file(server.cwd or ".")})
    return config.model_copy(update={"store": store, "servers": resolved_servers})


class _ServerNames(BaseModel):
    servers: dict[str, object] = {}


def server_names(file: Path) -> list[str]:
    """Return the names of a configuration's servers without reading their settings, which may need secrets."""
    text = read_bounded(file, yaml_loader.MAX_BYTES)
    return list(yaml_loader.parse(text, _ServerNames, str(file), os.environ, skip=("servers.*.*",)).servers)
