"""Settings with several spellings, alone and when a glob's spelling meets another in the tool's own entry."""

import pytest

from onceward.policy.config.layering import layers_for, resolve
from onceward.policy.config.root import Config

FAILURE, RATE_LIMIT = "retryable_failure", "rate_limited_retry_after"
ESCALATE = {"stop_condition": {"on_retry_budget_exhausted": "escalate_with_trace"}}


def resolved(glob, own):
    config = Config.model_validate({"tools": {"*": glob, "send": own}})
    return resolve(config, "", layers_for(config, "desk", "send"))


@pytest.mark.parametrize(
    ("never", "allowed", "after_failure", "after_rate_limit"),
    [
        ([], [FAILURE], True, True),
        ([], [RATE_LIMIT], False, True),
        ([], [], False, False),
        ([RATE_LIMIT], [FAILURE], True, False),
        ([FAILURE], [FAILURE, RATE_LIMIT], False, False),
        (["validation_failure", "side_effect_unknown"], [FAILURE], True, True),
    ],
)
def test_never_retry_on_in_a_glob_holds_against_the_tools_retry_on(never, allowed, after_failure, after_rate_limit):
    retry = resolved({"retry": {"never_retry_on": never}}, {"retry": {"retry_on": allowed}}).retry
    assert (retry.after_failure, retry.after_rate_limit) == (after_failure, after_rate_limit)


def test_escalation_is_a_cooldown_without_end_until_an_entry_turns_it_off():
    assert resolved(ESCALATE, {"retry": {"cooldown": 5}}).retry.cooldown is None
    back = {"stop_condition": {"on_retry_budget_exhausted": "cooldown"}}
    assert resolved(ESCALATE | {"retry": {"cooldown": 5}}, back).retry.cooldown == 5


@pytest.mark.parametrize(("key", "period"), [("per_{}_per_hour", 3600), ("concurrent_per_{}", None)])
@pytest.mark.parametrize(("user", "principal"), [(2, 9), (9, 2)])
def test_a_limit_per_user_and_one_per_principal_both_apply(key, period, user, principal):
    contract = resolved(
        {"rate_limit": {key.format("user"): user}}, {"rate_limit": {key.format("principal"): principal}}
    )
    limits = [(limit.name, limit.per, limit.most, limit.period) for _, limit in contract.all_limits]
    assert limits == [
        (key.format("principal"), "principal", principal, period),
        (key.format("user"), "user", user, period),
    ]


@pytest.mark.parametrize(
    ("own", "recovery"),
    [({}, "person"), ({"recovery": "agent"}, "agent"), ({"rollback": {"reconcile_on_unknown": False}}, "agent")],
)
def test_reconcile_on_unknown_only_changes_the_default_of_recovery(own, recovery):
    assert resolved({"rollback": {"reconcile_on_unknown": True}}, own).recovery == recovery
