import json
import re
import sys
from pathlib import Path

import pytest
from onboarding.listings import catalog, tool

from onceward.onboarding import checklist
from onceward.onboarding.survey import Survey

TEXT = {"type": "string"}
DESK = {"command": sys.executable, "args": ["-m", "onceward.drill.helpdesk", "desk.jsonl"]}


def finder(**fields):
    """A read whose result lists, under `items`, objects with these fields."""
    items = {"type": "array", "items": {"$ref": "#/$defs/Item"}}
    output = {"type": "object", "properties": {"items": items}, "$defs": {"Item": {"type": "object"} | fields}}
    return tool("find", "ref", required=["ref"], readOnlyHint=True) | {"outputSchema": output}


MAKE = {"name": "make", "inputSchema": {"properties": {"title": TEXT, "ref": TEXT}}}
FINDER = finder(properties={"id": {"type": "integer"}, "title": TEXT, "ref": {"anyOf": [TEXT, {"type": "null"}]}})
FIND = {"tool": "find", "arguments": {"ref": "{{ key }}"}, "matches": "result.items"}
WHOLE = {
    "send_key": {"argument": "ref"},
    "outcomes": [{"when": 'is_error && text.startsWith("400")', "outcome": "validation_failure"}],
    "rate_limit": {"per_minute": 5},
    "rollback": {"strategy": "compensate", "tool": "drop", "arguments": {"id": "{{ external_id }}"}},
    "reconcile": {"settle": "5s", "lookups": [FIND]},
}


def report(tools, contracts=None, server="any"):
    return checklist.report(Survey(catalog(server, tools, contracts), {}, {}))


def faults_of(write):
    return {item: f"{it['grade']}: {it['detail']}" for item, it in write["marks"].items() if it["grade"] != "ok"}


def faults(contract, read=FINDER):
    return faults_of(report([MAKE, tool("drop", "id"), read], {"make": contract})["writes"][0])


def looking(**change):
    return {"reconcile": {"lookups": [FIND | change]}}


def test_a_whole_contract_has_no_fault_and_an_empty_one_lacks_four_things():
    assert faults(WHOLE) == {}
    assert list(faults({})) == ["key", "limits", "rollback", "lookup"]


@pytest.mark.parametrize("name", ["get_page", "update_page", "click", "delete_page"])
def test_a_tool_that_creates_nothing_is_asked_only_for_a_limit(name):
    (write,) = report([tool(name, "id")])["writes"]
    assert list(faults_of(write)) == ["limits"]


def test_a_found_lookup_is_shown_and_stands_in_for_a_key():
    write, _ = report([tool("create_note", "title"), tool("list_notes")])["writes"]
    assert write["found_lookups"] == ["list_notes"]
    assert list(faults_of(write)) == ["limits", "rollback"]


def test_a_tool_with_a_key_of_its_own_is_advised_to_prove_it():
    (write,) = report([tool("pay", "clientToken")])["writes"]
    assert "add `send_key: {argument: clientToken, honoured: 1h}`" in faults_of(write)["lookup"]


@pytest.mark.parametrize(
    ("contracts", "kind", "source", "reason"),
    [
        ({}, "set", "inferred", 'its name begins with "sync"'),
        ({"sync": {"timeout": 5}}, "set", "inferred", 'its name begins with "sync"'),
        ({"s*": {"kind": "act"}}, "act", "configuration", "your contract says so"),
        ({"sync": {"risk": "high"}}, "create", "configuration", "your contract's other settings imply it"),
    ],
)
def test_a_kind_comes_with_its_reason_and_the_line_that_overrides_it(contracts, kind, source, reason):
    (shown,) = report([tool("sync")], contracts)["servers"][0]["tools"]
    assert (shown["kind"], shown["source"], shown["reason"]) == (kind, source, reason)
    assert shown["override"] == f"it/sync: {{kind: {kind}}}"


def test_a_presets_kind_and_its_cases_are_shown_as_the_presets():
    files = [tool("edit_file", "path", "edits", "dryRun"), tool("read_text_file", "path")]
    checked = report(files, server="secure-filesystem-server")
    edit = checked["servers"][0]["tools"][0]
    assert (edit["source"], edit["cases"]) == ("preset", {"args.dryRun": "read"})
    assert checked["untested"] == checked["broken"] == 0


def test_the_argument_that_decides_is_shown_and_the_calls_that_create_are_graded():
    mode = {"enum": ["rewrite", "append"], "default": "rewrite"}
    tools = [{"name": "write_file", "inputSchema": {"properties": {"mode": mode}}}]
    checked = report(tools)
    (shown,), (write,) = checked["servers"][0]["tools"], checked["writes"]
    assert (shown["decided_by"], shown["by_value"]) == ("mode", {"set": ["rewrite"], "create": ["append"]})
    assert (write["kind"], write["marks"]["lookup"]["grade"]) == ("create", "missing")
    assert report(tools, {"write_file": {"kind": "act"}})["servers"][0]["tools"][0]["decided_by"] is None


def test_a_tool_none_of_whose_actions_creates_is_not_graded_as_a_create():
    tabs = {"name": "browser_tabs", "inputSchema": {"properties": {"action": {"enum": ["list", "new", "close"]}}}}
    (write,) = report([tabs])["writes"]
    assert (write["kind"], list(faults_of(write))) == ("act", ["limits"])


NEW = {
    "before": True,
    "remember": "math.greatest([0] + result.items.map(i, i.id))",
    "matches": "result.items.filter(i, i.id > before && i.title == args.title)",
}
NO_KEY = finder(properties={"id": TEXT, "title": TEXT})


@pytest.mark.parametrize(
    ("read", "lookup", "expected"),
    [
        (FINDER, NEW, None),
        (FINDER, {"matches": "result.items.filter(i, i.title.contains(key))"}, None),
        (NO_KEY, {"unique": True}, None),
        (FINDER, {"matches": "result"}, r"broken: .*must be a list.*did you mean `result.items`"),
        (finder(), {"matches": "result"}, "broken: .*must be a list"),
        (FINDER, {"matches": "result.itmes"}, "broken: .*no field `itmes`; did you mean `items`"),
        (FINDER, NEW | {"matches": NEW["matches"].replace("i.title", "i.name")}, "broken: .*no field `name`"),
        (FINDER, {"next_page": '{"ref": result.cursor}'}, "broken: .*no field `cursor`"),
        (NO_KEY, {}, "missing: find returns no `ref`"),
        (finder(), {}, "untested: nothing says that find returns `ref`"),
        (finder(), NEW, "untested: the output schema of find does not say enough"),
        (FINDER, {"matches": "json(result.items[0].title).rows"}, "untested"),
        (FINDER, {"matches": "result.items.filter(i, i.title == 'Open')"}, "untested: it matches nothing"),
        (FINDER | {"outputSchema": None}, {}, "untested: find has no output schema"),
        (FINDER | {"outputSchema": {"properties": {"items": {"$ref": "#/properties/items"}}}}, {}, "untested"),
    ],
)
def test_a_lookup_is_ok_only_if_it_fits_what_its_read_returns(read, lookup, expected):
    fault = faults(WHOLE | looking(**lookup), read).get("lookup")
    assert re.match(expected, fault) if expected else fault is None


def test_lookups_are_tried_on_real_answers_only_when_that_is_asked_for(run):
    def lookup_grades(*options):
        writes = json.loads(run("check", "--json", *options).stdout)["writes"]
        return [write["marks"]["lookup"]["grade"] for write in writes if write["tool"].endswith(("_ticket", "tickets"))]

    def by_key(matches):
        lookup = {"tool": "find_tickets", "arguments": {"reference": "{{ key }}"}, "matches": matches}
        return {"send_key": {"argument": "reference"}, "reconcile": {"lookups": [lookup]}}

    tools = {"create_ticket": by_key("result.tickets"), "import_tickets": by_key("result.items")}
    Path("onceward.yaml").write_text(json.dumps({"servers": {"desk": DESK}, "tools": tools}))
    assert lookup_grades("--try-lookups") == ["untested", "broken", "ok"]
    Path("desk.jsonl").write_text(ticket := '{"kind": "ticket", "id": "T-1", "title": "Old", "reference": ""}\n')
    assert lookup_grades() == ["untested", "untested", "ok"]
    assert lookup_grades("--try-lookups") == ["ok", "broken", "ok"]
    assert Path("desk.jsonl").read_text() == ticket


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

    desk = {"desk": DESK}
    lenient, strict = check(desk), check(desk, "--strict", "--json")
    assert (lenient.exit_code, strict.exit_code) == (0, 1)
    assert "create_ticket is looked up with find_tickets" in lenient.output
    assert json.loads(strict.stdout)["missing"] > 0
    gone = check({"gone": {"command": "no-such-command"}})
    assert gone.exit_code == 1
    assert "`no-such-command` was not found" in gone.output


def test_a_server_with_credentials_for_each_tenant_is_graded_too(run):
    Path("onceward.yaml").write_text(json.dumps({"servers": {"desk": DESK | {"tenants": {"a": {"env": {"A": "a"}}}}}}))
    report = json.loads(run("check", "--json").stdout)
    assert report["passed"]
    assert "create_ticket" in {write["tool"] for write in report["writes"]}
