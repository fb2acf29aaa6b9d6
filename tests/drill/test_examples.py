"""Each example's script, run as a reader runs it. Its last lines are what its server holds."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.wire import ONCEWARD

EXAMPLES = Path(__file__).parents[2] / "examples"


def play(name):
    done = subprocess.run([sys.executable, EXAMPLES / f"{name}.py"], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    codes = re.findall(r"^agent> .*\n +(\w+):", done.stdout, re.MULTILINE)
    return " ".join(codes), done.stdout.rpartition("holds:\n")[2].splitlines(), " ".join(done.stdout.split())


def test_a_refund_is_approved_made_once_and_undone_and_a_paid_one_is_not():
    codes, held, output = play("refund")

    assert codes == "approval_pending ok replayed key_conflict ok"
    assert held == ["R-1 A-1001 480 cancelled", "R-2 A-1002 25 paid"]
    assert "finance-ops" in output


def test_an_incident_pages_once_and_only_a_person_settles_its_doubt():
    codes, held, output = play("incident")

    assert codes == "ok ok ok key_conflict outcome_unknown outcome_unknown denied reconciled"
    assert held == ["pages: 1, updates: 1"]
    assert '"redelivered": true' in output


def test_the_assistant_fans_out_within_limits_and_keeps_no_stale_note():
    codes, held, output = play("knowledge")

    assert codes == "ok budget_exhausted ok denied ok ok ok failed approval_pending budget_exhausted ok"
    assert held == ["Refunds take 5 to 7 days."]
    assert "last synced 72 h ago" in output


@pytest.mark.parametrize(
    ("name", "server"), [("refund", "payments"), ("incident", "oncall"), ("knowledge", "knowledge")]
)
def test_its_configuration_survives_a_kill_in_mid_write(tmp_path, name, server):
    (tmp_path / "synced").touch()
    command = [*ONCEWARD, "drill", "--server", server, "--scenario", "kill_written"]
    env = os.environ | {"PYTHON": sys.executable, "DATA": str(tmp_path)}
    done = subprocess.run(command, cwd=EXAMPLES / name, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "2/2 passed" in done.stderr
