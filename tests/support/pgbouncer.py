"""A PgBouncer from the system's binaries, in front of a throwaway Postgres."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.postgres import PASSWORD
from support.sites import listener


def program():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class PgBouncer:
    def __init__(self, postgres_port, role, mode):
        with listener() as probe:
            self._port = probe.getsockname()[1]
        self._folder = tempfile.TemporaryDirectory(prefix="onceward-pgbouncer-")
        settings, self._log = Path(self._folder.name, "settings.ini"), Path(self._folder.name, "log")
        settings.write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={postgres_port} user={role} password={PASSWORD}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self._port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {mode}\n"
        )
        not_as_root = ["-u", "nobody"] if os.geteuid() == 0 else []
        with self._log.open("wb") as log:
            self._process = subprocess.Popen([program(), *not_as_root, settings], stderr=log)

    def port_if_up(self):
        assert self._process.poll() is None, self._log.read_text()
        return self._port if "process up" in self._log.read_text() else None

    def close(self):
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()
