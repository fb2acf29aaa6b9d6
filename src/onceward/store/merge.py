"""Merging the other default ledgers that the first release has left into the one in use.

That release could give a user several, since it chose the folder by a variable that only some processes had. A merge
has three parts: the source is closed to writes, it is copied in one transaction, and a note is left beside it. Each
part is safe to repeat, so the next process finishes a merge that was interrupted. The source's file is kept.
"""

import logging
import os
import secrets
from contextlib import suppress
from pathlib import Path

from onceward.common import system
from onceward.store import migrate, sqlite_file
from onceward.store.sqlite import SqliteStore
from onceward.store.tables import merging, meta, processes
from onceward.store.tx import StoreError, Tx

log = logging.getLogger(__name__)

_MERGE_ID = "merge_id"
_CLOSED_MESSAGE = "this ledger was merged into the default one; restart this proxy"


async def merge_into_default(others: list[Path]) -> None:
    """A ledger that cannot be merged is only reported, so that a damaged old file does not stop every proxy."""
    for other in others:
        try:
            await _merge(other, system.default_ledger())
        except (StoreError, OSError) as error:
            log.warning("%s. The merge failed: %s", system.describe_unmerged(other), error)


async def _merge(source_path: Path, target_path: Path) -> None:
    # The target is opened first, so that the source is not closed for the sake of a ledger that cannot be used.
    async with (
        SqliteStore(str(target_path)) as target,
        SqliteStore(str(source_path), create=False, moving=True) as source,
    ):
        merge_id = await source.write(_close, source.path, target.path)
        for process in await source.read(processes.others):
            # Through this link the target sees that a proxy is alive, and so that its write may still be running. If
            # no link can be made, the proxy counts as dead, and its write as a doubt.
            with suppress(OSError):
                os.link(f"{source.path}.locks/{process}", f"{target.path}.locks/{process}")
        with migrate.showing_progress(lambda: f"merging the ledger {source.path} into {target.path}"):
            copied = await target.write(merging.copy_once, source.path, merge_id)
    system.note_merge(source.path, target.path)
    if copied:
        log.warning("merged the ledger %s into %s (steps copied: %d)", source.path, target.path, copied)


def _close(tx: Tx, source: Path, target: Path) -> str:
    """Make sure that no process changes a step of this ledger again. Return an id for the merge, the same each time."""
    if meta.moved_to(tx) != str(target):
        migrate.refuse_if_moved(tx, str(source))
    meta.set_moved_to(tx, str(target))
    # A process looks for that mark only when it starts. One that is running meets these before it sends anything.
    for change in ("INSERT", "UPDATE"):
        tx.execute(
            f"CREATE TRIGGER IF NOT EXISTS ow_closed_to_{change.lower()} BEFORE {change} ON ow_steps_v2 "
            f"BEGIN SELECT {sqlite_file.failing_expression(_CLOSED_MESSAGE)}; END"
        )
    merge_id = meta.get(tx, _MERGE_ID) or secrets.token_hex(8)
    meta.put(tx, _MERGE_ID, merge_id)
    return merge_id
