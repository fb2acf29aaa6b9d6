"""Making Ctrl-Z wait for the end of a transaction.

A process that is suspended inside one keeps the lock of a SQLite ledger, and no other process can write until it is
resumed. Ctrl-Z sends SIGTSTP, which a process can handle. SIGSTOP cannot be handled.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The longest that a suspension is put off, in seconds.
_LONGEST_DELAY = 15


class _Transactions:
    """Enter this for each transaction. It counts them, and lets none begin while the process is being suspended."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._count = 0
        self._suspending = False

    def __enter__(self) -> None:
        with self._changed:
            while self._suspending:
                self._changed.wait()
            self._count += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._count -= 1
            if self._suspending:
                self._changed.notify_all()

    def suspend_when_idle(self, signal_number: int, _frame: object) -> None:
        """The signal handler. It can wait, because transactions run on other threads and never need the main one."""
        signal.signal(signal_number, signal.SIG_IGN)
        with self._changed:
            self._suspending = True
            try:
                self._changed.wait_for(lambda: self._count == 0, _LONGEST_DELAY)
                signal.signal(signal_number, signal.SIG_DFL)
                # This returns when the process is resumed.
                signal.raise_signal(signal_number)
            finally:
                signal.signal(signal_number, self.suspend_when_idle)
                self._suspending = False
                self._changed.notify_all()


transaction = _Transactions()


@contextmanager
def only_between_transactions() -> Iterator[None]:
    """Handle Ctrl-Z for the length of the block. This is for a main program, since it affects the whole process."""
    if sys.platform == "win32":
        yield
        return
    previous_handler = signal.signal(signal.SIGTSTP, transaction.suspend_when_idle)
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, previous_handler)
