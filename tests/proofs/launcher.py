"""Starts `onceward` with fault points patched in, so that the product itself has none.

    python launcher.py SOCKET

It imports everything once, and forks a proxy for each connection, which becomes that proxy's standard streams. The
first line is `[arguments, the point to die at, the file to list the points in]`. A point is such as `after commit 2`.
"""

import json
import os
import signal
import socket
import sys
from collections import Counter

import onceward.cli.commands.serve
import onceward.drill.preload
import onceward.server.mcp.dispatcher
from onceward.cli import main
from onceward.protocol.pipes import Writer
from onceward.store.postgres import PostgresStore
from onceward.store.sqlite import SqliteStore
from onceward.store.tx import Tx

# The text by which each kind of line that the proxy writes is recognised.
LINES = {b'"name":"create_ticket"': "send", b'"name":"find_tickets"': "lookup", b"onceward/step": "answer"}


def arm(fatal, listing):
    """Patch in the fault points. Each writes its name to `listing`, and the one named `fatal` kills the process."""
    passed = Counter()

    def point(name):
        passed[name] += 1
        os.write(listing, f"{name} {passed[name]}\n".encode())
        if f"{name} {passed[name]}" == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    def flush(tx, real=Tx.flush):
        real(tx)
        if tx.changed:
            point("before commit")

    def committing(real):
        async def commit(*arguments):
            tx, results = await real(*arguments)
            if tx.changed:
                point("after commit")
            return tx, results

        return commit

    def write(writer, data, real=Writer._write):
        kind = next((kind for marker, kind in LINES.items() if marker in bytes(data)), None)
        if kind is None:
            return real(writer, data)
        point(f"before {kind}")
        count = real(writer, data)
        point(f"after {kind}")
        return count

    Tx.flush, Writer._write = flush, write
    for store in (SqliteStore, PostgresStore):
        store._commit = committing(store._commit)


def be_a_proxy(connection):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with connection.makefile("rb", buffering=0) as stream:
        sys.argv[1:], fatal, listing = json.loads(stream.readline())
    arm(fatal, os.open(listing, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
    for standard in (0, 1):
        os.dup2(connection.fileno(), standard)
    main()


if __name__ == "__main__":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(sys.argv[1], family=socket.AF_UNIX) as server:
        print(onceward.__name__, "is loaded", flush=True)
        while True:
            with server.accept()[0] as accepted:
                if os.fork() == 0:
                    server.close()
                    be_a_proxy(accepted)
