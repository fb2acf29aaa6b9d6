import json
import sys
from pathlib import Path

import pytest

from onceward.common.system import default_ledger, state_folder
from onceward.onboarding import launcher
from support.client_files import CODEX, entry, save, save_servers

PROGRAM, *LAUNCHER_ARGS = launcher.full_command()
SERVER = ["--", sys.executable]


def proxy(*words, **settings):
    return {"command": PROGRAM, "args": [*LAUNCHER_ARGS, *words], **settings}


def diagnosed(run, settings, name=".cursor/mcp.json"):
    save_servers(name, a=settings)
    result = run("doctor", "--json")
    (server,) = json.loads(result.stdout)["servers"]
    assert result.exit_code == (1 if server["faults"] else 0)
    return server


def test_it_says_what_is_guarded_and_fails_only_for_what_can_be_mended(run):
    save_servers(
        guarded=proxy("wrap", "a", *SERVER),
        observed=proxy("wrap", "b", "--observe", *SERVER),
        login={"url": "https://crm.example/mcp"},
        off={"command": "x", "disabled": True},
    )
    result = run("doctor")
    assert result.exit_code == 0
    for line in (
        "guarded: guarded, in the commands'",
        "observed: only observed",
        "login: not guarded",
        "off: switched",
    ):
        assert line in result.output
    assert result.output.endswith("Guarded: 1 of 3. To mend: nothing.\n")
    assert not state_folder().exists()


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"command": "x"}, "run `onceward install` to guard it"),
        ({"command": "/gone/onceward", "args": ["wrap", "a", *SERVER]}, "to mend the path"),
        (proxy("wrap", "a", "--", "no-such-server"), "no-such-server was not found"),
        (proxy("wrap", "a", "--", "${workspaceFolder}/server"), "server was not found"),
        (proxy("wrap", "a", *SERVER, cwd="gone"), "correct its `cwd`"),
        (proxy("wrap", "a", "--url-env", "URL"), "not in its `env`"),
        (proxy("serve", "--config", "gone.yaml"), "cannot read"),
        (proxy("serve", "--config", "a\0b"), "no path can have"),
        (proxy("wrap", "a", "--store", ".cursor/mcp.json/ledger.db", *SERVER), "cannot be written"),
    ],
)
def test_it_names_each_fault(run, settings, fault):
    (found,) = diagnosed(run, settings)["faults"]
    assert fault in found


@pytest.mark.parametrize("as_module", [False, True])
@pytest.mark.parametrize(("removed", "fault"), [("packages", "no longer has Onceward"), ("python", "has gone")])
def test_an_installation_that_can_no_longer_start_is_a_fault_that_install_mends(run, as_module, removed, fault):
    folder = Path("old tool").absolute()
    parts = {"python": folder / "base", "packages": folder / "lib/python3.11/site-packages/onceward-1.dist-info"}
    for part in parts.values():
        part.mkdir(parents=True)
    python, script = folder / "bin/python", folder / "bin/onceward"
    save(folder / "pyvenv.cfg", f"home = {parts['python']}\r\ninclude-system-site-packages = false\r\n")
    save(python, "")
    save(script, f"#!/bin/sh\n'''exec' '{python}' $0\n")
    program, *args = [str(python), "-m", "onceward"] if as_module else [str(script)]
    settings = {"command": program, "args": [*args, "wrap", "a", *SERVER]}
    assert diagnosed(run, settings)["faults"] == []
    parts[removed].rmdir()
    assert fault in diagnosed(run, settings)["faults"][0]
    run("install", "--yes")
    assert entry(".cursor/mcp.json").written == proxy("wrap", "a", *SERVER)


def test_a_script_needs_its_interpreter_and_an_unknown_installation_is_not_vouched_for(run):
    settings = {"command": str(Path("bin/onceward").absolute()), "args": ["wrap", "a", *SERVER]}
    save("bin/onceward", "#!/gone/python3.9\n")
    assert "has gone" in diagnosed(run, settings)["faults"][0]
    save("bin/onceward", "Any other program.")
    assert "was not checked" in diagnosed(run, settings)["notes"][0]


def test_a_ledger_of_the_first_release_that_is_not_yet_merged_is_a_fault(run, monkeypatch):
    save_servers(a=proxy("wrap", "a", *SERVER))
    save(default_ledger(), "")
    save("state/onceward/ledger.db", "")
    for name in ("XDG_STATE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(Path("state").absolute()))
    result = run("doctor", "--json")
    (fault,) = json.loads(result.stdout)["faults"]
    assert result.exit_code == 1
    assert f"{Path('state/onceward/ledger.db').absolute()} is not yet merged" in fault


def test_what_only_the_client_knows_is_no_fault(run):
    server = diagnosed(run, proxy("wrap", "a", "--store", "${input:ledger}", "--", "${input:program}"))
    assert (server["faults"], server["ledger"]) == ([], None)
    server = diagnosed(run, proxy("wrap", "a", "--store", "ledger.db", "--", "./server", cwd="${input:folder}"))
    assert (server["faults"], server["ledger"]) == ([], None)


def test_a_users_entry_is_not_judged_by_the_current_folder(run):
    server = diagnosed(run, proxy("wrap", "a", "--", "${workspaceFolder}/server"), "home/.cursor/mcp.json")
    assert server["faults"] == []


@pytest.mark.parametrize(
    ("settings", "ledger"),
    [
        (proxy("wrap", "a", "--store=${workspaceFolder}/own.db", *SERVER), "own.db"),
        (proxy("wrap", "a", *SERVER, env={"ONCEWARD_STORE": "own.db"}), "own.db"),
        (
            proxy("serve", "--config", "policy/onceward.yaml", env={"NAME": "own", "ONCEWARD_STORE": "x"}),
            "policy/own.db",
        ),
    ],
)
def test_it_finds_the_ledger_as_the_proxy_would(run, settings, ledger):
    save("policy/onceward.yaml", "store: ${NAME}.db\nservers: {a: {command: x, env: {A: '${UNSET}'}}}")
    server = diagnosed(run, settings)
    assert (Path(server["ledger"]), server["commands_use_ledger"]) == (Path(ledger).absolute(), False)
    assert "give them --store" in server["notes"][0]


def test_a_ledgers_password_is_hidden(run):
    server = diagnosed(run, proxy("wrap", "a", *SERVER, env={"ONCEWARD_STORE": "postgresql://me:swordfish@db/x"}))
    assert "@db/x" in server["ledger"]
    assert "swordfish" not in json.dumps(server)


def test_a_ledger_that_only_the_shell_names_is_a_fault(run, monkeypatch):
    monkeypatch.setenv("ONCEWARD_STORE", "mine.db")
    server = diagnosed(run, proxy("wrap", "a", *SERVER))
    assert (server["ledger"], server["commands_use_ledger"]) == (str(default_ledger()), False)
    assert "clients may drop it" in server["faults"][0]


def test_no_servers_and_a_broken_file_are_faults(run):
    result = run("doctor")
    assert (result.exit_code, "found no client's file" in result.output) == (1, True)
    save(CODEX, "[mcp_servers")
    save_servers(a=proxy("wrap", "a", *SERVER))
    result = run("doctor")
    assert (result.exit_code, "config.toml" in result.output, "Guarded: 1 of 1" in result.output) == (1, True, True)


def test_the_remedy_names_a_file_that_install_would_not_find(run):
    save_servers("other/servers.json", a={"command": "x"})
    (server,) = json.loads(run("doctor", "--json", "other/servers.json").stdout)["servers"]
    assert "servers.json" in server["faults"][0]
