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


def finding(name, arguments, earlier, later, preset=None, more_pages=()):
    """Judge by the first lookup. A listing that is a plain list goes on with `more_pages`, and then an empty page."""
    lookup = contract(name, arguments, preset).reconcile.lookups[0]
    call = {"args": arguments, "key": "k3y"}

    def read(pages, before):
        reading = lookups.Reading("")
        for number, page in enumerate([*pages, []], 1):
            if not lookups.add_page(reading, lookup, reply(page), call, number, before):
                break
        return reading

    before = lookups.remembered(lookup, read([earlier], None))
    intent = SimpleNamespace(arguments=arguments, params={})
    return lookups.judge(lookup, read([later, *more_pages], before), call, intent, before).kind


def issues(*new):
    old = {"number": 7, "title": "It's broken", "body": "See <b>this</b>"}
    return {"issues": [*({"number": 8} | it for it in new), old], "pageInfo": {"hasNextPage": True, "endCursor": "c"}}


@pytest.mark.parametrize(
    ("name", "text", "outcome"),
    [
        ("issue_write", f"failed to create issue: {POST}: 403 Forbidden []", "permission_denied"),
        ("issue_write", "failed to create issue: Validation Failed\nIssue.title (missing)", "validation_failure"),
        ("issue_write", "failed to create issue: GitHub secondary rate limit exceeded.", "retryable_failure"),
        ("issue_write", "missing required parameter: title", "validation_failure"),
        ("create_pull_request", "parameter draft is not of type bool, is string", "validation_failure"),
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


def test_a_comment_is_found_behind_a_page_that_lockdown_has_shortened():
    first_page, ours = [{"id": number, "body": "+1"} for number in range(1, 61)], [{"id": 130, "body": "Seen"}]
    assert finding("add_issue_comment", {"body": "Seen"}, first_page, first_page, more_pages=[ours]) == "found"


@pytest.mark.parametrize(("issue", "is_whole"), [({}, True), ({"comments": 100}, True), ({"comments": 101}, False)])
def test_no_comment_is_absent_where_lockdown_could_have_emptied_a_page(issue, is_whole):
    counting = contract("add_issue_comment", {"body": "Seen"}).reconcile.lookups[1]
    reading = lookups.Reading("")
    lookups.add_page(reading, counting, reply(issue), {}, 1, {})
    assert reading.complete == is_whole


@pytest.mark.parametrize(
    ("ours", "listed"),
    [
        ("It doesn't", "It doesn&#39;t"),
        ('Q&A: is "a" > b, or 1 < 2?', "Q&amp;A: is &#34;a&#34; &gt; b, or 1 &lt; 2?"),
        ("Write &amp; for &", "Write &amp; for &amp;"),
    ],
)
def test_text_is_found_although_the_server_escapes_it(ours, listed):
    assert finding("add_issue_comment", {"body": ours}, [], [{"id": 2, "body": listed}]) == "found"
    issue = {"method": "create", "title": ours, "body": ours}
    assert finding("issue_write", issue, issues(), issues({"title": listed, "body": listed})) == "found"
    pull = {"number": 3, "title": listed, "head": {"ref": "fix"}, "base": {"ref": "main"}}
    assert finding("create_pull_request", {"title": ours, "head": "fix", "base": "main"}, [], [pull]) == "found"


@pytest.mark.parametrize("name", ["issue_write", "create_pull_request"])
@pytest.mark.parametrize(("delay", "seconds"), [("42m10s", 2530), ("1m0s", 60), ("1h0m5s", 3605), ("59s", 59)])
def test_a_delay_is_read_as_go_writes_it(name, delay, seconds):
    thing = "issue" if name == "issue_write" else "pull request"
    text = f"failed to create {thing}: GitHub API rate limit exceeded. Retry after {delay}."
    found = outcomes.classify(reply(text, True), contract(name, ISSUE), outcomes.Sent(name, {"args": ISSUE}))
    assert (found.outcome, found.retry_after) == ("retryable_failure", seconds)


@pytest.mark.parametrize("preset", [None, "none"])
@pytest.mark.parametrize("name", ["issue_write", "create_pull_request"])
def test_a_form_in_place_of_a_write_goes_to_the_caller_as_it_is(name, preset):
    form = reply("A form has been shown to the user. Wait for them.", True).result
    form["structuredContent"] = {"status": "awaiting_user_submission"}
    found = outcomes.classify(Answered(form), contract(name, ISSUE, preset), outcomes.Sent(name, {"args": ISSUE}))
    assert (found.outcome, found.passes_through, found.is_doubt) == ("validation_failure", True, False)
