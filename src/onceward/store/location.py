"""Where the ledger is."""

import os
from pathlib import Path

from platformdirs import user_state_path


def state_folder() -> Path:
    return user_state_path("onceward", appauthor=False)


def default_store() -> str:
    return os.environ.get("ONCEWARD_STORE") or str(state_folder() / "ledger.db")


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))
