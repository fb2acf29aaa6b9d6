"""The table `ow_logins`: the console's logins.

They are kept in the ledger so that every replica knows them, and so that logging out ends them everywhere.
"""

from onceward.store.tx import Tx


def put(tx: Tx, login_id: str, body: str, lifetime: float) -> None:
    tx.execute("INSERT INTO ow_logins VALUES (?,?,?)", (login_id, body, tx.now + lifetime))


def get(tx: Tx, login_id: str) -> str | None:
    """The body that was stored, unless the login has expired or ended."""
    row = tx.execute("SELECT body FROM ow_logins WHERE id = ? AND until > ?", (login_id, tx.now)).fetchone()
    return row[0] if row else None


def end(tx: Tx, login_id: str) -> None:
    tx.execute("DELETE FROM ow_logins WHERE id = ?", (login_id,))
