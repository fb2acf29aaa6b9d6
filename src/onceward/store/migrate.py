"""The ledger's format: one file of SQL for each version, applied in order."""

import re
from collections.abc import Callable
from pathlib import Path

from onceward.store.tx import StoreError, Tx

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))


def is_current(tx: Tx, name: str) -> bool:
    return _format(tx, name) == len(MIGRATIONS)


def migrate(tx: Tx, spell: Callable[[str], str], name: str) -> None:
    """Bring the ledger up to date, whole or not at all. `spell` puts a script into a driver's own types."""
    tx.execute(spell("CREATE TABLE IF NOT EXISTS ow_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)"))
    for path in MIGRATIONS[_format(tx, name) :]:
        script = spell(re.sub(r"--.*", "", path.read_text(encoding="utf-8")))
        for statement in filter(str.strip, script.split(";")):
            tx.execute(statement)
    note(tx, "format", str(len(MIGRATIONS)))


def note(tx: Tx, name: str, value: str) -> None:
    query = "INSERT INTO ow_meta VALUES (?,?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    tx.execute(query, (name, value))


def noted(tx: Tx, name: str) -> str | None:
    row = tx.execute("SELECT value FROM ow_meta WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def refuse_if_moved(tx: Tx, name: str) -> None:
    """Two live copies of one ledger would each send what it has queued, and neither would know the other's writes."""
    if place := noted(tx, "moved"):
        raise StoreError(f"the ledger {name} has been moved to {place}; use that as the store")


def _format(tx: Tx, name: str) -> int:
    found = int(noted(tx, "format") or 0)
    if found > len(MIGRATIONS):
        raise StoreError(
            f"the ledger {name} has format {found}, and this release reads up to {len(MIGRATIONS)}; upgrade Onceward"
        )
    return found
