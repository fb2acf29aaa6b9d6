"""Working out costs, and the arithmetic of their sums."""

import math
import random

import pytest

from onceward.common.values import InputError
from onceward.policy.config import yaml_loader
from onceward.policy.config.layering import layers_for, resolve
from onceward.policy.config.root import Config
from onceward.policy.costs import cost_of
from onceward.policy.rate_window import Window
from onceward.policy.refusals import Refusal

DAY = 86400


def contract(text):
    config = yaml_loader.parse(text, Config, "test", {})
    return resolve(config, "", layers_for(config, "shop", "refund"))


def cost(amount=1, customer="a"):
    capped = contract("tools: {refund: {cost: args.amount, cost_limit: {per_day: 9, by: args.customer}}}")
    return cost_of(capped, {"args": {"amount": amount, "customer": customer}})


@pytest.mark.parametrize(("given", "amount"), [(7, 7), ("19.99", 19.99), (0.1 + 0.2, 0.3), (-5, 0), ("-5", 0)])
def test_an_amount(given, amount):
    assert cost(given).amount == amount


@pytest.mark.parametrize("given", [None, True, "", "nan", "inf", "1,000", "9" * 400, 10**400, [1], math.nan], ids=type)
def test_what_is_no_amount_is_refused(given):
    assert isinstance(cost(given), Refusal)


def test_spellings_of_one_value_share_a_sum_and_other_values_do_not():
    same = [
        [70, 70.0, "70", " 70 ", "070", "70.00", "+70"],
        [7], [700], [-70], [70.5, "70.50"], [0, "0"], [10**40, str(10**40), 1e40], [10**40 + 1],
        ["Ann@x.example", "ann@x.example"], [["a", 1], ["A", "1"]], [["a1"]],
    ]  # fmt: skip
    groups = [{cost(customer=value).by for value in values} for values in same]
    assert [len(group) for group in groups] == [1] * len(same)
    assert len(set.union(*groups)) == len(same)
    assert all(isinstance(cost(customer=empty), Refusal) for empty in (None, "", " "))


def test_cents_add_up_exactly_to_a_large_limit():
    chance = random.Random(1)
    cents = [chance.randrange(1, 10**9) for _ in range(2000)]
    limit = sum(cents) / 100
    window = Window(DAY)
    for now, amount in enumerate(cents):
        assert window.wait(now * 40, amount / 100, limit) == 0
        window.spend(now * 40, amount / 100, limit)
    assert window.total == Window(DAY, window.slices).total == limit
    assert window.wait(80000, 0.01, limit) > 0
    assert window.wait(80000, limit, limit) < math.inf


def test_a_cost_that_has_left_the_period_takes_no_later_one_with_it():
    window = Window(DAY)
    spent_at = window.spend(0, 70, 100)
    assert window.wait(DAY + 1, 100, 100) == 0
    window.spend(DAY + 1, 100, 100)
    window.give_back(spent_at, 70)
    assert window.total == 100


def test_a_burst_limits_what_is_spent_at_once():
    window = Window(100)
    assert window.wait(0, 11, 100, 10) == math.inf
    spent_at = window.spend(0, 10, 100)
    assert window.wait(0, 5, 100, 10) == pytest.approx(5, abs=0.01)
    window.give_back(spent_at, 10)
    assert window.wait(0, 10, 100, 10) == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tools: {refund: {cost_limit: {per_day: 1}}, other: {cost: 1}}", "needs a `cost`"),
        ("tools: {refund: {cost: 1, cost_limit: {by: args.a}}}", "at least one limit"),
        ("tools: {refund: {cost: 1, cost_limit: {per_dya: 1}}}", "cost_limit.per_dya: .* did you mean `per_day`"),
        ("tools: {refund: {cost: 1, cost_limit: [{per_day: -1}]}}", r"cost_limit\[0\].per_day"),
        ("tools: {refund: {cost: 1, cost_limit: {per_day: 1, by: customer}}}", "cost_limit.by"),
        ("tools: {refund: {approval: [{role: a}, {aprovers: 2}]}}", r"approval\[1\].aprovers: .* `approvers`"),
        ("tools: {refund: {approval: {approvers: 0}}}", "approval.approvers"),
        ("runs: {max_runs: 0, fanout: {max_depth: 1}}", "cannot be 0"),
    ],
)
def test_a_mistake_in_the_configuration_is_named(text, message):
    with pytest.raises(InputError, match=message):
        contract(text)


def test_a_glob_can_limit_a_cost_that_another_entry_gives():
    (limit,) = contract("tools: {'*': {cost_limit: {per_day: '9.5'}}, shop/refund: {cost: 1}}").cost_limits
    assert limit.most == 9.5
