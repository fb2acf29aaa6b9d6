import json

import pytest

from support.wire import ONCEWARD


@pytest.fixture
def wrap(tmp_path):
    """The command line that wraps a puppet."""
    return lambda puppet, *flags: [
        *ONCEWARD,
        "wrap",
        "puppet",
        "--store",
        tmp_path / "ledger.db",
        *flags,
        "--",
        *puppet.command,
    ]


@pytest.fixture
def serve(tmp_path):
    """The command line that serves a configuration."""

    def command(*flags, **config):
        (tmp_path / "onceward.yaml").write_text(json.dumps(config))
        return [*ONCEWARD, "serve", "--config", tmp_path / "onceward.yaml", "--store", tmp_path / "ledger.db", *flags]

    return command
