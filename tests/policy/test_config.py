"""Configuration as people type it."""

import json

import pytest

from onceward.common.values import InputError
from onceward.policy import tool_schemas
from onceward.policy.config import yaml_loader
from onceward.policy.config.layering import layers_for, resolve
from onceward.policy.config.root import Config
from onceward.policy.config.stored import read_contract
from onceward.policy.kinds.infer import ToolKinds

CLEAN = "# Café\nservers:\n  desk: {command: python}\ntools:\n  send:\n    timeout: 90s\n    identity: [to]\n"


def parse(text, **environ):
    return yaml_loader.parse(text, Config, "onceward.yaml", environ)


def resolved(config, tool, **hints):
    inferred = ToolKinds({"name": tool, "annotations": hints}).default
    return resolve(config, "", layers_for(config, "desk", tool), inferred)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        "---\n" + CLEAN.rstrip(),
        CLEAN.replace("90s", "1m 30s"),
        CLEAN.replace("90s", "90"),
        CLEAN.replace("[to]", "to"),
        CLEAN + "hooks:\n#  - policy:check\n",
        CLEAN.replace("    timeout: 90s", "    <<: {timeout: 90s, identity: [x]}"),
        json.dumps(
            {"servers": {"desk": {"command": "python"}}, "tools": {"send": {"timeout": 90, "identity": ["to"]}}},
            indent="\t",
        ),
    ],
)
def test_a_file_as_it_is_really_saved_reads_like_a_clean_one(text):
    assert parse(text).model_dump() == parse(CLEAN).model_dump()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "    timout: 1s\n", r"yaml:8: tools.send.timout: unknown key; did you mean `timeout`"),
        (CLEAN + "    retry: {max_attemps: 2}\n", r":8: .*did you mean `max_attempts`"),
        (CLEAN + "    approval: {rol: x}\n", r"did you mean `role`"),
        (CLEAN + "    timeout: 1s\n", r":8: tools.send.timeout: given twice"),
        (CLEAN + "\trisk: high\n", r":8: .*not tabs"),
        (CLEAN + "    deadline: soon\n", r":8: .*expected a duration"),
        (CLEAN + "    deadline: .nan\n", r":8: tools.send.deadline"),
        (CLEAN + "    approval: requried\n", r":8: .*expected `required`"),
        (CLEAN + "    approval: {when: amount > 1}\n", r":8: .*undeclared reference to 'amount'.*args"),
        (CLEAN + "    retry: {retry_on: [side_effect_unknown]}\n", r"may have happened"),
        (CLEAN + "    rate_limit: {per_hour: 0}\n", r":8: .*greater than or equal to 1"),
        (CLEAN + "    send_key: {honoured: 1h}\n", r"exactly one of"),
        (CLEAN + "    rollback: {strategy: compensate}\n", r"`tool`"),
        (CLEAN + "    follow_up: {tool: t, arguments: {a: {{ key }}}}\n", r":8: .*needs quotes"),
        (CLEAN + "    reconcile: {lookups: [{tool: t}]}\n", r":8: .*`matches` is missing"),
        (CLEAN + "    mode: delegate\n", r"needs `runs.fanout`"),
        (CLEAN + "store: ${LEDGER}\n", r":8: store: the environment variable LEDGER is not set"),
        (CLEAN + "notify: {x: {url: 'https://a.example', secret: short}}\n", r":8: .*24 or more"),
        (CLEAN + "---\n" + CLEAN, r":8: .*single document"),
        (CLEAN.encode("latin-1"), r"not YAML in UTF-8"),
        ("- servers\n", r":1: expected a mapping"),
        ("a: &a [*a]\n", r"more than 50 levels"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)), r"200000 values"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "bytes",
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_variables_expand_only_where_they_should_and_scalars_stay_as_typed():
    text = """
    servers:
      desk: {command: "${BIN:-python}", args: [010, 1.10, no, "$${HOME}"], env: {DEBUG: true, TOKEN: "${TOKEN}"}}
    tools:
      send: {follow_up: {tool: t, arguments: {a: "${TOKEN}"}}}
    """
    config = parse(text, TOKEN="a: b # ${X}", BIN="")
    desk = config.servers["desk"]
    assert (desk.command, desk.args) == ("python", ["010", "1.10", "no", "${HOME}"])
    assert desk.env == {"DEBUG": "true", "TOKEN": "a: b # ${X}"}
    assert config.tools["send"].follow_up.arguments == {"a": "${TOKEN}"}


def test_the_most_specific_contract_wins_field_by_field_and_survives_the_ledger():
    config = parse("""
    tools:
      desk/send: {timeout: 1s}
      send: {timeout: 2s, deadline: 2s, retry: {max_attempts: 5}, rollback: {strategy: manual_only}}
      se*: {deadline: 3s, expires: 3s, rollback: {strategy: compensate, tool: t, owner: ops}}
      "*": {expires: 4s, risk: high, validate: false, retry: {backoff: fixed}}
      other/*: {risk: low}
    """)
    found = resolved(config, "send")
    it = found
    assert (it.timeout, it.deadline, it.expires, it.risk, it.validate_arguments) == (1, 2, 3, "high", False)
    assert (it.retry.max_attempts, it.retry.backoff, it.rollback.owner) == (5, "fixed", "ops")
    assert read_contract(found.text) == found


def test_the_fields_of_a_capability_contract_load_and_take_effect():
    config = parse("""
    tools:
      send:
        mode: write
        idempotent: true
        idempotency_key_required: true
        retry:
          max_attempts: 3
          backoff: exponential_with_jitter
          retry_on: [retryable_failure, rate_limited_retry_after]
          never_retry_on: [validation_failure, permission_denied, side_effect_unknown, partial_side_effect]
        rate_limit: {per_tenant_per_minute: 20, per_principal_per_minute: 5, per_user_per_hour: 10, burst: 3}
        stop_condition: {on_retry_budget_exhausted: escalate_with_trace}
        rollback: {strategy: "none", reconcile_on_unknown: true}
    """)
    found = resolved(config, "send", readOnlyHint=True)
    assert (found.mode, found.kind, found.recovery) == ("write", "create", "person")
    limits = [(limit.per, limit.most, limit.period, limit.burst) for _, limit in found.all_limits]
    assert limits == [("tenant", 20, 60, 3), ("principal", 5, 60, 3), ("user", 10, 3600, 3)]


def test_what_a_write_gains_in_its_schema_is_short():
    contract = resolved(parse("runs: {fanout: {}}"), "send")
    added = tool_schemas.listed_input(tool_schemas.Schema({}), contract, adds_key=True)["properties"]
    assert list(added) == ["idempotency_key", "onceward_run"]
    # JSON and plain English run to about four characters a token, so this keeps it under 60.
    assert len(json.dumps(added, separators=(",", ":"))) <= 200
