"""The tables `ow_sessions` and `ow_session_messages`, through which any replica can carry on a client's session.

A session is stored under a `key`, which is a hash of its id and its owner. The id itself is not in the ledger.
"""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from onceward.store.tx import Tx

LIFETIME = 30 * 86400
"""Seconds for which an unused session is kept. It is long, because few clients recover from the end of a session."""
MAX_PER_OWNER = 10_000
# A session that is in use has its lifetime renewed at most once in this many seconds.
_RENEW_AFTER = 3600
# The replica that is waiting for a message collects it within a second. Any other message is for nobody.
_MESSAGE_LIFETIME = 10
_MAX_MESSAGES_PER_SESSION = 64


class StoredSession(NamedTuple):
    body: str
    needs_renewal: bool


class StoredMessage(NamedTuple):
    session: str
    id: str
    body: str


def put(tx: Tx, key: str, owner: str, body: str) -> None:
    """Store a new session. If its owner now has too many, those that have been unused for longest are ended."""
    insert = "INSERT INTO ow_sessions VALUES (?,?,?,?) ON CONFLICT (id) DO NOTHING"
    tx.execute(insert, (key, owner, body, tx.now + LIFETIME))
    oldest_kept = (
        f"SELECT until FROM ow_sessions WHERE owner = ? ORDER BY until DESC LIMIT 1 OFFSET {MAX_PER_OWNER - 1}"
    )
    tx.execute(f"DELETE FROM ow_sessions WHERE owner = ? AND until < ({oldest_kept})", (owner, owner))


def find(tx: Tx, keys: Iterable[str]) -> dict[str, StoredSession]:
    """Return those of these sessions that have neither ended nor expired, by key."""
    query = "SELECT body, until FROM ow_sessions WHERE id = ? AND until > ?"
    # No row is fetched until all the queries are queued, so that Postgres gets them in one round trip.
    cursors = {key: tx.execute(query, (key, tx.now)) for key in keys}
    found = {}
    for key, cursor in cursors.items():
        for body, until in cursor.fetchall():
            found[key] = StoredSession(body, needs_renewal=until < tx.now + LIFETIME - _RENEW_AFTER)
    return found


def renew(tx: Tx, keys: Iterable[str]) -> None:
    for key in keys:
        tx.execute("UPDATE ow_sessions SET until = ? WHERE id = ?", (tx.now + LIFETIME, key))


def change(tx: Tx, key: str, new_body: Callable[[str], str | None]) -> bool:
    """Replace a session's body with a function of it. Return False if it has ended, or if the function gives None."""
    stored = find(tx, [key]).get(key)
    body = new_body(stored.body) if stored else None
    if body is not None:
        tx.execute("UPDATE ow_sessions SET body = ? WHERE id = ?", (body, key))
    return body is not None


def end(tx: Tx, key: str) -> None:
    tx.execute("DELETE FROM ow_sessions WHERE id = ?", (key,))


def leave_message(tx: Tx, message: StoredMessage) -> None:
    """Keep a message for another replica to collect, unless its session has too many waiting."""
    tx.execute("DELETE FROM ow_session_messages WHERE until < ?", (tx.now,))
    [waiting] = tx.execute("SELECT count(*) FROM ow_session_messages WHERE session = ?", (message.session,)).fetchone()
    if waiting < _MAX_MESSAGES_PER_SESSION:
        tx.execute("INSERT INTO ow_session_messages VALUES (?,?,?,?)", (*message, tx.now + _MESSAGE_LIFETIME))


def messages_for(tx: Tx, keys: Collection[str]) -> list[StoredMessage]:
    with_messages = tx.execute("SELECT DISTINCT session FROM ow_session_messages WHERE until > ?", (tx.now,)).fetchall()
    query = "SELECT session, id, body FROM ow_session_messages WHERE session = ? AND until > ? ORDER BY until"
    messages = []
    for [key] in with_messages:
        if key in keys:
            messages += [StoredMessage(*row) for row in tx.execute(query, (key, tx.now)).fetchall()]
    return messages


def remove_messages(tx: Tx, messages: Iterable[StoredMessage]) -> None:
    for message in messages:
        tx.execute("DELETE FROM ow_session_messages WHERE session = ? AND id = ?", (message.session, message.id))
