"""`init`, `check` and `drill`, as they are typed."""

import json

import pytest
from real.services import node, onceward, python


@pytest.fixture
def local(tmp_path, repo):
    (tmp_path / "files").mkdir()
    return {
        "files": {"command": node("mcp-server-filesystem"), "args": [str(tmp_path / "files")]},
        "memory": {"command": node("mcp-server-memory"), "env": {"MEMORY_FILE_PATH": str(tmp_path / "graph.jsonl")}},
        "git": {"command": python("mcp-server-git"), "args": ["--repository", str(repo)]},
    }


def adopt(folder, servers, **env):
    (folder / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    for words in (["init", ".mcp.json"], ["check"]):
        done = onceward(folder, *words, **env)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "no preset" not in done.stdout


def drill(folder, servers, *words, **env):
    done = onceward(folder, "drill", "--json", "--server", ",".join(servers), *words, **env)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def assert_recovers(status, report, *, needing_a_person=()):
    """A warning would say that a tool with a lookup did not recover by itself."""
    wrong = [it for it in report["results"] if it["verdict"] not in ("passed", "skipped") or it["warnings"]]
    assert [(it["tool"], it["scenario_id"], it["reasons"], it["warnings"]) for it in wrong] == []
    assert status == 0
    assert not any(it.get("duplicates") or it.get("lost") for it in report["results"])
    assert {it["tool"] for it in report["results"] if it.get("unresolved")} == set(needing_a_person)
    print(report["totals"], report["seconds"])


def test_the_local_servers_recover_from_lost_messages_and_duplicate_unguarded(tmp_path, local):
    adopt(tmp_path, local)
    status, report = drill(tmp_path, local, "--scenario", "re*_lost")
    assert_recovers(status, report)
    assert {it["server"] for it in report["results"]} == set(local)

    status, report = drill(tmp_path, ["files"], "--scenario", "reply_lost", "--tool", "edit_file", "--unguarded")
    assert (status, report["totals"]["duplicates"]) == (1, 1)


def test_a_settle_shorter_than_the_delay_fails_the_drill(tmp_path, local):
    adopt(tmp_path, {"files": local["files"]})
    config = tmp_path / "onceward.yaml"
    config.write_text(config.read_text().replace("tools:\n", "tools:\n  edit_file: {reconcile: {settle: 200ms}}\n"))
    status, report = drill(tmp_path, ["files"], "--scenario", "late_commit", "--tool", "edit_file")
    assert (status, report["results"][-1]["verdict"]) == (1, "failed")


@pytest.mark.timeout(1200)
def test_the_local_servers_pass_every_scenario(tmp_path, local):
    adopt(tmp_path, local)
    status, report = drill(tmp_path, local)
    assert_recovers(status, report)
    batches = [it for it in report["results"] if it["scenario_id"] == "partial_batch" and it["verdict"] == "passed"]
    assert [it["tool"] for it in batches] == ["create_entities"]


@pytest.mark.timeout(1800)
def test_gitea_and_mail_pass_every_scenario_and_duplicate_unguarded(tmp_path, gitea, mailpit):
    servers = {"gitea": gitea.server, "mail": mailpit.server}
    secrets = {"GITEA_TOKEN": gitea.token, "MAIL_MCP_EMAIL_SERVER_PASSWORD": mailpit.password}
    adopt(tmp_path, servers, **secrets)
    assert not any(secret in (tmp_path / "onceward.yaml").read_text() for secret in secrets.values())
    variables = [f"--var={name}={value}" for name, value in (gitea.new_repo() | {"mailpit": mailpit.url}).items()]
    # Nothing can tell whether a mail arrived.
    assert_recovers(*drill(tmp_path, servers, *variables, "--jobs=40", **secrets), needing_a_person=["send_email"])

    status, report = drill(tmp_path, servers, *variables, "--scenario", "reply_lost", "--unguarded", **secrets)
    duplicated = {it["tool"] for it in report["results"] if it.get("duplicates")}
    assert (status, duplicated) == (1, {"create_issue", "add_comment", "send_email"})
