"""The table `ow_tallies`: counters for each hour and tenant. They are kept after the steps they count are pruned.

`Tx` imports this module to save its counts, so the functions here take an `Executor`. A `Tx` is one.
"""

from onceward.store.sql import Executor

HOUR = 3600


def add(tx: Executor, tenant: str, name: str, amount: int, now: float) -> None:
    tx.execute(
        "INSERT INTO ow_tallies (hour, tenant, name, amount) VALUES (?,?,?,?) "
        "ON CONFLICT (hour, tenant, name) DO UPDATE SET amount = ow_tallies.amount + excluded.amount",
        (int(now // HOUR), tenant, name, amount),
    )
