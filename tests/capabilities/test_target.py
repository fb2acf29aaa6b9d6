"""What counts as a server's target, how it is put into words, and which servers are taken to keep state."""

import pytest

from onceward.capabilities.statefulness import keeps_state
from onceward.capabilities.target import describe_target
from onceward.policy.config.servers import ServerConfig

COMMAND = {"command": "db", "args": ["--fast"], "env": {"DATABASE_URL": "postgres://staging/app", "API_TOKEN": "a" * 9}}
URL = {"url": "https://crm.example/mcp", "headers": {"Authorization": "Bearer first-token"}}


def target(base, **changes):
    return describe_target(ServerConfig(**base | changes))


def with_variables(**variables):
    return {"env": COMMAND["env"] | variables}


def test_whatever_may_choose_the_system_is_part_of_the_target():
    targets = [
        target(COMMAND),
        target(COMMAND, args=[]),
        target(COMMAND, cwd="/"),
        target(COMMAND, **with_variables(DATABASE_URL="postgres://production/app")),
        target(COMMAND, **with_variables(API_TOKEN="b" * 9)),
        target(COMMAND, **with_variables(NEVER_HEARD_OF="1")),
        target(COMMAND, **with_variables(TZ="UTC"), target_env=["TZ"]),
        describe_target(ServerConfig(**COMMAND), "acme"),
        target(URL),
        target(URL, url="https://crm.example/mcp?org=2"),
        target(URL, headers={"Authorization": "Bearer other-token"}),
        target(URL, headers=URL["headers"] | {"X-Workspace": "2"}),
    ]
    assert len({each.identity for each in targets}) == len(targets)


@pytest.mark.parametrize(
    "name",
    [
        *("PATH", "SHLVL", "TERM_SESSION_ID", "SSH_AUTH_SOCK", "VSCODE_PID", "CLAUDE_CODE_SSE_PORT", "ANY_PID"),
        *("TILIX_ID", "WARP_TERMINAL_SESSION_UUID", "MCFLY_SESSION_ID", "LC_TIME", "REMOTE_CONTAINERS_IPC", "HOSTNAME"),
        *("ANTHROPIC_MODEL", "XDG_CACHE_HOME", "ECS_CONTAINER_METADATA_URI_V4", "GITHUB_OUTPUT"),
    ],
)
def test_what_changes_between_launches_is_not(name, monkeypatch):
    before = target(COMMAND, inherit_env=True)
    monkeypatch.setenv(name, "4711")
    assert target(COMMAND, inherit_env=True) == before


@pytest.mark.parametrize(
    "name",
    [
        *("LD_API_KEY", "SNAPSHOT_DB", "HISTORY_URL", "SHOP_SESSION_ID", "CHROME_USER_DATA_DIR"),
        *("PYTHON_ENV", "PSK", "UV_PUBLISH_URL", "COVERAGE_API_URL"),
    ],
)
def test_a_services_variable_is_not_mistaken_for_one_of_those(name, monkeypatch):
    before = target(COMMAND, inherit_env=True)
    monkeypatch.setenv(name, "4711")
    assert target(COMMAND, inherit_env=True).identity != before.identity


def test_a_configured_hostname_is_the_servers_and_not_the_machines():
    assert target(COMMAND, env={"HOSTNAME": "staging"}).identity != target(COMMAND, env={"HOSTNAME": "live"}).identity


@pytest.mark.parametrize(
    ("path", "is_same"),
    [
        ("/home/pat/.cache/uv/builds-v0/.tmp{}/bin/python", True),
        ("/home/pat/.npm/_npx/{}/node_modules/.bin/db", True),
        ("/run/user/1000/fnm_multishells/{}/bin/npx", True),
        ("C:\\Users\\pat\\uv\\cache\\archive-v0\\{}\\python.exe", True),
        ("/srv/site{}/venv/bin/python", False),
    ],
)
def test_only_a_generated_folder_is_left_out_of_a_command(path, is_same):
    first, second = (target(COMMAND, command=path.format(number)).identity for number in (1, 2))
    assert (first == second) == is_same


@pytest.mark.parametrize(
    ("name", "args"), [(".env", []), ("db.env", ["--env-file", "db.env"]), ("db.toml", ["--config=db.toml"])]
)
def test_a_settings_file_is_part_of_the_target_but_its_comments_are_not(name, args, tmp_path):
    def with_file(text):
        (tmp_path / name).write_text(text)
        return target(COMMAND, args=args, cwd=str(tmp_path))

    staging = with_file("DB=staging\nPASSWORD=hunter\n")
    assert with_file("# For tests.\nDB=staging\n\nPASSWORD=hunter") == staging
    assert with_file("DB=live\nPASSWORD=hunter\n").identity != staging.identity
    assert "hunter" not in repr(staging)


def test_a_named_account_stands_in_for_its_credentials_and_for_nothing_else():
    def identity(base, **changes):
        return target(base, **{"account": "bot"} | changes).identity

    assert identity(COMMAND) == identity(COMMAND, **with_variables(API_TOKEN="b" * 9))
    assert identity(URL) == identity(URL, headers={"Authorization": "Bearer other-token"})
    assert identity(COMMAND) != identity(COMMAND, account="other")
    staging, live = ({"DB_NAME": word, "DB_PASSWORD": word} for word in ("staging", "live"))
    assert identity(COMMAND, env=staging) != identity(COMMAND, env=live)
    assert identity(COMMAND) != identity(COMMAND, **with_variables(DATABASE_URL="postgres://production/app"))


@pytest.mark.parametrize(
    ("config", "shown"),
    [
        (
            {"env": {"DATABASE_URL": "postgres://me:hunter@x/y@db-7f.example:5432/app?password=hunter"}},
            "example:5432/app",
        ),
        ({"env": {"AWS_PROFILE": "staging", "SMTP_PASS": "hunter", "ANYTHING": "hunter"}}, "AWS_PROFILE=staging"),
        ({"env": {"DSN": "host=db password=hunter", "PGHOST": "db-7f.example"}}, "PGHOST=db-7f.example"),
        ({"env": {"WEBHOOK_URL": "https://hooks.example/hunter"}}, "https://hooks.example/"),
        ({"args": ["--token", "hunter", "-a", "hunter", "--key=hunter", "hunter2", "--db", "live"]}, "--db live"),
        ({"args": ["postgres://me@live/shop?password=a@hunter"]}, "postgres://live/shop"),
        ({"args": ["postgres://me:hunter?a=b@live/shop"]}, "postgres://"),
        ({"env": {"DB_URL": "sqlserver://live;user=sa;password=a@hunter"}}, "sqlserver://live"),
        ({"command": None, "url": "https://hub.example/@team/crm?key=hunter"}, "https://hub.example/@team/crm"),
        ({"args": ["mysql://root:hunter@live/shop"]}, "mysql://live/shop"),
        ({"command": None, "url": "https://me:hunter@crm.example/hunter5/mcp?key=hunter"}, "https://crm.example/"),
    ],
)
def test_the_words_say_where_and_hold_no_secret(config, shown):
    described = target({"command": "db"}, **config)
    assert shown in described.words
    assert "hunter" not in repr(described)


@pytest.mark.parametrize(
    ("name", "stateful"),
    [
        *[(name, True) for name in ("browser_type", "clickElement", "use_database", "switch-to-project", "run_python")],
        *[(name, False) for name in ("create_page", "execute_sql", "run_tests", "select_rows", "write_file")],
        *[(name, False) for name in ("get_click_stats", "list_terminal_readers", "scroll_points")],
    ],
)
def test_a_tools_name_shows_whether_its_server_keeps_state(name, stateful):
    assert keeps_state([{"name": "list_things"}, {"name": name}]) == stateful
