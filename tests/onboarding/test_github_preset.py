"""GitHub's server is not run here. These replies have the shapes that its source gives them."""

import json
from types import SimpleNamespace

import pytest
from onboarding.listings import catalog, tool

from onceward.policy import lookups, outcomes
from onceward.policy.replies import Answered

TOOLS = [
    tool("issue_write", "method", "owner", "repo", "title", "body", "issue_number", "state", "state_reason"),
    tool("list_issues", "owner", "repo", "orderBy", "direction", "perPage"),
    tool("add_issue_comment", "owner", "repo", "issue_number", "body"),
    tool("issue_read", "method", "owner", "repo", "issue_number", "perPage"),
    tool("create_pull_request", "owner", "repo", "title", "head", "base"),
    tool("list_pull_requests", "owner", "repo", "state", "sort", "direction", "perPage"),
]
ISSUE = {"method": "create", "title": "It's broken", "body": "See <b>this</b>"}
POST = "POST https://api.example.com/repos/a/b/issues"


def contract(name, arguments, preset=None):
    return catalog("github-mcp-server", TOOLS, preset=preset).find(name).contract_for(arguments)


def reply(value, error=False):
    return Answered({"content": [{"text": value if error else json.dumps(value)}], "isError": error})


def finding(name, arguments, earlier, later, preset=None):
    (lookup,) = contract(name, arguments, preset).reconcile.lookups
    call, first, second = {"args": arguments, "key": "k3y"}, lookups.Reading(""), lookups.Reading("")
    assert lookups.add_page(first, lookup, reply(earlier), call, 1, None) == {}
    before = lookups.remembered(lookup, first)
    lookups.add_page(second, lookup, reply(later), call, 1, before)
    return lookups.judge(lookup, second, call, SimpleNamespace(arguments=arguments, params={}), before).kind


def issues(*new):
    old = {"number": 7, "title": "It's broken", "body": "See <b>this</b>"}
    return {"issues": [*({"number": 8} | it for it in new), old], "pageInfo": {"hasNextPage": True, "endCursor": "c"}}


@pytest.mark.parametrize(
    ("name", "text", "outcome"),
    [
        ("issue_write", f"failed to create issue: {POST}: 403 Forbidden []", "permission_denied"),
        ("issue_write", "failed to create issue: Validation Failed\nIssue.title (missing)", "validation_failure"),
        ("issue_write", "failed to create issue: GitHub secondary rate limit exceeded.", "retryable_failure"),
        ("issue_write", f"failed to create issue: {POST}: 502  []", "side_effect_unknown"),
        ("create_pull_request", f"failed to request reviewers: {POST}: 403 Forbidden []", "partial_side_effect"),
    ],
)
def test_only_an_error_from_the_first_write_is_definite(name, text, outcome):
    sent = outcomes.Sent(name, {"args": ISSUE})
    assert outcomes.classify(reply(text, True), contract(name, ISSUE), sent).outcome == outcome


def test_an_issue_is_absent_only_if_no_new_one_could_be_it():
    stripped = {"title": "It&#39;s broken", "body": "See this"}
    assert finding("issue_write", ISSUE, issues(), issues()) == "none"
    assert finding("issue_write", ISSUE, issues(), issues(ISSUE)) == "found"
    assert finding("issue_write", ISSUE, issues(), issues(stripped)) == "inconclusive"
    marked = ISSUE | {"body": "See <b>this</b>\n\nOnceward-Key: k3y"}
    assert finding("issue_write", marked, issues(), issues(stripped | {"body": "k3y"}), "github") == "found"
    assert finding("issue_write", marked, issues(), issues(stripped), "github") == "inconclusive"


def test_comments_and_pull_requests_are_told_from_older_ones():
    comment, old = {"body": "Seen"}, [{"id": 1, "body": "Seen"}]
    later = ([], [{"id": 2, "body": "Seen"}], [{"id": 2}])
    assert [finding("add_issue_comment", comment, old, old + it) for it in later] == ["none", "found", "inconclusive"]
    pull = {"title": "Fix", "head": "me:fix", "base": "main"}
    listed = {"number": 3, "title": "Fix", "head": {"ref": "fix"}, "base": {"ref": "main"}}
    assert [finding("create_pull_request", pull, it, [listed]) for it in ([], [listed])] == ["found", "none"]


@pytest.mark.parametrize(("ours", "theirs"), [("+1", "-1"), ("👍", "🎉"), ("C++ support", "C# support")])
def test_a_short_text_with_the_same_letters_is_not_taken_for_ours(ours, theirs):
    assert finding("add_issue_comment", {"body": ours}, [], [{"id": 2, "body": theirs}]) == "inconclusive"
    issue = {"method": "create", "title": ours}
    assert finding("issue_write", issue, issues(), issues({"title": theirs})) == "inconclusive"
