"""What Onceward takes from the operating system: its state folder, the user's name and the user's files."""

import getpass
import os
from pathlib import Path

from platformdirs import user_state_path

from onceward.common.values import InputError


def state_folder() -> Path:
    return user_state_path("onceward", appauthor=False)


def default_store() -> str:
    """Return the location of the ledger to use when neither the command nor the configuration names one."""
    return os.environ.get("ONCEWARD_STORE") or str(state_folder() / "ledger.db")


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def os_user() -> str:
    """Return the login name of this process's user, which the ledger records for whoever acts without a token."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return "user"


def read_bounded(path: Path, limit: int) -> bytes:
    """Read a file that may be of any size. A result longer than `limit`, by one byte, means that it is too large."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
