from pathlib import Path
from types import SimpleNamespace

import pytest
from onboarding.listings import catalog, tool

from onceward.capabilities import presets
from onceward.common.values import InputError
from onceward.policy import rollback

BRANCH = tool("git_branch", "repo_path", "branch_type")
GIT = [tool("git_commit", "repo_path", "message"), tool("git_log", "repo_path", "max_count"), tool("git_add"), BRANCH]
FILES = [tool("edit_file", "path", "edits", "dryRun"), tool("read_text_file", "path")]


def git(contracts=None, tools=GIT, name="git_commit", **server):
    return catalog("mcp-git", tools, contracts, **server).find(name).contract


def test_every_file_is_a_known_preset_that_loads():
    names = {path.stem for path in Path(presets.__file__).parent.glob("*.yaml")}
    assert names == set(presets.KNOWN.values())
    assert all(presets.load(name).tools for name in names)


def test_a_server_is_recognised_by_its_name_and_its_tools_together():
    presets.load.cache_clear()
    assert not catalog("other", GIT).find("git_commit").preset
    assert presets.load.cache_info().misses == 0
    assert not git(tools=[tool("git_commit", "text")]).outcomes
    assert not git(preset="none").outcomes
    assert git().outcomes


def test_what_is_sent_changes_only_when_the_preset_is_named():
    assert git().send_key is None
    assert catalog("behind a gateway", GIT, preset="git").find("git_commit").contract.send_key


def test_a_preset_that_is_unknown_or_for_another_server_is_refused():
    with pytest.raises(InputError, match="no preset `gti`"):
        git(preset="gti")
    with pytest.raises(InputError, match="is for another server"):
        catalog("mcp-git", GIT, preset="memory").check()


def test_a_repeated_commit_runs_only_on_a_server_that_refuses_an_empty_one():
    assert [git(version=it).runs_once_heard for it in ("1.26.0", "2026.10.19")] == [False, True]


def test_a_lookup_whose_tool_is_switched_off_is_left_out():
    assert not git(tools=GIT[:1]).reconcile.lookups


def test_the_users_fields_win_and_the_rest_stay():
    rule = {"when": "false", "outcome": "success"}
    contract = git({"git_*": {"reconcile": {"settle": "1m"}, "outcomes": [rule]}})
    assert (contract.reconcile.settle, contract.reconcile.lookups[0].tool) == (60, "git_log")
    assert [rule.outcome for rule in contract.outcomes] == ["success", "validation_failure"]


def test_the_users_own_lookup_does_not_inherit_the_presets_settle():
    own = {"reconcile": {"lookups": [{"tool": "git_log", "matches": "[]"}]}}
    assert git({"git_commit": own}).reconcile.settle is None


def test_a_preset_loosens_nothing_that_a_glob_tightened():
    keyed = {"*": {"idempotency_key_required": True}}
    assert git().recovery == "agent"
    assert git({"*": {"risk": "high"}}).recovery == "person"
    for contract in (git(keyed, version="2027"), git(keyed, name="git_add")):
        assert (contract.kind, contract.repeat) == ("create", None)
    assert git({"*": {"repeat": "ask"}}, name="git_add").repeat == "ask"
    assert git(name="git_log").mode == "read"
    assert git({"git_*": {"approval": "required"}}, name="git_log").mode == "write"


def test_a_presets_case_lies_under_the_users_contract_too():
    def dry_run(contracts):
        return catalog("secure-filesystem-server", FILES, contracts).find("edit_file").contract_for({"dryRun": True})

    assert dry_run({}).mode == dry_run({"*": {"cases": [{"when": "false"}]}}).mode == "read"
    assert dry_run({"edit_*": {"mode": "write"}}).mode == "write"


def test_a_glob_that_loosens_a_preset_is_reported_unless_the_tool_is_named():
    def warnings(contracts):
        return [line.split("`")[1] for line in catalog("mcp-git", [*GIT[:2], BRANCH], contracts).warnings()]

    loose = {"repeat": "run", "reconcile": {"settle": "1s"}}
    assert warnings({"git_*": loose}) == ["repeat", "reconcile.settle"]
    assert warnings({"git_*": loose, "git_commit": loose}) == warnings({"*": {"repeat": "ask"}}) == []


def test_a_case_whose_condition_fails_applies_only_if_it_denies(caplog):
    def mode(case):
        cases = [{"when": "args.amount * 1.2 > 1000.0", "mode": case}]
        return catalog("any", [tool("pay")], {"pay": {"cases": cases}}).find("pay").contract_for({"amount": 5000}).mode

    assert (mode("deny"), mode("read")) == ("deny", "write")
    assert "needs double(x)" in caplog.text


@pytest.mark.parametrize(
    ("name", "preset", "shared"),
    [
        ("sqlite", "sqlite", tool("read_query", "query")),
        ("memory-server", "memory", tool("create_entities", "entities")),
        ("gitea-mcp", "gitea", tool("create_issue", "owner", "repo", "title", "body")),
    ],
)
def test_a_namesake_that_shares_only_some_tools_gets_no_preset_unasked(name, preset, shared):
    assert not catalog(name, [shared]).find(shared["name"]).preset
    assert catalog(name, [shared], preset=preset).find(shared["name"]).preset


def test_a_checkout_that_starts_from_head_does_not_simply_repeat():
    checkout = catalog("mcp-git", [*GIT, tool("git_checkout", "branch_name")]).find("git_checkout")
    names = ("HEAD~1", "@^", "@{-1}", "HEAD@{1}", "main", "main~1", "HEADS")
    assert [checkout.contract_for({"branch_name": name}).kind for name in names] == ["act"] * 4 + ["set"] * 3


def test_a_preset_leaves_the_checking_of_arguments_to_the_server():
    """A server's real schema can drift from its listing, and a call that follows the server must get through."""
    assert git().validate_arguments is None
    assert git({"git_commit": {"risk": "low"}}).validate_arguments is True


def test_undo_does_not_claim_that_a_commit_has_been_pushed():
    step = SimpleNamespace(effect="applied", reason=None)
    assert rollback.compensation(step, git().rollback, {}, now=0) == (
        "it can be undone only by hand (its point of no return comes when the commit is pushed)"
    )
