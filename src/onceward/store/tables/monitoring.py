"""The query behind the readiness probe."""

from onceward.store.tx import Tx


def ping(tx: Tx) -> None:
    """Run a query that reads no table, to find out whether the database answers."""
    tx.execute("SELECT 1").fetchall()
