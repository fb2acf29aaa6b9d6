"""The queries behind the readiness probe and the metrics page."""

from collections import Counter

from onceward.store.tx import Tx


def ping(tx: Tx) -> None:
    """Run a query that reads no table, to find out whether the database answers."""
    tx.execute("SELECT 1").fetchall()


def tally_totals(tx: Tx, tenant: str | None) -> Counter[str]:
    """Return each tally's sum over all time, for one tenant or, with None, for all of them."""
    if tenant is None:
        rows = tx.execute("SELECT name, SUM(amount) FROM ow_tallies GROUP BY name")
    else:
        rows = tx.execute("SELECT name, SUM(amount) FROM ow_tallies WHERE tenant = ? GROUP BY name", (tenant,))
    return Counter({name: int(total) for name, total in rows.fetchall()})
