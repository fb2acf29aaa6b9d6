"""A Postgres URL: connecting to it, and speaking of it without its password.

A connection that gives up on a silent server.

Keepalives notice only a host that has gone. A frozen server's kernel answers them, and so does a stuck pooler's.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict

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

    def connect(self, patience: float) -> "Connection":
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


T = TypeVar("T")


class Silence(psycopg.OperationalError):
    """The connection has been closed. What was sent on it may yet be run."""


class Connection(psycopg.Connection[Any]):
    patience: float
    """How long the server may neither send nor take a byte. Another thread may lower it during a wait."""

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        """psycopg does all of its waiting here, for statements and for `COPY`."""
        try:
            return super().wait(self._bounded(gen), *args, **kwargs)
        except Silence:
            self.close()
            raise

    def _bounded(self, exchange: PQGen[T]) -> PQGen[T]:
        heard = time.monotonic()
        try:
            wanted = next(exchange)
            while True:
                # psycopg resumes us several times a second, and from 3.3 says truly whether the socket is ready.
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.patience:
                    raise Silence(f"it has not answered for {self.patience:g} s")
                wanted = exchange.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result
