import asyncio
import time

import pytest
from real.services import Agent, hurried, onceward

from support.wire import until

WRITES = "create_issue add_comment add_comment_on_pr create_pr create_branch commit_changes create_release"


def path(repo):
    return f"/repos/{repo['owner']}/{repo['repo']}"


@pytest.fixture
async def agent(gitea, tmp_path):
    async with Agent(gitea.server, tmp_path, hurried(*WRITES.split())) as made:
        yield made


@pytest.mark.parametrize(("lose", "code"), [("reply", "reconciled"), ("request", "ok")])
async def test_each_lost_write_ends_up_done_once(agent, gitea, lose, code):
    repo = gitea.new_repo()
    # An older issue and an older comment with the same words must not pass for the new ones.
    gitea.api.post(f"{path(repo)}/issues", json={"title": "Bug", "body": "It fails"})
    gitea.api.post(f"{path(repo)}/issues/1/comments", json={"body": "Seen"})
    for tool, arguments in (
        ("create_issue", {"title": "Bug", "body": "It fails"}),
        ("add_comment", {"issue_number": 1, "body": "Seen"}),
        ("create_branch", {"new_branch_name": "fix"}),
        ("commit_changes", {"branch": "fix", "path": "a.txt", "content": "A", "message": "Add"}),
        ("commit_changes", {"branch": "fix", "path": "a.txt", "content": "B", "message": "Change"}),
        ("create_pr", {"head": "fix", "base": "main", "title": "Fix"}),
        ("add_comment_on_pr", {"pull_number": 3, "body": "Seen"}),
        ("create_release", {"tag_name": "v1", "name": "First"}),
    ):
        answer = await agent.call(tool, **repo, **arguments, lose=lose)
        assert answer.code == code, answer.text
    listings = ("issues?type=issues", "issues/1/comments", "commits?sha=fix", "pulls", "issues/3/comments", "releases")
    assert [len(gitea.api.get(f"{path(repo)}/{listing}").json()) for listing in listings] == [2, 2, 3, 1, 1, 1]


async def test_a_merge_that_the_server_reports_as_an_error_is_found(agent, gitea):
    repo = gitea.new_repo()
    gitea.api.post(f"{path(repo)}/contents/a.txt", json={"content": "QQ==", "new_branch": "fix"}).raise_for_status()
    gitea.api.post(f"{path(repo)}/pulls", json={"head": "fix", "base": "main", "title": "Fix"}).raise_for_status()
    # Gitea refuses a merge until it has checked for conflicts.
    while (answer := await agent.call("merge_pr", **repo, pull_number=1)).code == "failed":
        assert "405" in answer.text
        await asyncio.sleep(0.5)
    assert answer.code == "reconciled"
    assert gitea.api.get(f"{path(repo)}/pulls/1").json()["merged"]


async def test_an_issue_is_found_behind_a_page_of_newer_ones_and_can_be_undone(agent, gitea, tmp_path):
    repo = gitea.new_repo()

    def crowd():
        for number in range(25):
            gitea.api.post(f"{path(repo)}/issues", json={"title": f"Other {number}"})

    answer = await agent.call("create_issue", **repo, title="Bug", body="It fails", lose="reply", meanwhile=crowd)
    assert answer.code == "reconciled"
    undo = await asyncio.to_thread(onceward, tmp_path, "undo", answer.step["id"], "--store", "ledger.db", "--yes")
    assert undo.returncode == 0, undo.stderr
    await until(lambda: gitea.api.get(f"{path(repo)}/issues/1").json()["state"] == "closed")


@pytest.mark.parametrize(
    ("preset", "edit", "code"),
    [
        (None, {"title": "Triaged"}, "outcome_unknown"),
        (None, {"title": "Triaged", "body": "Rewritten"}, "outcome_unknown"),
        ("gitea", {"title": "Triaged"}, "reconciled"),
        ("gitea", {"title": "Triaged", "body": "Rewritten"}, "outcome_unknown"),
    ],
)
async def test_an_issue_that_was_edited_is_never_made_again(gitea, tmp_path, preset, edit, code):
    repo = gitea.new_repo()

    def triage():
        time.sleep(1)  # Gitea's times are whole seconds.
        gitea.api.patch(f"{path(repo)}/issues/1", json=edit)

    async with Agent(gitea.server | {"preset": preset}, tmp_path, hurried("create_issue")) as agent:
        answer = await agent.call("create_issue", **repo, title="Bug", body="It fails", lose="reply", meanwhile=triage)
    assert (answer.code, len(gitea.api.get(f"{path(repo)}/issues").json())) == (code, 1)


async def test_what_gitea_refuses_is_no_doubt(agent, gitea):
    repo = gitea.new_repo()
    mistakes = [
        await agent.call("create_issue", owner="tests", repo="nowhere", title="Bug"),
        await agent.call("create_issue", **repo, title="Bug", labels=["unknown"]),
        await agent.call("create_issue", **repo, title=""),
        await agent.call("create_branch", **repo, new_branch_name="main"),
        await agent.call("update_issue", **repo, issue_number=9, state="closed"),
    ]
    assert [it.step["effect"] for it in mistakes] == ["none"] * 5, [it.text for it in mistakes]
