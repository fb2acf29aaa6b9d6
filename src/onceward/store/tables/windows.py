"""The queries on `ow_budgets`, which holds what has been spent in each sliding window."""

import json
from typing import Any

from onceward.common.values import encode
from onceward.policy.rate_window import Window
from onceward.store.tx import Tx


class Windows:
    """The windows that a batch of transactions uses. Each is read once, and written back once at the batch's end."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._windows: dict[str, Window] = {}
        self._changed: set[str] = set()

    def get(self, name: str, period: float) -> Window:
        if name not in self._windows:
            stored = load(self._tx, name) or ()
            self._windows[name] = Window(period, *stored)
        return self._windows[name]

    def spend(self, name: str, amount: float, limit: float) -> float:
        """The window must have been fetched with `get` first. Return the time to pass to `give_back`."""
        self._changed.add(name)
        return self._windows[name].spend(self._tx.now, amount, limit)

    def give_back(self, name: str, period: float, spent_at: float, amount: float) -> None:
        self.get(name, period).give_back(spent_at, amount)
        self._changed.add(name)

    def flush(self) -> None:
        for name in self._changed:
            window = self._windows[name]
            save(self._tx, name, [list(window.slices), window.level], window.period)


def load(tx: Tx, name: str) -> list[Any] | None:
    row = tx.execute("SELECT body FROM ow_budgets WHERE name = ? AND until >= ?", (name, tx.now)).fetchone()
    return json.loads(row[0]) if row else None


def save(tx: Tx, name: str, body: list[object], period: float) -> None:
    """The row lasts for two periods, after which nothing in it counts and it can be pruned."""
    query = (
        "INSERT INTO ow_budgets VALUES (?,?,?) "
        "ON CONFLICT (name) DO UPDATE SET body = excluded.body, until = excluded.until"
    )
    tx.execute(query, (name, encode(body), tx.now + 2 * period))
