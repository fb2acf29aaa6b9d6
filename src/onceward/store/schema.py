"""The ledger's format: one file of SQL for each version, applied in order."""

import re
from collections.abc import Mapping
from pathlib import Path

from onceward.store.tx import StoreError, Tx

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))


def is_current(tx: Tx, name: str) -> bool:
    return _format(tx, name) == len(MIGRATIONS)


def migrate(tx: Tx, types: Mapping[str, str], name: str) -> None:
    """Bring the ledger up to date, whole or not at all. `types` spells the words in braces."""
    tx.execute("CREATE TABLE IF NOT EXISTS ow_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
    for path in MIGRATIONS[_format(tx, name) :]:
        script = re.sub(r"--.*", "", path.read_text(encoding="utf-8")).format_map(types)
        for statement in filter(str.strip, script.split(";")):
            tx.execute(statement)
    tx.execute(
        "INSERT INTO ow_meta VALUES ('format', ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        (str(len(MIGRATIONS)),),
    )


def _format(tx: Tx, name: str) -> int:
    row = tx.execute("SELECT value FROM ow_meta WHERE name = 'format'").fetchone()
    found = int(row[0]) if row else 0
    if found > len(MIGRATIONS):
        raise StoreError(
            f"the ledger {name} has format {found}, and this release reads up to {len(MIGRATIONS)}; upgrade Onceward"
        )
    return found
