import json
import sys
from pathlib import Path

import pytest
from onboarding.listings import catalog, tool

from onceward.onboarding import checklist

TOOLS = [tool("make", "title", "ref"), tool("drop", "id"), tool("find", "ref", required=["ref"], readOnlyHint=True)]
FIND = {"tool": "find", "arguments": {"ref": "{{ key }}"}, "matches": "result"}
WHOLE = {
    "send_key": {"argument": "ref"},
    "outcomes": [{"when": 'is_error && text.startsWith("400")', "outcome": "validation_failure"}],
    "rate_limit": {"per_minute": 5},
    "rollback": {"strategy": "compensate", "tool": "drop", "arguments": {"id": "{{ external_id }}"}},
    "reconcile": {"settle": "5s", "lookups": [FIND]},
}


def faults(contract):
    made = catalog("any", TOOLS, {"make": contract})
    ((_, marks),) = checklist.grade(made, made.find("make"))
    return {item: f"{mark.grade}: {mark.detail}" for item, mark in marks.items() if mark.grade != "ok"}


def looking(**change):
    return {"reconcile": {"lookups": [FIND | change]}}


def test_a_whole_contract_has_no_fault_and_an_empty_one_lacks_five_things():
    assert faults(WHOLE) == {}
    assert list(faults({})) == ["key", "outcomes", "limits", "rollback", "lookup"]


@pytest.mark.parametrize(
    ("change", "item", "words"),
    [
        (looking(tool="fnd"), "lookup", "broken: `reconcile`: there is no tool fnd; did you mean `find`?"),
        (looking(tool="drop"), "lookup", "drop is not known to be a read"),
        (looking(arguments={}), "lookup", "find needs the argument `ref`"),
        (looking(arguments={"ref": "{{ args.titel }}"}), "lookup", "no argument `titel`; did you mean `title`?"),
        ({"send_key": None}, "lookup", "a key that is never sent"),
        ({"send_key": None} | looking(arguments={"ref": "x"}), "lookup", "missing: a match may be an older write's"),
        ({"send_key": {"append_to": "body"}}, "key", "broken: `send_key`: make has no argument `body`"),
        ({"identity": ["name"]}, "intent", "broken"),
        ({"rollback": {"strategy": "compensate", "tool": "find"}}, "rollback", "find is no write tool"),
        ({"outcomes": [{"when": "is_error", "outcome": "retryable_failure"}]}, "retry", "takes a timeout for"),
        ({"risk": "high"}, "recovery", "add `approval: required`"),
        ({"approval": "required", "recovery": "agent"}, "recovery", "remove `recovery: agent`"),
    ],
)
def test_each_mistake_is_named(change, item, words):
    assert words in faults(WHOLE | change)[item]


def test_only_what_is_broken_fails_the_command_unless_it_is_strict(run):
    def check(servers, *options):
        Path("onceward.yaml").write_text(json.dumps({"servers": servers}))
        return run("check", *options)

    desk = {"desk": {"command": sys.executable, "args": ["-m", "onceward.drill.helpdesk", "desk.jsonl"]}}
    lenient, strict = check(desk), check(desk, "--strict", "--json")
    assert (lenient.exit_code, strict.exit_code) == (0, 1)
    assert "perhaps with find_tickets" in lenient.output
    assert json.loads(strict.stdout)["missing"] > 0
    gone = check({"gone": {"command": "no-such-command"}})
    assert gone.exit_code == 1
    assert "`no-such-command` was not found" in gone.output


def test_a_server_with_credentials_for_each_tenant_is_graded_too(run):
    desk = {"command": sys.executable, "args": ["-m", "onceward.drill.helpdesk", "desk.jsonl"]}
    Path("onceward.yaml").write_text(json.dumps({"servers": {"desk": desk | {"tenants": {"a": {"env": {"A": "a"}}}}}}))
    report = json.loads(run("check", "--json").stdout)
    assert report["passed"]
    assert "create_ticket" in {write["tool"] for write in report["writes"]}
