"""The form in which the ledger keeps contracts and run limits. `form_1.json` was written by the first release."""

import json
from pathlib import Path

import pytest

from onceward.policy import lookups
from onceward.policy.config.layering import layers_for, resolve
from onceward.policy.config.root import Config
from onceward.policy.config.stored import read_contract, read_run_limits

FORM_1 = json.loads(Path(__file__).with_name("form_1.json").read_text())


def resolved(settings):
    config = Config.model_validate(settings)
    return resolve(config, "", layers_for(config, "desk", "send"))


def stored_today():
    return json.loads(resolved(FORM_1["full"]["config"]).text)


def with_unknown_keys(value):
    if isinstance(value, list):
        return [with_unknown_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    # The keys of these mappings are the user's own names.
    kept = {name: item for name, item in value.items() if name in ("limits", "webhooks", "arguments")}
    return {name: with_unknown_keys(item) for name, item in value.items()} | kept | {"from_a_later_release": [1]}


def test_form_1_takes_the_defaults_of_the_release_that_wrote_it():
    old = read_contract(json.dumps(FORM_1["bare"]["stored"]))
    assert (old.risk, old.timeout, old.deadline, old.validate_arguments) == ("medium", 600, 900, True)
    assert (old.retry.max_attempts, old.retry.after_failure, old.retry.cooldown) == (3, True, 30)
    assert (old.reconcile.settle, old.rollback.strategy, old.delivery, old.all_limits) == (None, "none", "direct", [])


@pytest.mark.parametrize("name", FORM_1)
def test_a_configuration_that_restores_the_old_defaults_resolves_to_what_the_first_release_stored(name):
    old = read_contract(json.dumps(FORM_1[name]["stored"]))
    config = FORM_1[name]["config"]
    restored = {"on_cancel": "finish", "validate": True} | ({"repeat": "ask"} if name == "bare" else {})
    tools = config.get("tools", {})
    today = resolved(config | {"tools": tools | {"*": restored | tools.get("*", {})}})
    assert old.model_dump() == today.model_dump()


def test_a_lookup_keeps_the_name_under_which_its_earlier_reading_is_stored():
    (lookup,) = read_contract(json.dumps(FORM_1["full"]["stored"])).reconcile.lookups
    assert lookups.name_of(lookup) == FORM_1["full"]["lookup_name"]


def test_run_limits_of_either_form_are_read():
    limits = resolved(FORM_1["full"]["config"]).runs
    assert (limits.max_calls, limits.fanout.branch_timeout) == (7, 1800)
    later = with_unknown_keys(json.loads(limits.text))
    for text in (json.dumps(FORM_1["full"]["run_limits"]), limits.text, json.dumps(later)):
        assert read_run_limits(text) == limits


def test_every_default_is_written_out():
    stored = json.loads(resolved({}).text)
    assert (stored["form"], stored["timeout"], stored["retry"]["max_attempts"]) == (2, 600, 3)


def test_unknown_keys_are_ignored_at_every_level():
    assert read_contract(json.dumps(with_unknown_keys(stored_today()))) == read_contract(json.dumps(stored_today()))


def test_what_the_configuration_would_refuse_today_is_still_read():
    stored = stored_today() | {"resource": "laterFunction(args)", "timeout": 0}
    assert read_contract(json.dumps(stored)).resource == "laterFunction(args)"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"form": 3}', "later release of Onceward (form 3)"),
        (None, "is missing"),
        (json.dumps(stored_today() | {"delivery": "teleported"}), "no value for `delivery`"),
        ('{"form": 2}', "no value for `mode`"),
        *((text, "is damaged") for text in ("", '{"form": 2', "[]", "null", "{}", '{"form": "x"}', '{"contract": 1}')),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_says_why(text, reason):
    assert reason in read_contract(text).unreadable
