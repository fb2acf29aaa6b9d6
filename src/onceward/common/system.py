"""Where the ledger is.

The name under which whoever can open the ledger acts in it.

Reading a file that the user names, which may be of any size.
"""

import getpass
import os
from pathlib import Path

from platformdirs import user_state_path

from onceward.common.values import InputError


def state_folder() -> Path:
    return user_state_path("onceward", appauthor=False)


def default_store() -> str:
    return os.environ.get("ONCEWARD_STORE") or str(state_folder() / "ledger.db")


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a number that has no name.
        return "user"


def read_bounded(path: Path, limit: int) -> bytes:
    """At most one byte past the limit, which tells the caller that there is too much."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
