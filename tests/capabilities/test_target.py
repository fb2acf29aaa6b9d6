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
    "name", ["PATH", "SHLVL", "TERM_SESSION_ID", "SSH_AUTH_SOCK", "VSCODE_PID", "CLAUDE_CODE_SSE_PORT", "ANY_PID"]
)
def test_what_changes_between_launches_is_not(name, monkeypatch):
    before = target(COMMAND, inherit_env=True)
    monkeypatch.setenv(name, "4711")
    assert target(COMMAND, inherit_env=True) == before


@pytest.mark.parametrize(
    "name", ["LD_API_KEY", "SNAPSHOT_DB", "HISTORY_URL", "SHOP_SESSION_ID", "CHROME_USER_DATA_DIR"]
)
def test_a_services_variable_is_not_mistaken_for_one_of_those(name, monkeypatch):
    before = target(COMMAND, inherit_env=True)
    monkeypatch.setenv(name, "4711")
    assert target(COMMAND, inherit_env=True).identity != before.identity


def test_a_named_account_stands_in_for_its_credentials_and_for_nothing_else():
    def identity(base, **changes):
        return target(base, **{"account": "bot"} | changes).identity

    assert identity(COMMAND) == identity(COMMAND, **with_variables(API_TOKEN="b" * 9))
    assert identity(URL) == identity(URL, headers={"Authorization": "Bearer other-token"})
    assert identity(COMMAND) != identity(COMMAND, account="other")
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
    ],
)
def test_a_tools_name_shows_whether_its_server_keeps_state(name, stateful):
    assert keeps_state([{"name": "list_things"}, {"name": name}]) == stateful
