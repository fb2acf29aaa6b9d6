"""Proxies and commands find one default ledger, whatever a client leaves of their environment."""

import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from onceward.common import system
from onceward.common.values import InputError
from support.wire import ONCEWARD, Program, StdioClient
from support.world import A

STANDARD = {"win32": ".onceward", "darwin": "Library/Application Support/onceward"}.get(
    sys.platform, ".local/state/onceward"
)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.delenv("ONCEWARD_STORE", raising=False)
    for name in ("XDG_STATE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "state"))
    return tmp_path / "home"


def as_a_client_leaves_it():
    kept = {name: value for name, value in os.environ.items() if name != "XDG_STATE_HOME"}
    return kept | {"WIN_PD_OVERRIDE_LOCAL_APPDATA": str(Path.home() / "AppData/Local")}


def ledger_in(folder):
    folder.mkdir(parents=True)
    (folder / "ledger.db").touch()
    return str(folder / "ledger.db")


async def test_the_console_opens_before_any_proxy_and_shows_the_write_of_one_with_another_environment(world, home):
    console = await world.enter(Program([*ONCEWARD, "console", "--port", "0"]))
    assert b"Open this link" in await console.process.stdout.readline()
    link = (await console.process.stdout.readline()).decode().strip()
    serve = [*ONCEWARD, "serve", "--config", world.config_file()]
    client = await world.enter(StdioClient(serve, env=as_a_client_leaves_it()))
    step = (await client.call("create_ticket", A)).step["id"]
    async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
        inbox = await browser.get(link)
        assert step in (await browser.get(inbox.url.join("steps"))).text
    assert list(world.folder.rglob("ledger.db")) == [home / STANDARD / "ledger.db"]


async def test_a_ledger_in_the_first_releases_place_is_carried_over_while_a_proxy_has_it_open(world):
    world.ledger = str(world.folder / "state/onceward/ledger.db")
    earlier = await world.open(namespace="shop")
    await earlier.create(key="order-1")
    assert system.default_store() == world.ledger
    serve = [*ONCEWARD, "serve", "--config", world.config_file(namespace="shop")]
    later = await world.enter(StdioClient(serve, env=as_a_client_leaves_it()))
    assert (await later.call("create_ticket", A, key="order-1")).code == "replayed"
    assert len(world.desk.effects) == 1


def test_claude_desktops_private_ledger_is_preferred_and_the_other_is_to_be_merged(tmp_path):
    original = ledger_in(tmp_path / "state/onceward")
    private = ledger_in(tmp_path / "state/Packages/Claude_abc/LocalCache/Local/onceward")
    assert system.default_store() == private
    assert system.unmerged_ledgers() == [Path(original)]


def test_the_ledger_that_every_process_can_find_is_preferred(tmp_path, home):
    other = ledger_in(tmp_path / "state/onceward")
    standard = ledger_in(home / STANDARD)
    assert system.default_store() == standard
    assert system.unmerged_ledgers() == [Path(other)]


def test_an_earlier_ledger_is_used_though_the_home_folder_cannot_be_written(tmp_path, home, caplog):
    home.touch()
    earlier = ledger_in(tmp_path / "state/onceward")
    assert system.default_store() == earlier
    assert "other processes may not find" in caplog.text


def test_a_person_can_write_the_location(tmp_path, home):
    (home / STANDARD).mkdir(parents=True)
    pointer = home / STANDARD / "location"
    pointer.write_bytes(f"{tmp_path / 'größer'}\r\n".encode("utf-8-sig"))
    assert Path(system.default_store()) == tmp_path / "größer/ledger.db"
    pointer.write_text("relative")
    with pytest.raises(InputError, match="must hold the full path"):
        system.default_store()


async def test_a_command_that_follows_the_variable_names_the_ledger_of_proxies_without_it(world, home):
    await world.store()
    default = ledger_in(home / STANDARD)
    env = os.environ | {"ONCEWARD_STORE": world.ledger}
    done = subprocess.run([*ONCEWARD, "queue"], env=env, capture_output=True, text=True, check=True)
    assert default in done.stderr
