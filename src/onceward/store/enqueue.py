"""Putting a guarded call into an application's own transaction."""

import inspect
import json
import sqlite3
import time
from typing import Any

from onceward.common.system import os_user
from onceward.store.tables import meta, outbox
from onceward.store.tx import NOTIFY_CHANNEL, NOTIFY_WORK, StoreError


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
    program's idempotency key does. Give `namespace` if the proxy sets one, or if several projects in the ledger have a
    server of this name. Returns the id of the outbox row.
    """
    # On an async connection the statement would never be awaited, and the call would be lost without an error.
    if inspect.iscoroutinefunction(connection.commit):
        raise TypeError("enqueue needs a synchronous sqlite3 or psycopg connection")
    if not isinstance(arguments, dict):
        raise TypeError(f"arguments must be a dict, not {type(arguments).__name__}")
    # This raises if the arguments are not JSON, while the application can still do something about it.
    json.dumps(arguments, allow_nan=False)
    body = {
        "server": server,
        "tool": tool,
        "arguments": arguments,
        "principal": principal or os_user(),
        "program_key": key,
    }
    address = outbox.server_address(namespace, server) if namespace else outbox.default_address(server)
    message = outbox.call_message(address, tenant, time.time(), body)
    sql, values = outbox.OUTBOX.insertion(message)
    if isinstance(connection, sqlite3.Connection):
        # Checkpoints are left to the proxy, which makes sure that nothing writes during one.
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        connection.execute(sql, values)
        # This comes after the insert, which took the write lock, so the ledger cannot be moved before the commit.
        if place := meta.moved_to(connection):
            raise StoreError(f"this ledger has been moved to {place}, so no proxy would make the call")
    else:
        connection.execute(sql.replace("?", "%s"), values)
        connection.execute(f"NOTIFY {NOTIFY_CHANNEL}, '{NOTIFY_WORK}'")
    return message.id
