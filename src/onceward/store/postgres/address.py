"""A Postgres URL: connecting to it, and speaking of it without its password."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from onceward.store.postgres.connection import Connection
from onceward.store.tx import StoreError

# Without these, a server that has vanished from the network is waited for for hours. The URL can overrule them.
_DEFAULTS = {
    "application_name": "onceward",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 15_000,
}
_TROUBLE = (psycopg.OperationalError, psycopg.InternalError, errors.InsufficientPrivilege, errors.UndefinedTable)


def is_trouble(error: psycopg.Error) -> bool:
    """Whether an error is the server's or the network's, as opposed to that of one statement of ours."""
    return isinstance(error, _TROUBLE) and not isinstance(error, errors.ProgramLimitExceeded)


def cause(error: psycopg.Error) -> str:
    """The lines after the first quote statements, and so callers' arguments."""
    return error.diag.message_primary or str(error).partition("\n")[0]


class Address:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            given = None
        host, port, database = (str((given or {}).get(part, "")) for part in ("host", "port", "dbname"))
        # libpq quotes what it cannot parse, and takes the rest of a password with an @ or a / for a host or database.
        if given is None or "@" in host + port + database or port.strip("0123456789,"):
            raise StoreError(
                "the store's URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE; "
                "percent-encode any of @ / ? % in its password"
            )
        self.name = f"postgresql://{host}{':' * bool(port)}{port}/{database}"
        self._parameters: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}

    def connect(self, patience: float) -> Connection:
        connection = Connection.connect(autocommit=True, prepare_threshold=None, **self._parameters)
        connection.patience = patience
        return connection

    @contextmanager
    def translated(self, verb: str) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if verb in ("read", "write") and not is_trouble(error):
                raise
            raise StoreError(f"cannot {verb} the ledger {self.name}: {cause(error)}") from None
