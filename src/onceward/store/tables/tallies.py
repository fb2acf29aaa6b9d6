"""The table `ow_tallies`: counters for each hour and tenant. They are kept after the steps they count are pruned.

`Tx` imports this module to save its counts, so the functions here take an `Executor`. A `Tx` is one.
"""

from onceward.store.sql import Executor, for_tenant

HOUR = 3600


def add(tx: Executor, tenant: str, name: str, amount: int, now: float) -> None:
    tx.execute(
        "INSERT INTO ow_tallies (hour, tenant, name, amount) VALUES (?,?,?,?) "
        "ON CONFLICT (hour, tenant, name) DO UPDATE SET amount = ow_tallies.amount + excluded.amount",
        (int(now // HOUR), tenant, name, amount),
    )


def by_hour(tx: Executor, tenant: str | None, start_hour: int, end_hour: int) -> list[tuple[int, str, int]]:
    """Return `(hour, name, amount)` for the hours from `start_hour` up to but not including `end_hour`.

    Hours are counted from 1970. With a `tenant` of None, the amounts of all tenants are added up.
    """
    scope = for_tenant(tenant)
    query = f"SELECT hour, name, SUM(amount) FROM ow_tallies WHERE hour >= ? AND hour < ? AND {scope.sql} GROUP BY 1, 2"
    rows = tx.execute(query, (start_hour, end_hour, *scope.parameters)).fetchall()
    return [(hour, name, int(amount)) for hour, name, amount in rows]
