"""The ledger's format, and upgrading it.

Each file in `migrations/` takes a ledger from one format to the next. An upgrade runs all the files that are needed in
one transaction, so a process that is killed during it leaves the ledger as it was.
"""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from onceward.store.sql import Executor
from onceward.store.tables import meta
from onceward.store.tx import StoreError

# Progress is logged as warnings, because those reach standard error even in a command that sets up no logging.
log = logging.getLogger(__name__)

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
# How many seconds a process waits for another's upgrade. It is far more than an upgrade of a large ledger takes.
UPGRADE_TIMEOUT = 3600
# The seconds between two lines of progress.
PROGRESS_EVERY = 2.0
# What a proxy of the first release is told when it next touches a step (see `migrations/0002.sql`). On Postgres it has
# to fit in an identifier, which holds 63 bytes.
RESTART_MESSAGE = "a newer Onceward upgraded this ledger; restart this proxy"


def is_current(tx: Executor, ledger: str) -> bool:
    """Whether the ledger has this release's format. A newer format is an error."""
    return _readable_format(tx, ledger) == len(MIGRATIONS)


def refuse_if_upgraded(found: int, ledger: str) -> None:
    """Every transaction begins with this check, so that a later release can upgrade the ledger while this one runs."""
    if found > len(MIGRATIONS):
        raise StoreError(
            f"the ledger {ledger} was upgraded to format {found} by a newer Onceward; "
            "restart this process with that release"
        )


def refuse_if_moved(tx: Executor, ledger: str) -> None:
    """If both copies of a moved ledger were used, each would send the queued writes, and each would miss repeats."""
    if place := meta.moved_to(tx):
        raise StoreError(f"the ledger {ledger} has been moved to {place}; use that as the store")


def upgrade(tx: Executor, to_dialect: Callable[[str], str], ledger: str) -> None:
    """Create the tables, or bring them up to date. `to_dialect` fills in a script's words in braces for a driver."""
    tx.execute(to_dialect(meta.CREATE))
    found, latest = _readable_format(tx, ledger), len(MIGRATIONS)
    if found == latest:
        # Another process did it while this one waited for the lock.
        return
    statements = [statement for path in MIGRATIONS[found:] for statement in _statements(path, to_dialect)]
    if found == 0:
        for statement in statements:
            tx.execute(statement)
    else:
        log.warning("upgrading the ledger %s from format %d to %d; restart older proxies", ledger, found, latest)
        _run_with_progress(tx, statements)
    meta.set_format_number(tx, latest)


def waiting_for_upgrade(ledger: str, upgrader: str = "another process") -> str:
    return f"waiting for {upgrader} to upgrade the ledger {ledger}"


def report_progress(activity: str, seconds: float) -> None:
    log.warning("%s (%.0f s so far)", activity, seconds)


@contextmanager
def showing_progress(describe: Callable[[], str]) -> Iterator[None]:
    """Log what is going on every few seconds. A thread does it, because one statement may run for a long time."""
    began = time.monotonic()
    finished = threading.Event()

    def report() -> None:
        while not finished.wait(PROGRESS_EVERY):
            report_progress(describe(), time.monotonic() - began)

    thread = threading.Thread(target=report, name="onceward-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _run_with_progress(tx: Executor, statements: list[str]) -> None:
    done = 0
    with showing_progress(lambda: f"upgrading the ledger: {done} of {len(statements)} changes made"):
        for statement in statements:
            # The Postgres driver sends a statement only when its result is asked for.
            tx.execute(statement).fetchall()
            done += 1


def _statements(path: Path, to_dialect: Callable[[str], str]) -> list[str]:
    without_comments = re.sub(r"--.*", "", path.read_text(encoding="utf-8"))
    return [to_dialect(statement) for statement in without_comments.split(";") if statement.strip()]


def _readable_format(tx: Executor, ledger: str) -> int:
    found = meta.format_number(tx)
    if found > len(MIGRATIONS):
        raise StoreError(
            f"the ledger {ledger} has format {found}, and this release reads up to {len(MIGRATIONS)}; upgrade Onceward"
        )
    return found
