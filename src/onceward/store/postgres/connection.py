"""A connection that gives up on a silent server.

Keepalives notice only a host that has gone. A frozen server's kernel answers them, and so does a stuck pooler's.
"""

import time
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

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
