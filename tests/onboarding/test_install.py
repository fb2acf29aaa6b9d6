import asyncio
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from onceward.cli import terminal
from onceward.common.system import state_folder
from onceward.common.values import InputError
from onceward.onboarding import clients, launcher
from support import sites
from support.client_files import CODEX, CURSOR, SETTINGS, edit, entry, save, save_servers
from support.puppet import Puppet
from support.wire import WINDOWS, StdioClient

ONCEWARD = launcher.full_command()
SERVER = ["npx", "-y", "pkg"]
WRAPPED = [*ONCEWARD, "wrap", "a", "--", *SERVER]
COMMAND = '{"command": "npx", "args": ["-y", "pkg"]}'
USUAL = '{"mcpServers": {"a": ' + COMMAND + "}}"
DESKTOP = f"{SETTINGS}/Claude/claude_desktop_config.json"
VS_CODE = f"{SETTINGS}/Code/User/mcp.json"
CLINE = "home/.cline/data/settings/cline_mcp_settings.json"
OPENCODE = "home/.config/opencode/opencode.json"
WINDSURF = "home/.codeium/windsurf/mcp_config.json"
ZED = "home/.config/zed/settings.json"
FILES = [
    ("Claude Code", ".mcp.json", USUAL),
    ("Claude Code", "home/.claude.json", '{"tips": 3, "projects": {"/elsewhere": ' + USUAL + ', "/empty": {}}}'),
    ("Claude Desktop", DESKTOP, "\ufeff" + json.dumps(json.loads(USUAL), indent="\t").replace("\n", "\r\n")),
    ("Claude Desktop", "home/AppData/Local/Packages/Claude_x1/LocalCache/Roaming/Claude/" + Path(DESKTOP).name, USUAL),
    ("Cursor", CURSOR, '{"mcpServers": {"a": {"command": "npx -y pkg"}}}'),
    ("VS Code", VS_CODE, '{ // Mine.\n "servers": {"a": {"command": "npx", /* c */ "args": ["-y", "pkg",],},},}'),
    ("VS Code", f"{SETTINGS}/Code - Insiders/User/settings.json", '{"mcp": {"servers": {"a": ' + COMMAND + "}}}"),
    ("Codex", CODEX, '# Mine.\r\n[mcp_servers.a]\r\ncommand = "npx" # c\r\nargs = [\r\n  "-y",\r\n  "pkg",\r\n]\r\n'),
    ("Codex", ".codex/config.toml", 'mcp_servers = { a = { command = "npx", args = ["-y", "pkg"] } }'),
    ("Gemini CLI", "home/.gemini/settings.json", USUAL),
    ("Windsurf", WINDSURF, USUAL),
    ("Zed", ZED, '// Mine.\n{"context_servers": {"a": ' + COMMAND + ",},}"),
    ("Zed", ".zed/settings.json", '{"context_servers": {"a": {"command": {"path": "npx", "args": ["-y", "pkg"]}}}}'),
    ("Cline", CLINE, '{"mcpServers": {"a": {"transport": ' + COMMAND + ', "disabled": false}}}'),
    ("Cline", f"{SETTINGS}/Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json", USUAL),
    ("opencode", OPENCODE, '{"mcp": {"a": {"type": "local", "command": ["npx", "-y", "pkg"]}}}'),
    ("opencode", "home/.config/opencode/config.json", '{"mcp": {"a": {"command": ["npx", "-y", "pkg"]}}}'),
    ("opencode", "opencode.jsonc", '{"mcp": {"servers": {"a": {"type": "local", "command": ["npx", "-y", "pkg"]}}}}'),
]
every_file = pytest.mark.parametrize(
    ("title", "name", "text"), FILES, ids=[f"{it[0]}-{Path(it[1]).name}" for it in FILES]
)
SECRET = "swordfish"
URL = "https://crm.example/mcp"
BEARER = {"Authorization": f"Bearer {SECRET}"}


@pytest.mark.anyio
async def test_from_a_fresh_home_install_leads_to_guarded_writes_with_no_path(run, tmp_path):
    effects, credentials = [], set()
    notes = sites.sdk_server(effects).streamable_http_app()

    async def recording(scope, receive, send):
        if scope["type"] == "http":
            credentials.add(dict(scope["headers"]).get(b"authorization"))
        await notes(scope, receive, send)

    desk, shop = Puppet(tmp_path, name="desk"), Puppet(tmp_path, name="shop")
    # The shop's server is found on its entry's PATH, and its PYTHONPATH has a library that would break the proxy.
    save("libraries/click.py", "raise SystemExit('the server`s own click')")
    python = Path(sys.executable)
    kept = ("HOME", "USERPROFILE", "USERNAME", "WIN_PD_OVERRIDE_LOCAL_APPDATA", "SYSTEMROOT", "PATHEXT")
    bare_environment = {"PATH": ""} | {name: os.environ[name] for name in kept if name in os.environ}
    async with sites.hosted(recording) as origin:
        desktop = json.dumps({"mcpServers": {"desk": desk.config}}, indent="\t").replace("\n", "\r\n")
        before = {
            DESKTOP: save(DESKTOP, desktop, "utf-8-sig"),
            CODEX: save(
                CODEX,
                f"""model = "large"  # Mine.\n\n[mcp_servers.shop]\ncommand = '{python.stem}'
                args = {json.dumps(shop.command[1:])}\n
                [mcp_servers.shop.env]\nPATH = '{python.parent}'\nPYTHONPATH = '{tmp_path / "libraries"}'\n""",
            ),
            VS_CODE: save(
                VS_CODE,
                f"""{{\n\t// Work.\n\t"servers": {{\n\t\t"notes": {{
                "type": "http", "url": "{origin}/mcp", "headers": {json.dumps(BEARER)},\n\t\t}},\n\t}},\n}}""",
            ),
        }
        assert run("doctor").exit_code == 1
        assert SECRET not in run("install", "--yes").output

        async def write_twice(name, server, tool, arguments):
            written = entry(name, server)
            assert SECRET not in " ".join(written.command_line())
            async with StdioClient(written.command_line(), env=bare_environment | written.mapping("env")) as client:
                return [(await client.call(tool, arguments | {"idempotency_key": "k"})).code for _ in range(2)]

        codes = await asyncio.gather(
            write_twice(DESKTOP, "desk", "change", {}),
            write_twice(CODEX, "shop", "change", {}),
            write_twice(VS_CODE, "notes", "add", {"text": "once"}),
        )
    assert codes == [["ok", "replayed"]] * 3
    assert (len(desk.calls("change")), len(shop.calls("change")), effects) == (1, 1, ["once"])
    assert credentials == {BEARER["Authorization"].encode()}

    steps = json.loads(await asyncio.to_thread(subprocess.check_output, [*ONCEWARD, "steps", "--json"]))
    assert sorted(step["server"] for step in steps) == ["desk", "notes", "shop"]
    doctor = run("doctor")
    assert (doctor.exit_code, doctor.output.count("guarded, in the commands' ledger")) == (0, 3)
    run("uninstall", "--yes")
    assert {name: Path(name).read_bytes() for name in before} == before


@every_file
def test_each_clients_file_is_wrapped_once_and_given_back(run, title, name, text):
    before = save(name, text)
    assert f"{title}: {Path(name).absolute()}" in run("install", "--yes").output
    assert entry(name).command_line() == WRAPPED
    after = Path(name).read_bytes()
    assert "Nothing to change" in run("install").output
    assert Path(name).read_bytes() == after
    run("uninstall", "--yes")
    assert Path(name).read_bytes() == before


@every_file
def test_an_edit_made_since_is_kept_and_so_is_every_other_byte(run, title, name, text):
    comment = b"\n# Later.\n" if name.endswith("toml") else b"\n// Later.\n"
    before = save(name, text)
    run("install", "--yes")
    Path(name).write_bytes(Path(name).read_bytes() + comment)
    run("uninstall", "--yes")
    assert Path(name).read_bytes() == before + comment


def test_only_the_command_and_its_arguments_change(run):
    text = """{"mcpServers": {"my server": {
        "command": PROGRAM, // Pinned.
        "args": [
            WORDS"${workspaceFolder}", /* The port. */ 8080,
        ],
        "cwd": "${userHome}", "env": {"KEY": "${input:key}"}, "autoApprove": ["read"]}}}"""
    save(CURSOR, text.replace("PROGRAM", '"npx"').replace("WORDS", ""))
    run("install", "--yes")
    words = "".join(f"{json.dumps(word)},\n            " for word in [*ONCEWARD[1:], "wrap", "my-server", "--", "npx"])
    assert Path(CURSOR).read_text() == text.replace("PROGRAM", json.dumps(ONCEWARD[0])).replace("WORDS", words)


@pytest.mark.parametrize(
    ("system", "folder"),
    [("linux", ".config"), ("darwin", "Library/Application Support"), ("win32", "AppData/Roaming")],
)
def test_each_system_has_its_own_settings_folder(home, monkeypatch, system, folder):
    for candidate in (".config", "Library/Application Support", "AppData/Roaming"):
        save(home / candidate / "Claude/claude_desktop_config.json", USUAL)
    monkeypatch.setattr(clients, "sys", type("System", (), {"platform": system}))
    assert list(clients.user_files()) == [home / folder / "Claude/claude_desktop_config.json"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("/opt/My Tools/server", ["/opt/My Tools/server"]),
        ("C:\\Program Files\\x\\server.exe", ["C:\\Program Files\\x\\server.exe"]),
        ("${workspaceFolder}/my tools/server", ["${workspaceFolder}/my tools/server"]),
        ('uvx server "two words"', ["uvx", "server", "two words"]),
        ("/opt/server --stdio", ["/opt/server", "--stdio"]),
    ],
)
def test_a_command_line_is_split_and_a_path_is_not(run, command, words):
    save_servers(a={"command": command})
    run("install", "--yes")
    assert entry(CURSOR).command_line() == [*ONCEWARD, "wrap", "a", "--", *words]


def test_names_that_the_ledger_cannot_take_stay_apart(run):
    save_servers(**{name: {"command": "x"} for name in ("文件", "邮件", "server")})
    run("install", "--yes")
    assert [entry(CURSOR, name).command_line()[-3] for name in ("文件", "邮件", "server")] == [
        "server_2",
        "server_3",
        "server",
    ]


REMOTE = [
    (".mcp.json", {"mcpServers": {"a": {"type": "sse", "url": URL, "headers": BEARER | {"Accept": "*/*"}}}}),
    (WINDSURF, {"mcpServers": {"a": {"serverUrl": f"{URL}?api_key={SECRET}"}}}),
    (".gemini/settings.json", {"mcpServers": {"a": {"httpUrl": URL, "headers": {"X-Api-Key": SECRET}, "trust": True}}}),
    (CLINE, {"mcpServers": {"a": {"transport": {"type": "streamableHttp", "url": URL, "headers": BEARER}}}}),
    (OPENCODE, {"mcp": {"a": {"type": "remote", "url": URL, "oauth": False, "headers": BEARER}}}),
    (ZED, {"context_servers": {"a": {"url": URL, "headers": BEARER}}}),
    (CODEX, f'[mcp_servers.a]\nurl = "{URL}"\n[mcp_servers.a.http_headers]\nX-Api-Key = "{SECRET}"\n'),
]


@pytest.mark.parametrize(("name", "content"), REMOTE, ids=[name for name, _ in REMOTE])
def test_a_remote_servers_secret_goes_into_its_env_and_comes_back_with_a_new_value(run, name, content):
    save(name, content)
    before = entry(name).written
    assert SECRET not in run("install", "--yes").output
    wrapped = entry(name)
    assert wrapped.runs_onceward and not wrapped.url and not wrapped.static_headers()
    assert wrapped.settings.get("type", "stdio") == ("local" if name == OPENCODE else "stdio")
    assert SECRET not in " ".join(wrapped.command_line())
    edit(name, SECRET, "rotated")
    assert "rotated" not in run("uninstall", "--yes").output
    assert entry(name).written == json.loads(json.dumps(before).replace(SECRET, "rotated"))


def test_codex_passes_on_the_variables_that_its_headers_name(run):
    save(
        CODEX, f'[mcp_servers.a]\nurl = "{URL}"\nbearer_token_env_var = "TOKEN"\nenv_http_headers = {{ X-Team = "T" }}'
    )
    before = entry(CODEX).written
    run("install", "--yes")
    options = ["--url", URL, "--header-env", "X-Team=T", "--bearer-env", "TOKEN"]
    assert entry(CODEX).written == {
        "command": ONCEWARD[0],
        "args": [*ONCEWARD[1:], "wrap", "a", *options],
        "env_vars": ["T", "TOKEN"],
    }
    shutil.rmtree(state_folder())
    run("uninstall", "--all", "--yes")
    assert entry(CODEX).written == before


def test_a_variable_in_a_url_is_not_expanded_onto_the_command_line(run):
    save_servers(a={"url": "https://crm.example/${env:HOOK}", "headers": {"Authorization": "Bearer ${env:T}"}})
    run("install", "--yes")
    assert "${" not in " ".join(entry(CURSOR).command_line())
    assert list(entry(CURSOR).mapping("env").values()) == ["https://crm.example/${env:HOOK}", "Bearer ${env:T}"]


@pytest.mark.parametrize(
    "settings",
    [
        {"command": "x", "args": ["--token", SECRET], "env": {"KEY": SECRET}},
        {"command": f"x --password={SECRET}"},
        {"command": "x", "args": [f"postgres://me:{SECRET}@db/x"]},
        {"url": f"https://me:{SECRET}@crm.example/mcp"},
    ],
)
def test_the_change_is_shown_without_secrets(run, settings):
    save_servers(a=settings)
    output = run("install", "--yes").output + run("doctor").output + run("uninstall", "--yes").output
    assert "+ command: " in output
    assert SECRET not in output


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"command": "x", "disabled": True}, "switched off"),
        ({"command": "uvx", "args": ["onceward@0.1", "wrap", "a", "--", "x"]}, "runs Onceward already"),
        ({"command": "sh", "args": ["-c", "onceward serve --config x"]}, "runs Onceward already"),
        ({"url": URL}, "the client may hold its login"),
        ({"url": URL, "headers": {"X-Region": "eu"}}, "the client may hold its login"),
        ({"url": URL, "auth": {"CLIENT_ID": "c"}}, "the client logs in"),
        ({"url": URL, "headersHelper": "get-token"}, "only its client"),
        ({"url": URL, "headers": {"Authorization": "Bearer owt_1"}}, "hosted Onceward"),
        ({"url": URL, "headers": BEARER | {"Connection": "close"}}, "sets the header Connection itself"),
        ({"command": "x", "httpUrl": URL}, "both a `command` and a URL"),
        ({"command": "x", "remote": True}, "another machine"),
        ({"command": "x", "sandboxEnabled": True}, "sandbox"),
        ({"command": "x", "args": "y"}, "not a list"),
        ({"command": ["x"]}, "not a text"),
        ({"settings": {}}, "neither `command` nor `url`"),
        ("a note", "not a server's settings"),
    ],
)
def test_it_says_why_it_leaves_an_entry_alone(run, settings, reason):
    save_servers(a=settings, b={"command": "x"})
    (line,) = [line for line in run("install", "--yes").output.splitlines() if "a: left alone" in line]
    assert reason in line
    assert entry(CURSOR).written == settings
    assert entry(CURSOR, "b").runs_onceward


def test_a_server_of_a_zed_extension_is_named_as_such(run):
    save(".zed/settings.json", {"context_servers": {"github": {"settings": {}}}})
    assert "an extension starts it" in run("install", "--yes").output


def test_uninstall_shows_the_approval_rule_that_goes_with_the_proxy(run):
    save_servers(a={"command": "onceward", "args": ["wrap", "a", "--approve", "create_*", "--", "x"]})
    assert "--approve create_*" in run("uninstall", "--all", "--yes").output


def test_a_server_with_a_login_is_wrapped_when_asked_and_one_on_this_machine_always(run):
    save_servers(a={"url": URL}, b={"url": URL}, c={"url": "http://127.0.0.1:3845/mcp"})
    run("install", "--yes")
    run("install", "--yes", "--own-login", "--server", "a")
    assert [entry(CURSOR, name).runs_onceward for name in "abc"] == [True, False, True]
    with pytest.raises(InputError, match="no server `d`; there are: a, b, c"):
        run("install", "--server", "d")


def test_a_server_that_one_project_switches_off_is_guarded_for_the_others(run):
    here = {"disabledMcpServers": ["a", "b"], "mcpServers": {"b": {"command": "x"}}}
    save("home/.claude.json", {"mcpServers": {"a": {"command": "x"}}, "projects": {str(Path.cwd()): here}})
    run("install", "--yes")
    assert [entry("home/.claude.json", name).runs_onceward for name in "ab"] == [True, False]


@pytest.mark.parametrize(
    ("name", "timeout", "options"),
    [
        (CLINE, 3600, ["--timeout", "3600s"]),
        (CLINE, 60, []),
        (CLINE, 30, ["--reply-within", "15s"]),
        (".gemini/settings.json", 5000, ["--reply-within", "2.5s"]),
    ],
)
def test_the_proxy_keeps_to_the_clients_timeout(run, name, timeout, options):
    save_servers(name, a={"command": "x", "timeout": timeout})
    run("install", "--yes")
    assert entry(name).command_line() == [*ONCEWARD, "wrap", "a", *options, "--", "x"]
    assert entry(name).settings["timeout"] == timeout


def test_wrap_takes_headers_and_times_from_its_options(run, monkeypatch):
    configs = []
    monkeypatch.setattr("onceward.server.proxy.Proxy.run", lambda proxy: configs.append(proxy.config))
    monkeypatch.setattr("onceward.cli.commands.wrap.log_to_stderr", lambda: None)
    options = ["--url-env", "U", "--header-env", "X-Team=T", "--header-env", "X-Other=UNSET", "--bearer-env", "B"]
    run("wrap", "a", *options, "--timeout", "1h", "--reply-within", "2.5s", env={"U": URL, "T": "red", "B": SECRET})
    (config,) = configs
    assert (config.servers["a"].url, config.servers["a"].headers) == (URL, {"X-Team": "red"} | BEARER)
    assert (config.tools["*"].timeout, config.reply_within) == (3600, 2.5)
    with pytest.raises(InputError, match="empty or not set") as raised:
        run("wrap", "a", "--url", URL, "--bearer-env", SECRET)
    assert SECRET not in str(raised.value)


def test_wrap_expands_the_home_folder_in_the_servers_command_only(run, monkeypatch, home):
    configs = []
    monkeypatch.setattr("onceward.server.proxy.Proxy.run", lambda proxy: None)
    monkeypatch.setattr("onceward.server.proxy.Proxy.__init__", lambda proxy, config, **_: configs.append(config))
    run("wrap", "a", "--", "~/server", "~")
    server = configs[0].servers["a"]
    assert (Path(server.command), list(server.args)) == (home / "server", ["~"])


def test_gemini_clis_own_home_folder_is_looked_in(run, monkeypatch):
    monkeypatch.setenv("GEMINI_CLI_HOME", "elsewhere")
    save("elsewhere/.gemini/settings.json", USUAL)
    run("install", "--yes")
    assert entry("elsewhere/.gemini/settings.json").command_line() == WRAPPED


def test_the_shells_ledger_is_named_in_the_entry(run, monkeypatch):
    before = save_servers(a={"command": "x"})
    monkeypatch.setenv("ONCEWARD_STORE", "mine.db")
    assert "mine.db" in run("install", "--yes").output
    assert entry(CURSOR).mapping("env") == {"ONCEWARD_STORE": str(Path("mine.db").absolute())}
    edit(CURSOR, '"x"', '"y"')
    run("uninstall", "--yes")
    assert Path(CURSOR).read_bytes() == before.replace(b'"x"', b'"y"')


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have one encoding for paths")
@pytest.mark.parametrize("what", ["the path of this installation", "the ledger's path"])
def test_a_path_that_the_locale_cannot_read_is_named_as_the_cause(run, tmp_path, what):
    before = save_servers(a={"command": "x"})
    accented = tmp_path / "caf\u00e9"
    accented.symlink_to(sys.prefix)
    python = accented / "bin/python" if "installation" in what else sys.executable

    def install(locale):
        env = {"LC_ALL": locale, "PYTHONUTF8": "0", "ONCEWARD_STORE": str(accented / "ledger.db"), "COLUMNS": "300"}
        command = [python, "-m", "onceward", "install", "--yes"]
        return subprocess.run(command, env=os.environ | env, capture_output=True, check=False).stdout

    assert f"{what} has a character that this locale's encoding (ascii) cannot read".encode() in install("C")
    assert Path(CURSOR).read_bytes() == before
    install("C.UTF-8")
    assert entry(CURSOR).mapping("env") == {"ONCEWARD_STORE": str(accented / "ledger.db")}


def test_an_entry_that_moves_the_home_folder_still_uses_the_commands_ledger(run, home):
    variable = "USERPROFILE" if sys.platform == "win32" else "HOME"
    moved, same = ({"command": sys.executable, "env": {variable: str(folder)}} for folder in (home / "server", home))
    save_servers(a=moved, b=same)
    run("install", "--yes")
    assert entry(CURSOR).mapping("env")["ONCEWARD_STORE"] == str(state_folder() / "ledger.db")
    assert entry(CURSOR, "b").mapping("env") == same["env"]
    assert run("doctor").exit_code == 0
    edit(CURSOR, "ONCEWARD_STORE", "OTHER")
    assert f"To mend: the commands open another ledger, since its `env` sets {variable}" in run("doctor").output


@pytest.mark.windows_lacks("file modes")
def test_the_ledgers_password_goes_only_into_a_private_file(run, monkeypatch):
    before = save_servers(a={"command": "x"})
    monkeypatch.setenv("ONCEWARD_STORE", f"postgresql://me:{SECRET}@db/ledger")
    Path(CURSOR).chmod(0o644)
    assert "chmod 600" in run("install", "--yes").output
    assert Path(CURSOR).read_bytes() == before
    Path(CURSOR).chmod(0o600)
    assert SECRET not in run("install", "--yes").output
    assert SECRET in entry(CURSOR).mapping("env")["ONCEWARD_STORE"]


def test_a_file_in_a_repository_is_changed_only_when_asked_and_gets_no_path(run, monkeypatch):
    Path(".git").mkdir()
    before = save(".mcp.json", USUAL)
    assert "shared through git" in run("install", "--yes").output
    assert Path(".mcp.json").read_bytes() == before
    monkeypatch.setenv("ONCEWARD_STORE", "mine.db")
    run("install", "--yes", "--shared")
    assert entry(".mcp.json").written == {"command": "onceward", "args": ["wrap", "a", "--", *SERVER]}


def test_a_program_named_git_in_the_project_is_not_run(run, monkeypatch):
    Path(".git").mkdir()
    save(".mcp.json", USUAL)
    # This one would succeed, which says that the file is ignored.
    if WINDOWS:
        from pip._vendor.distlib.scripts import ScriptMaker

        ScriptMaker(None, ".").make("git = gc:enable")
    else:
        save("git", "#!/bin/sh\n")
        Path("git").chmod(0o755)
        monkeypatch.setenv("PATH", ".", prepend=os.pathsep)
    assert "shared through git" in run("install", "--yes").output


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_file_that_git_ignores_is_not_shared_unless_it_is_tracked(run):
    for name in (".mcp.json", ".cursor/mcp.json"):
        save(name, USUAL)
    save(".gitignore", "*.json")
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "add", "-f", ".mcp.json"], check=True)
    run("install", "--yes")
    assert [entry(name).command_line() for name in (".mcp.json", ".cursor/mcp.json")] == [SERVER, WRAPPED]


def test_a_path_that_has_gone_is_mended_and_the_first_bytes_still_come_back(run, monkeypatch, tmp_path):
    before = save(CODEX, "[mcp_servers.a]\ncommand = 'npx'\nargs = ['-y', 'pkg']")
    with monkeypatch.context() as patch:
        patch.setattr(launcher, "full_command", lambda: [str(tmp_path / "gone/python3"), "-m", "onceward"])
        run("install", "--yes")
    assert "run `onceward install` to mend the path" in run("doctor").output
    run("install", "--yes")
    assert entry(CODEX).command_line() == WRAPPED
    run("uninstall", "--yes")
    assert Path(CODEX).read_bytes() == before


def test_uninstall_keeps_new_servers_names_and_arguments_and_what_was_wrapped_by_hand(run):
    by_hand = {"command": ONCEWARD[0], "args": [*ONCEWARD[1:], "wrap", "h", "--approve", "*", "--", "y"]}
    save_servers(a={"command": "x", "args": ["old"]}, h=by_hand)
    run("install", "--yes")
    edit(CURSOR, '"a": {', '"b": {"command": "z"}, "renamed": {')
    edit(CURSOR, '"old"', '"new"')
    run("install", "--yes")
    run("uninstall", "--yes", "--server", "b")
    assert [entry(CURSOR, name).runs_onceward for name in ("b", "renamed")] == [False, True]
    assert "h: left alone, since `install` did not wrap it" in run("uninstall", "--yes").output
    expected = {"b": {"command": "z"}, "renamed": {"command": "x", "args": ["new"]}, "h": by_hand}
    assert json.loads(Path(CURSOR).read_text())["mcpServers"] == expected
    run("uninstall", "--yes", "--all")
    assert entry(CURSOR, "h").written == {"command": "y"}


def test_uninstall_finds_the_files_of_other_projects(run):
    before = save("other/.mcp.json", USUAL)
    run("install", "--yes", "other/.mcp.json")
    assert entry("other/.mcp.json").runs_onceward
    run("uninstall", "--yes")
    assert Path("other/.mcp.json").read_bytes() == before


def test_nothing_changes_without_a_yes(run):
    before = save(CURSOR, USUAL)
    assert "to be guarded" in run("install", "--dry-run").output
    with pytest.raises(InputError, match="nothing was changed"):
        run("install")
    assert Path(CURSOR).read_bytes() == before
    assert not state_folder().exists()


def test_a_file_that_is_broken_read_only_or_changed_meanwhile_does_not_stop_the_others(run, monkeypatch):
    for name in (".mcp.json", CURSOR, WINDSURF):
        save(name, USUAL)
    save(DESKTOP, USUAL[:-1])
    Path(CURSOR).chmod(0o444)
    monkeypatch.setattr(terminal, "confirm", lambda *_, **__: edit(".mcp.json", "pkg", "other"))
    result = run("install")
    assert result.exit_code == 1
    assert all(words in result.output for words in (":1: not JSON", "is read-only", "has changed since it was read"))
    assert [entry(name).command_line() for name in (".mcp.json", CURSOR, WINDSURF)] == [
        ["npx", "-y", "other"],
        SERVER,
        WRAPPED,
    ]
    assert sorted(os.listdir()) == [".mcp.json", "home"]  # noqa: PTH208


@pytest.mark.windows_lacks("file modes")
def test_a_link_and_a_mode_are_kept_and_the_backup_is_private(run):
    before = save("dotfiles/mcp.json", USUAL)
    target = Path("dotfiles/mcp.json").absolute()
    target.chmod(0o640)
    for name in (CURSOR, WINDSURF):
        Path(name).parent.mkdir(parents=True)
        Path(name).symlink_to(target)
    assert run("install", "--yes").exit_code == 0
    assert Path(CURSOR).is_symlink() and entry(CURSOR).command_line() == WRAPPED
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    saved = list(state_folder().rglob("*"))
    assert [path for path in saved if path.stat().st_mode & 0o077] == []
    assert before in [path.read_bytes() for path in saved if path.is_file()]


def test_a_copy_that_runs_from_a_cache_does_not_write_its_path(run, monkeypatch, tmp_path):
    save("cache/CACHEDIR.TAG", "")
    monkeypatch.setattr(launcher, "sys", type("System", (), {"prefix": str(tmp_path / "cache/archive/abc")}))
    with pytest.raises(InputError, match="uv tool install"):
        run("install", "--yes")
