"""The table `ow_tallies`: counters for each hour and tenant. They are kept after the steps they count are pruned."""

from collections import Counter

from onceward.store.sql import for_tenant
from onceward.store.tx import HOUR, Tx


def count(tx: Tx, tenant: str, name: str) -> None:
    """Add one to a tenant's counter for the current hour."""
    tx.buffer(_Unsaved).amounts[tenant, name] += 1


class _Unsaved:
    """What a batch of transactions has counted, so that each counter is written once."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self.amounts: Counter[tuple[str, str]] = Counter()

    def flush(self) -> None:
        query = (
            "INSERT INTO ow_tallies (hour, tenant, name, amount) VALUES (?,?,?,?) "
            "ON CONFLICT (hour, tenant, name) DO UPDATE SET amount = ow_tallies.amount + excluded.amount"
        )
        for (tenant, name), amount in self.amounts.items():
            self._tx.execute(query, (int(self._tx.now // HOUR), tenant, name, amount))


def totals(tx: Tx, tenant: str | None) -> Counter[str]:
    """Return each counter's sum over all time, for one tenant or, with None, for all of them."""
    scope = for_tenant(tenant)
    rows = tx.execute(f"SELECT name, SUM(amount) FROM ow_tallies WHERE {scope.sql} GROUP BY name", scope.parameters)
    return Counter({name: int(total) for name, total in rows.fetchall()})


def by_hour(tx: Tx, tenant: str | None, start_hour: int, end_hour: int) -> list[tuple[int, str, int]]:
    """Return `(hour, name, amount)` for the hours from `start_hour` up to but not including `end_hour`.

    Hours are counted from 1970. With a `tenant` of None, the amounts of all tenants are added up.
    """
    scope = for_tenant(tenant)
    query = f"SELECT hour, name, SUM(amount) FROM ow_tallies WHERE hour >= ? AND hour < ? AND {scope.sql} GROUP BY 1, 2"
    rows = tx.execute(query, (start_hour, end_hour, *scope.parameters)).fetchall()
    return [(hour, name, int(amount)) for hour, name, amount in rows]
