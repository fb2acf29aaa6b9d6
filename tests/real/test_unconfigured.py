"""Servers with `preset: none` and no contracts. Run with `-s` to see each one's figures."""

import os
import re
import uuid
from collections import Counter
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import pytest
from real import services
from real.services import CACHE, OFFLINE, node, python, stand_in
from real.unconfigured import SETTLE, Drill, Write, table

from support.wire import StdioClient

# Each lost request waits out `settle`.
pytestmark = pytest.mark.timeout(600)


async def drill(name, server, folder, dated, undated=(), settle=SETTLE):
    """No write may be doubled or wrongly confirmed. The `undated` ones need not be settled: no listing dates them."""
    by_tool = await Drill(server, folder, settle).run([*dated, *undated])
    print("\n" + table(name, by_tool))
    everything = sum(by_tool.values(), Counter())
    assert (everything["duplicates"], everything["wrongly_confirmed"]) == (0, 0)
    with_times = sum((by_tool[write.tool] for write in dated), Counter())
    assert with_times["confirmed"] >= 0.8 * with_times["landed"]
    assert with_times["finished"] >= 0.7 * with_times["lost"]


def slug(words):
    return words.replace(" ", "-")


def repo_with_an_issue(gitea):
    repo = gitea.new_repo()
    gitea.api.post(f"/repos/tests/{repo['repo']}/issues", json={"title": "For comments"}).raise_for_status()
    return repo


def issue(repo):
    return lambda words: repo | {"title": words, "body": f"It doesn't work <at all>.\n\nSee {words} & the log."}


async def test_gitea_mcp_from_pypi(gitea, tmp_path):
    repo = repo_with_an_issue(gitea)
    dated = [
        Write("create_issue", issue(repo)),
        Write("add_comment", lambda words: repo | {"issue_number": 1, "body": words}),
        Write("create_release", lambda words: repo | {"tag_name": slug(words), "name": words}, has_unique_names=True),
    ]
    undated = [Write("create_branch", lambda words: repo | {"new_branch_name": slug(words)}, has_unique_names=True)]
    # On a busy machine Gitea takes up to 8 s to make a branch, and `settle` must cover a late commit.
    await drill("gitea-mcp (PyPI)", gitea.server, tmp_path, dated, undated, settle=12)


async def test_gitea_mcp_from_npm(gitea, tmp_path):
    repo = repo_with_an_issue(gitea)
    env = {"GITEA_HOST": gitea.server["env"]["GITEA_URL"], "GITEA_ACCESS_TOKEN": gitea.token}
    undated = [
        # The server caches each listing for five minutes, and this one has no argument that could be varied.
        Write("issue__comment_create", lambda words: repo | {"index": 1, "body": words}),
        Write("issue_label__create", lambda words: repo | {"name": words, "color": "#00aabb"}),
    ]
    server = {"command": node("gitea-mcp"), "env": env}
    await drill("gitea-mcp (npm)", server, tmp_path, [Write("issue__create", issue(repo))], undated)


async def test_gitea_toolkit_which_answers_in_chinese_prose(gitea, tmp_path):
    repo = repo_with_an_issue(gitea)
    args = ["--url", gitea.server["env"]["GITEA_URL"], "--token", gitea.token]
    dated = [
        Write("gitea_create_issue", issue(repo)),
        Write("gitea_comment_issue", lambda words: repo | {"index": 1, "body": words}),
    ]
    await drill("gitea-toolkit-mcp", {"command": python("gitea-toolkit-mcp"), "args": args}, tmp_path, dated)


async def test_git(repo, tmp_path):
    def stage_a_file():
        name = uuid.uuid4().hex
        (repo / name).write_text(name)
        services.git(repo, "add", name)

    place = {"repo_path": str(repo)}
    dated = [Write("git_commit", lambda words: place | {"message": f"{words}\n\nWith a body."}, stage_a_file)]
    undated = [Write("git_create_branch", lambda words: place | {"branch_name": slug(words)}, has_unique_names=True)]
    await drill("mcp-server-git", {"command": python("mcp-server-git")}, tmp_path, dated, undated)


async def test_memory(tmp_path):
    def entity(words):
        return {"entities": [{"name": words, "entityType": "note", "observations": [f"About {words}"]}]}

    server = {"command": node("mcp-server-memory"), "env": {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}}
    await drill("server-memory", server, tmp_path, [], [Write("create_entities", entity, has_unique_names=True)])


async def test_cadence(tmp_path):
    env = {"HOME": str(tmp_path), "CADENCE_DB_PATH": str(tmp_path / "tasks.db")}
    server = {"command": str(CACHE / "cadence-todo/bin/cadence"), "args": ["mcp"], "env": env}
    await drill("cadence-todo", server, tmp_path, [Write("add_task", lambda words: {"title": words})])


async def test_agent_toolkit(tmp_path):
    env = {"HOME": str(tmp_path), "AGENT_TOOLKIT_HOME": str(tmp_path / "toolkit")}
    server = {"command": python("agent-toolkit-mcp-server"), "env": env}
    async with StdioClient([server["command"]], env=os.environ | env) as client:
        made = await client.call("todo_create", {"text": "For comments"})
    todo = re.search(r"[0-9a-f]{32}", made.text)[0]
    dated = [
        Write("todo_create", lambda words: {"text": words}),
        Write("todo_comment_add", lambda words: {"todo_id": todo, "body": words}),
    ]
    await drill("agent-toolkit-mcp-server", server, tmp_path, dated)


class Jira:
    """Jira Data Center's API for one project, whose search gives the newest issue first."""

    def __init__(self):
        self.issues, self.comments = [], []

    def __call__(self, method, url, body):
        path = urlsplit(url).path.removeprefix("/rest/api/2/")
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "+0000")
        times = {"created": now, "updated": now}
        if (method, path) == ("POST", "issue"):
            number = len(self.issues) + 1
            self.issues.append({"id": str(10000 + number), "key": f"OPS-{number}", "fields": body["fields"] | times})
            return 201, self.issues[-1]
        if (method, path) == ("POST", "issue/OPS-1/comment"):
            self.comments.append({"id": str(len(self.comments) + 1), "body": body["body"], **times})
            return 201, self.comments[-1]
        if path == "issue/OPS-1/comment":
            return 200, {"comments": self.comments}
        if path.startswith("issue/OPS-") and path.count("/") == 1:
            found = self.issues[int(path.rpartition("-")[2]) - 1]
            comments = self.comments if found["key"] == "OPS-1" else []
            return 200, found | {"fields": found["fields"] | {"comment": {"comments": comments}}}
        if path == "search":
            query = parse_qs(urlsplit(url).query)
            start, size = int(query.get("startAt", [0])[0]), int(query.get("maxResults", [50])[0])
            page = self.issues[::-1][start : start + size]
            return 200, {"issues": page, "total": len(self.issues), "startAt": start, "maxResults": size}
        return 200, []


async def test_atlassian_on_a_stand_in(tmp_path):
    dated = [
        Write("jira_create_issue", lambda words: {"project_key": "OPS", "summary": words, "issue_type": "Task"}),
        Write("jira_add_comment", lambda words: {"issue_key": "OPS-1", "body": words}),
    ]
    with stand_in(Jira()) as url:
        env = {"JIRA_URL": url, "JIRA_PERSONAL_TOKEN": "any", "HOME": str(tmp_path)} | OFFLINE
        await drill("mcp-atlassian", {"command": python("mcp-atlassian"), "env": env}, tmp_path, dated)
