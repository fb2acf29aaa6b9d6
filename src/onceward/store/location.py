"""Where the ledger is."""

from platformdirs import user_state_path


def default_store() -> str:
    return str(user_state_path("onceward", appauthor=False) / "ledger.db")
