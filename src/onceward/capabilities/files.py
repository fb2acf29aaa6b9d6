"""Reading a file that the user names, which may be of any size."""

from pathlib import Path

from onceward.policy.values import InputError


def read_bounded(path: Path, limit: int) -> bytes:
    """At most one byte past the limit, which tells the caller that there is too much."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
