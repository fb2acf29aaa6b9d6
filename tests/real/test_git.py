import pytest
from real.services import Agent, git, hurried, python

from support.wire import ONCEWARD, StdioClient


@pytest.fixture
async def agent(tmp_path):
    async with Agent({"command": python("mcp-server-git")}, tmp_path, hurried("git_commit")) as made:
        yield made


def stage(repo, content):
    (repo / "a.txt").write_text(content)
    git(repo, "add", "a.txt")


def subjects(repo):
    return git(repo, "log", "--format=%s").splitlines()


def hook(repo, name, script):
    (repo / ".git/hooks" / name).write_text(f"#!/bin/sh\n{script}\n")
    (repo / ".git/hooks" / name).chmod(0o755)


async def test_wrap_lets_ordinary_work_through_and_commits_once(tmp_path, repo):
    wrap = [*ONCEWARD, "wrap", "git", "--store", tmp_path / "ledger.db", "--", python("mcp-server-git")]
    async with StdioClient(wrap) as client:

        async def call(tool, **arguments):
            return await client.call(tool, {"repo_path": str(repo), **arguments})

        for content in "AB":
            (repo / "a.txt").write_text(content)
            assert (await call("git_add", files=["a.txt"])).code == "ok"
            assert (await call("git_commit", message="Work")).code == "ok"
        stage(repo, "A")
        assert (await call("git_commit", message="Work")).code == "ok"
        assert (await call("git_commit", message="Work")).step["effect"] == "none"
        assert subjects(repo) == ["Work", "Work", "Work", "Start"]

        assert (await call("git_create_branch", branch_name="other")).code == "ok"
        assert [(await call("git_checkout", branch_name=name)).code for name in ("other", "main", "other")] == [
            "ok"
        ] * 3
        assert git(repo, "branch", "--show-current") == "other"

        mistakes = [
            await call("git_create_branch", branch_name="main"),
            await call("git_create_branch", branch_name="new", base_branch="nowhere"),
            await call("git_checkout", branch_name="nowhere"),
            await call("git_add", files=["nothing.txt"]),
            await call("git_commit", repo_path=str(tmp_path), message="Work"),
            await call("git_commit", repo_path="no/such/folder/", message="Work"),
            await call("git_create_branch", branch_name="two words"),
        ]
        assert [it.step["effect"] for it in mistakes] == ["none"] * 7, [it.text for it in mistakes]


async def test_a_lost_commit_is_told_from_earlier_ones_with_its_message(agent, repo):
    git(repo, "update-ref", "-d", "HEAD")
    for content, lose, code in (("A", "reply", "reconciled"), ("B", "request", "ok"), ("C", "reply", "reconciled")):
        stage(repo, content)
        assert (await agent.call("git_commit", repo_path=str(repo), message="Work\n\nWhy", lose=lose)).code == code
    assert subjects(repo) == ["Work"] * 3


async def test_a_hook_that_fails_before_the_commit_is_no_doubt_and_one_after_it_is_reconciled(agent, repo):
    stage(repo, "A")
    hook(repo, "pre-commit", "echo connection timed out; exit 1")
    assert (await agent.call("git_commit", repo_path=str(repo), message="Work")).step["effect"] == "none"
    hook(repo, "pre-commit", "true")
    hook(repo, "commit-msg", 'printf "\\n\\nChange-Id: I1\\n" >> "$1"')
    hook(repo, "post-commit", "echo No changes staged for commit; exit 1")
    assert (await agent.call("git_commit", repo_path=str(repo), message="Work")).code == "reconciled"
    assert subjects(repo) == ["Work", "Start"]


async def test_a_commit_is_not_sent_again_once_head_has_moved(agent, repo):
    def commit_by_hand():
        git(repo, "commit", "--message=Other")
        stage(repo, "B")

    stage(repo, "A")
    answer = await agent.call(
        "git_commit", repo_path=str(repo), message="Work", lose="request", meanwhile=commit_by_hand
    )
    assert (answer.code, subjects(repo)) == ("outcome_unknown", ["Other", "Start"])


async def test_naming_the_preset_adds_the_key_as_a_trailer(tmp_path, repo):
    async with Agent({"command": python("mcp-server-git"), "preset": "git"}, tmp_path) as agent:
        stage(repo, "A")
        answer = await agent.call("git_commit", repo_path=str(repo), message="Work", lose="reply")
    assert answer.code == "reconciled"
    assert git(repo, "log", "-1", "--format=%(trailers:key=Onceward-Key,valueonly)") == answer.step["key"]


async def test_a_commit_on_a_branch_that_has_been_left_is_not_called_absent(agent, repo):
    git(repo, "checkout", "-b", "work")
    stage(repo, "A")
    answer = await agent.call(
        "git_commit", repo_path=str(repo), message="Work", lose="reply", meanwhile=lambda: git(repo, "checkout", "main")
    )
    assert (answer.code, agent.sent) == ("outcome_unknown", ["git_commit"])
