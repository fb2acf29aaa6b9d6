"""A synchronous standby that seems far away: `pg_receivewal`, behind a relay that delays its acknowledgements."""

import contextlib
import queue
import socket
import subprocess
import tempfile
import threading
import time

from support.postgres import binaries
from support.wire import LONGEST_WAIT


def pass_on(source, target, delay):
    """Each packet is late by `delay` seconds. As on a network, one that is on its way does not hold up the next."""
    on_the_way = queue.SimpleQueue()

    def deliver():
        with contextlib.suppress(OSError):
            for due, data in iter(on_the_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(data)

    def receive():
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if delay:
                    on_the_way.put((time.monotonic() + delay, data))
                else:
                    target.sendall(data)
        on_the_way.put(None)

    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for work in (receive, deliver):
        threading.Thread(target=work, daemon=True).start()


@contextlib.contextmanager
def distant_standby(postgres, delay):
    """Inside the block, each durable commit of the server waits for the standby, and so for `delay` more seconds."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        relay = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        relay.settimeout(LONGEST_WAIT)
        url = postgres.url.replace(f":{postgres.port}/", f":{relay.getsockname()[1]}/")
        command = [binaries() / "pg_receivewal", "--synchronous", "--no-loop", "-D", folder, "-d", url]
        standby = stack.enter_context(subprocess.Popen(command))
        stack.callback(standby.kill)
        near = stack.enter_context(relay.accept()[0])
        far = stack.enter_context(socket.create_connection(("127.0.0.1", postgres.port)))
        pass_on(far, near, 0)
        pass_on(near, far, delay)

        postgres.sql("ALTER SYSTEM SET synchronous_standby_names = 'pg_receivewal'")
        postgres.sql("SELECT pg_reload_conf()")
        deadline = time.monotonic() + LONGEST_WAIT
        while postgres.sql("SELECT sync_state FROM pg_stat_replication") != [("sync",)]:
            assert time.monotonic() < deadline, "the standby did not become synchronous"
            time.sleep(0.05)
        yield
