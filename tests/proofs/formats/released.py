"""The first release, taken from the repository's history and run with this interpreter."""

import asyncio
import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import host

COMMIT = "955ac42"


def _archive():
    command = ["git", "archive", "--format=zip", COMMIT, "src"]
    return subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True)


class Release:
    def __init__(self, folder):
        archive = host.call(_archive)
        if archive.returncode:
            stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            stop(f"the first release, commit {COMMIT}, is not in this copy's history: {archive.stderr.decode()}")
        zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
        self.env = os.environ | {"PYTHONPATH": str(folder / "src")}
        """The environment in which `onceward` is the first release."""

    async def python(self, *arguments):
        """Run the interpreter, and return what it printed."""
        command = [sys.executable, *map(str, arguments)]
        done = await asyncio.to_thread(subprocess.run, command, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    async def cli(self, world, *words):
        return await self.python("-m", "onceward", *words, "--store", world.ledger)

    async def enqueue(self, world, title):
        """As an application does."""
        await self.python("-c", _ENQUEUE, world.ledger, title)


_ENQUEUE = """
import sqlite3, sys, psycopg, onceward
ledger, title = sys.argv[1:]
with (psycopg if "://" in ledger else sqlite3).connect(ledger) as connection:
    onceward.enqueue(connection, "desk", "create_ticket", {"title": title}, key=title)
"""
