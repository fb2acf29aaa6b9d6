"""Using programs that are not under test, such as Postgres and Chromium, which under wine are those of Linux.

There, `call` and `make` do their work in the process of `tests/windows/with_host.py`, so their arguments and results
are pickled and must hold no `Path`. Anywhere else they do it in this process.
"""

import contextlib
import functools
import operator
import os
import secrets
import threading
from multiprocessing.managers import BaseManager

_VARIABLE = "TEST_HOST"


class _Host(BaseManager):
    pass


_Host.register("evaluate", operator.call)
_Host.register("make")


@functools.cache
def _connected():
    port, key = os.environ[_VARIABLE].split(":")
    manager = _Host(("127.0.0.1", int(port)), key.encode())
    manager.connect()
    return manager


def call(function, *arguments, **options):
    if _VARIABLE not in os.environ:
        return function(*arguments, **options)
    return _connected().evaluate(function, *arguments, **options)._getvalue()


def make(kind, *arguments):
    """Make an object, of which only the public methods may be used. Its `close` must be safe to call twice."""
    return _connected().make(kind, *arguments) if _VARIABLE in os.environ else kind(*arguments)


@contextlib.contextmanager
def serving():
    """Give the environment variables that lead here. On leaving, close what a killed test has left open."""
    with contextlib.ExitStack() as made:
        _Host.register("make", lambda kind, *arguments: made.enter_context(contextlib.closing(kind(*arguments))))
        key = secrets.token_hex()
        server = _Host(("127.0.0.1", 0), key.encode()).get_server()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {_VARIABLE: f"{server.address[1]}:{key}"}
