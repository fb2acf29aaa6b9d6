"""A throwaway Postgres from the system's binaries."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from support import host
from support.wire import LONGEST_WAIT

PASSWORD = "open-sesame"
MEMORY = Path("/dev/shm")
short_lease = pytest.mark.parametrize("lease", [3], ids=["short lease"])


def binaries():
    """The folder that holds `initdb`, or None."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    found = debian[-1] if debian else shutil.which("initdb")
    return found and Path(found).resolve().parent


def is_installed():
    return bool(binaries())


class _Client:
    def __init__(self, port):
        self.port = port
        self.url = f"postgresql://onceward:{PASSWORD}@127.0.0.1:{port}/postgres"
        self._names = itertools.count()

    def sql(self, statement, url=None):
        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def ledger(self, lease=None):
        """The URL of an empty schema."""
        self.sql(f"CREATE SCHEMA {(name := f'ledger{os.getpid()}_{next(self._names)}')}")
        options = f"-c search_path={name}" + (f" -conceward.lease={lease}" if lease else "")
        return f"{self.url}?options={quote(options)}"


class Postgres(_Client):
    """On a free port of the loopback address. Its defaults are unhelpful on purpose: the driver must overrule them."""

    def __init__(self, *, on_disk=False):
        self._server = host.make(_Server, on_disk)
        self.start, self.crash, self.run = self._server.start, self._server.crash, self._server.run

    def __enter__(self):
        super().__init__(self._server.create())
        return self

    def __exit__(self, *_):
        self._server.close()


class _Server(_Client):
    def __init__(self, on_disk):
        # Making a ledger syncs each of its indexes, which on a disk takes longer than most tests do.
        roomy = MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 4 << 30
        self.folder = Path(tempfile.mkdtemp(prefix="onceward-postgres-", dir=MEMORY if roomy and not on_disk else None))
        self._run = {"cwd": self.folder}
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            import pwd

            user = pwd.getpwnam("nobody")
            os.chown(self.folder, user.pw_uid, user.pw_gid)
            self._run |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            super().__init__(probe.getsockname()[1])
        self.process = None

    def create(self):
        """Make the database, start it, and return its port."""
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = "-D data -U onceward --pwfile password -A password -E UTF8 --locale C --no-sync"
        self.run("initdb", *options.split())
        self.start()
        return self.port

    def close(self):
        if self.process:
            self.crash()
        shutil.rmtree(self.folder, ignore_errors=True)

    def run(self, program, *arguments, **options):
        """Run one of Postgres's programs, and return its output."""
        return subprocess.check_output([binaries() / program, *arguments], **self._run, **options)

    def start(self, **settings):
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "synchronous_commit": "off",
            "default_transaction_isolation": "repeatable read",
            "extra_float_digits": 0,
        } | settings
        command = [binaries() / "postgres", "-D", "data", *(f"--{name}={it}" for name, it in settings.items())]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._run)
        deadline = time.monotonic() + LONGEST_WAIT
        while True:
            try:
                return self.sql("SELECT 1")
            except psycopg.OperationalError:
                assert self.process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
                time.sleep(0.02)

    def crash(self):
        """Stop with no checkpoint. What has not reached the write-ahead log's files is lost."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(LONGEST_WAIT)
