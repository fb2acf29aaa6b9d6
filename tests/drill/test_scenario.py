from pathlib import Path
from typing import get_args

import pytest

from onceward.common.values import InputError
from onceward.drill import scenario


def test_the_built_in_scenarios_use_every_fault_phase_and_action_and_the_manual_names_them():
    built_in = scenario.choose([])
    manual = (Path(__file__).parents[2] / "docs/guides/drill.md").read_text(encoding="utf-8")

    assert {fault for it in built_in for fault in it.faults} == set(get_args(scenario.Fault))
    assert {phase for it in built_in for phase in it.phases} == set(get_args(scenario.Phase))
    assert {move.do for it in built_in for move in it.script} == {None, *get_args(scenario.Action)}
    assert all(it.description for it in built_in)
    labels = {label for it in built_in for label in it.labels} - {"control"}
    names = [*labels, *get_args(scenario.Fault), *get_args(scenario.Phase), *get_args(scenario.Action)]
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_the_control_comes_first_whatever_is_chosen():
    chosen = scenario.choose(["keys", "same_key_t*"])

    assert [it.scenario_id for it in chosen] == ["no_fault", "same_key_twice", "same_key_other_arguments"]


def test_a_value_is_split_at_commas_unless_it_is_a_path(tmp_path):
    assert scenario.choose(["keys,reply_lost"]) == scenario.choose(["keys", "reply_lost"])

    path = tmp_path / "lost, again.yaml"
    path.write_bytes(next(scenario.BUILT_IN.glob("*reply_lost.yaml")).read_bytes())
    assert scenario.choose([str(path)]) == scenario.choose(["reply_lost"])


def test_only_the_expected_number_of_effects_blocks(tmp_path):
    path = tmp_path / "it.yaml"
    path.write_text(
        "scenario_id: it\nexpected_outcomes:\n"
        "  max_ticket_side_effects: 1\n  latest_status: failed_or_waiting_for_reconciliation\n"
    )

    assert [(rule.type, rule.expected, rule.blocking) for rule in scenario.load(path).rules] == [
        ("max_side_effects", 1, True),
        ("status_in", ["failed", "waiting_for_reconciliation"], False),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scenario_id: it\nfault: [reply_lost]", r"it.yaml:2: fault: unknown key; did you mean `faults`"),
        ("scenario_id: it\ngrading_rules: [{type: status}]", "unknown type `status`; valid: status_in"),
        ("scenario_id: it\ngrading_rules: [{type: max_tool_calls}]", "`expected` does not suit max_tool_calls"),
        ("scenario_id: it\nscript: [{down_for: 1h}]", "expected `kill: PHASE`"),
        ("scenario_id: no_fault", "two scenarios have the id `no_fault`"),
    ],
)
def test_a_slip_in_a_scenario_is_refused(tmp_path, text, message):
    (tmp_path / "it.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        scenario.choose([str(tmp_path)])


def test_a_directory_with_no_scenario_is_refused(tmp_path):
    with pytest.raises(InputError, match="is no scenario file"):
        scenario.choose([str(tmp_path)])
