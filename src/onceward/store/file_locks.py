"""The lock files beside a SQLite ledger. The system releases a lock when its process dies, however it dies."""

import os
import sys
import time
from pathlib import Path

from filelock import lock_descriptor, unlock_descriptor

# Short, because a busy holder frees the lock only for a moment between its batches.
_POLL = 0.0005
_open: set["Lock"] = set()


class Lock:
    """Kept open, since opening the file would cost more than the lock does."""

    def __init__(self, path: Path, *, create: bool = True) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o600)
        _open.add(self)

    def acquire(self, timeout: float = 0) -> bool:
        deadline = time.monotonic() + timeout
        while not lock_descriptor(self._descriptor, blocking=False):
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL)
        return True

    def release(self) -> None:
        unlock_descriptor(self._descriptor)

    def close(self) -> None:
        if self in _open:
            _open.remove(self)
            os.close(self._descriptor)
            self._descriptor = -1


def _close_inherited() -> None:
    """A lock lasts until every copy of its descriptor is closed, so a hook's process pool would keep ours."""
    for lock in list(_open):
        lock.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_inherited)


def is_held(path: Path) -> bool:
    """Whether a process's own lock file is still held. One that is not is removed."""
    try:
        lock = Lock(path, create=False)
    except FileNotFoundError:
        return False
    try:
        held = not lock.acquire()
    finally:
        lock.close()
    if not held:
        path.unlink(missing_ok=True)
    return held
