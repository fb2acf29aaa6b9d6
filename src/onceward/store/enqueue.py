"""Putting a guarded call into an application's own transaction."""

import inspect
import json
import sqlite3
import time
from typing import Any

from onceward.common.system import os_user
from onceward.store.tables import outbox
from onceward.store.tx import CHANNEL, WORK, StoreError


def enqueue(
    connection: Any,
    server: str,
    tool: str,
    arguments: dict[str, Any],
    *,
    key: str | None = None,
    tenant: str = "local",
    principal: str | None = None,
    namespace: str | None = None,
) -> str:
    """Have a proxy make this call once the connection's transaction commits, and never if it rolls back.

    `connection` is a `sqlite3` or `psycopg` connection to the ledger's database. `key` names the write, as a
    program's idempotency key does. Returns the id of the outbox row.
    """
    # Its statement would never be awaited, and the call would be lost in silence.
    if inspect.iscoroutinefunction(connection.commit):
        raise TypeError("enqueue needs a synchronous sqlite3 or psycopg connection")
    if not isinstance(arguments, dict):
        raise TypeError(f"arguments must be a dict, not {type(arguments).__name__}")
    json.dumps(arguments, allow_nan=False)
    body = {"server": server, "tool": tool, "arguments": arguments, "principal": principal or os_user()}
    letter = outbox.call_message(
        outbox.server_address(namespace or server, server), tenant, time.time(), body | {"program_key": key}
    )
    sql, values = outbox.OUTBOX.insertion(letter)
    if isinstance(connection, sqlite3.Connection):
        # Checkpoints are left to the proxy, which keeps them from meeting a write.
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        connection.execute(sql, values)
        if connection.execute("SELECT 1 FROM ow_meta WHERE name = 'moved' AND value != ''").fetchone():
            raise StoreError("this ledger has been moved to Postgres, so no proxy would make the call")
    else:
        connection.execute(sql.replace("?", "%s"), values)
        connection.execute(f"NOTIFY {CHANNEL}, '{WORK}'")
    return letter.id
