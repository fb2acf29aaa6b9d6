"""Connecting to Postgres, and describing its failures without showing a password or a caller's arguments."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import psycopg
from psycopg import errors, generators
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from onceward.common.secret_files import FILE_REFERENCE, SecretFileError, with_secrets
from onceward.common.system import POSTGRES_SCHEMES
from onceward.store.tx import DiskFull, StoreError

T = TypeVar("T")

# Without these, a server that has vanished from the network is waited for for hours. The URL can override them.
_DEFAULTS = {
    "application_name": "onceward",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 15_000,
}
_OUTAGES = (psycopg.OperationalError, psycopg.InternalError, errors.InsufficientPrivilege, errors.UndefinedTable)
# The driver names its prepared statements itself, so these arise only if its connection is shared with other clients.
_SHARED_CONNECTION_ERRORS = (errors.DuplicatePreparedStatement, errors.InvalidSqlStatementName)
_SHARED_CONNECTION = (
    "its connection is shared with other clients, as by a pooler in transaction mode; "
    "connect directly, or set PgBouncer's pool_mode to session"
)
_OPTIONS_REFUSED = (
    "a connection pooler refuses the URL's `options` other than search_path and onceward.lease; "
    "take them out, and give those settings to the role with ALTER ROLE ... SET"
)
# One of libpq's `options`. Spaces separate them, except after `-c` or a backslash.
_OPTION = re.compile(r"(?:-c\s+)?(?:\\.|\S)+")
_OUR_SETTING = re.compile(r"(?:-c\s*|--)(?P<name>search_path|onceward\.lease)=(?P<value>.*)")
_BAD_URL = (
    "the store's URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE; "
    "percent-encode any of @ / ? % in its password"
)


def is_outage(error: psycopg.Error) -> bool:
    """Whether an error means that the ledger is unavailable, rather than that one statement of ours was wrong."""
    if isinstance(error, _SHARED_CONNECTION_ERRORS):
        return True
    return isinstance(error, _OUTAGES) and not isinstance(error, errors.ProgramLimitExceeded)


def cause(error: psycopg.Error) -> str:
    """The first line of an error. The later lines quote the statement, which may hold a caller's arguments."""
    if isinstance(error, _SHARED_CONNECTION_ERRORS):
        return _SHARED_CONNECTION
    if re.search(r"unsupported startup parameter(?::| in) options", str(error)):
        return _OPTIONS_REFUSED
    return error.diag.message_primary or str(error).partition("\n")[0]


class ServerSilent(psycopg.OperationalError):
    """The server stopped answering, and the connection has been closed. What was sent on it may still be run."""


class Connection(psycopg.Connection[Any]):
    """A connection that gives up on a silent server.

    TCP keepalives are not enough, because they notice only a host that has gone. The kernel under a frozen server or a
    stuck connection pooler goes on answering them.
    """

    silence_timeout: float
    """How many seconds the server may neither send nor accept a byte. Another thread may lower it during a wait."""

    def run(self, statements: bytes) -> list[PGresult]:
        """Send statements as one message, and return the reply to each. A cursor would take twice the CPU time."""
        self.pgconn.send_query(statements)
        replies: list[PGresult] = self.wait(generators.execute(self.pgconn))
        for reply in replies:
            if reply.status == ExecStatus.FATAL_ERROR:
                raise errors.error_from_result(reply)
        return replies

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        """psycopg does all of its waiting in this method, both for statements and for `COPY`."""
        try:
            return super().wait(self._with_timeout(gen), *args, **kwargs)
        except ServerSilent:
            self.close()
            raise

    def _with_timeout(self, operation: PQGen[T]) -> PQGen[T]:
        """Wrap one of psycopg's generators, which yields what it is waiting for and is sent what has become ready."""
        last_activity = time.monotonic()
        try:
            wanted = next(operation)
            while True:
                # psycopg resumes the generator several times a second. From version 3.3, it sends a false value when
                # the socket is not ready.
                ready = yield wanted
                if ready:
                    last_activity = time.monotonic()
                elif time.monotonic() - last_activity > self.silence_timeout:
                    raise ServerSilent(f"it has not answered for {self.silence_timeout:g} s")
                wanted = operation.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result


def _parse(url: str) -> dict[str, Any]:
    """Return libpq's parameters for a URL, with any secrets as their files have them now."""
    # A file may hold the whole URL, or else one part of it, such as a password with any characters.
    is_whole = FILE_REFERENCE.match(url) is not None
    try:
        url = with_secrets(url) if is_whole else with_secrets(url, partial(quote, safe=""))
        given = conninfo_to_dict(url)
    except SecretFileError as error:
        raise StoreError(f"the store's URL is not known, because {error}") from None
    except (psycopg.Error, UnicodeError):
        # libpq's own message quotes the URL, password and all.
        raise StoreError(_BAD_URL) from None
    host, port, database = (str(given.get(name, "")) for name in ("host", "port", "dbname"))
    # If a password has an @ or a / in it, libpq takes part of it for one of these three, which messages show.
    if not url.startswith(POSTGRES_SCHEMES) or "@" in host + port + database or port.strip("0123456789,"):
        raise StoreError(_BAD_URL)
    return given


def _split_options(options: str) -> tuple[dict[str, str], str]:
    """Take the settings that choose the ledger and its lease out of libpq's `options`. Return them, and the rest."""
    settings = {}
    others = []
    for option in _OPTION.findall(options):
        if ours := _OUR_SETTING.fullmatch(option):
            settings[ours["name"]] = re.sub(r"\\(.)", r"\1", ours["value"])
        else:
            others.append(option)
    return settings, " ".join(others)


class Address:
    """A Postgres URL that has been checked."""

    def __init__(self, url: str) -> None:
        self._url = url
        given = _parse(url)
        host, port, database = (given.get(name, "") for name in ("host", "port", "dbname"))
        self.name = f"postgresql://{host}:{port}/{database}" if port else f"postgresql://{host}/{database}"
        """The URL without its user, password and options, for messages."""
        self._settings: dict[str, str] = {}
        """These are set once connected, because PgBouncer refuses a connection that starts with `options`."""
        if "options" in given:
            self._settings, given["options"] = _split_options(given["options"])
        self._parameters: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}

    def connect(self, silence_timeout: float) -> Connection:
        parameters = self._parameters | self._current_login()
        connection = Connection.connect(autocommit=True, prepare_threshold=None, **parameters)
        connection.silence_timeout = silence_timeout
        try:
            for name, value in self._settings.items():
                connection.execute("SELECT set_config(%s, %s, false)", (name, value))
        except psycopg.Error:
            connection.close()
            raise
        return connection

    def _current_login(self) -> dict[str, Any]:
        """Only these follow a change of the URL's file. Another host or schema would be another ledger."""
        try:
            given = _parse(self._url)
        except StoreError as error:
            raise psycopg.OperationalError(str(error)) from None
        return {name: given[name] for name in ("user", "password") if name in given}

    @contextmanager
    def as_store_errors(self, verb: str) -> Iterator[None]:
        """Raise psycopg's errors as `StoreError`, except for a transaction function's wrong SQL, which is a bug."""
        try:
            yield
        except psycopg.Error as error:
            if verb in ("read", "write") and not is_outage(error):
                raise
            kind = DiskFull if isinstance(error, psycopg.errors.DiskFull) else StoreError
            raise kind(f"cannot {verb} the ledger {self.name}: {cause(error)}") from None
