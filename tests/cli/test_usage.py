import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from onceward.cli import onceward

DOCS = Path(__file__).parents[2] / "docs"


def test_every_command_line_in_the_manual_is_one_that_the_program_takes():
    text = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("reference/cli.md", "guides/console.md"))
    examples = [shlex.split(line) for line in re.findall(r"^    onceward (.+)", text, re.MULTILINE)]
    assert len(examples) > 5
    for name, *words in examples:
        onceward.get_command(click.Context(onceward), name).make_context(name, words)


def run(*words, stdin=None):
    return subprocess.run([sys.executable, "-m", "onceward", *words], stdin=stdin, capture_output=True, text=True)


def test_a_missing_ledger_is_explained_and_not_made(tmp_path):
    done = run("queue", "--store", tmp_path / "ledger.db")
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "there is no ledger at" in done.stderr
    assert "--store or --config" in done.stderr


def test_wrap_says_where_a_servers_own_options_go():
    done = run("wrap", "desk", "python", "-m", "desk")
    assert done.returncode == 2
    assert "go after `--`" in done.stderr


@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.windows_lacks("pty")
def test_a_person_is_told_what_wrap_waits_for_and_a_client_is_not(tmp_path, typed):
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"\x04")
    desk = [sys.executable, "-m", "onceward.drill.helpdesk", tmp_path / "desk.jsonl"]
    done = run(
        "wrap", "desk", "--store", tmp_path / "ledger.db", "--", *desk, stdin=terminal if typed else subprocess.DEVNULL
    )
    os.close(keyboard)
    os.close(terminal)
    assert (done.returncode, done.stdout) == (0, "")
    assert ("waiting for an MCP client" in done.stderr) == typed
