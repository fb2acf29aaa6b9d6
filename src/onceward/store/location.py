"""Where the ledger is."""

import os

from platformdirs import user_state_path


def default_store() -> str:
    return os.environ.get("ONCEWARD_STORE") or str(user_state_path("onceward", appauthor=False) / "ledger.db")


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))
