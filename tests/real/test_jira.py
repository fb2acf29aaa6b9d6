"""The real server, on a stand-in for Jira Data Center's API."""

from urllib.parse import parse_qs, urlsplit

import pytest
from real.services import OFFLINE, Agent, python, stand_in

ISSUE = {"project_key": "OPS", "summary": "Bug", "issue_type": "Task", "description": "It fails"}


class Jira:
    def __init__(self):
        self.issues, self.comments, self.reads_fail, self.indexed = [], [], False, True

    def __call__(self, method, url, body):
        path = urlsplit(url).path.removeprefix("/rest/api/2/")
        if (method, path) == ("POST", "issue"):
            number = str(len(self.issues) + 1)
            self.issues.append({"id": number, "key": f"OPS-{number}", "fields": body["fields"]})
            return 201, self.issues[-1]
        if (method, path) == ("POST", "issue/OPS-1/comment"):
            self.comments.append({"id": str(len(self.comments) + 1), "body": body["body"]})
            return 201, self.comments[-1]
        if path == "issue/OPS-1/comment":
            return 200, {"comments": self.comments}
        if path == "issue/OPS-1" and self.reads_fail:
            return 403, {"errorMessages": ["No"]}
        if path == "issue/OPS-1":
            return 200, self.issues[0] | {"fields": self.issues[0]["fields"] | {"comment": {"comments": self.comments}}}
        if path == "search":
            word = parse_qs(urlsplit(url).query)["jql"][0].split('"')[1]
            found = [issue for issue in self.issues if self.indexed and word in issue["fields"]["description"]]
            return 200, {"issues": found, "total": len(found), "startAt": 0, "maxResults": 10}
        return 200, []


@pytest.fixture
def jira():
    return Jira()


@pytest.fixture
async def agent(jira, tmp_path):
    with stand_in(jira) as url:
        env = {"JIRA_URL": url, "JIRA_PERSONAL_TOKEN": "any", "HOME": str(tmp_path)} | OFFLINE
        async with Agent({"command": python("mcp-atlassian"), "env": env, "preset": "jira"}, tmp_path) as made:
            yield made


async def test_an_issue_whose_read_back_failed_and_a_comment_whose_reply_was_lost_are_found(agent, jira):
    jira.reads_fail = True
    assert (await agent.call("jira_create_issue", **ISSUE)).code == "reconciled"
    jira.reads_fail = False
    assert (await agent.call("jira_add_comment", issue_key="OPS-1", body="Seen", lose="reply")).code == "reconciled"
    assert (len(jira.issues), len(jira.comments)) == (1, 1)
    assert (await agent.call("jira_create_issue", **ISSUE, additional_fields="{")).step["effect"] == "none"


async def test_an_issue_that_search_does_not_show_yet_is_not_made_again(agent, jira):
    jira.indexed = False
    answers = [
        await agent.call("jira_create_issue", **ISSUE, lose="reply"),
        await agent.call("jira_create_issue", **ISSUE),
    ]
    assert ([it.code for it in answers], len(jira.issues)) == (["outcome_unknown"] * 2, 1)
