"""Which calls could be an earlier call in other words."""

import itertools
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onceward.policy import rewording
from onceward.policy.rewording import Arguments, Earlier, Resemblance, Screen


def compare(earlier, later):
    return rewording.compare(Arguments(earlier), Arguments(later))


def under(name, *pairs, **same):
    return [({name: one, **same}, {name: other, **same}) for one, other in pairs]


PAIRS = {
    "different": [
        *under("value", (7, "a note about 7 pens"), ("12", "see the list below")),
        *under("parcel_id", ("881", "882"), (881, "8810"), ("abc", "abd"), reason="wrong size"),
        *under("to", ("ann@example.com", "bo@example.com"), (["ann", "bo"], ["ann", "cy"]), body="See you soon"),
        *under("path", ("notes/a.md", "notes/b.md"), ("/srv/a", "/srv/a/b"), ("a/x.md", "b/x.md"), content="Hello"),
        *under("amount", (5, 50), (5, -5), (1.5, 5), (2**70, 2**70 + 1), customer="acme"),
        *under("start", ("2031-02-03", "2031-02-04"), ("2031-02-03T09:00", "2031-02-03T10:00"), title="Stand-up"),
        *under("channel", ("sales", "support"), text="The shop opens late"),
        *under("customerName", ("Ann Lee", "Bo Lee")),
        *under("name", ("nightly", "weekly"), schedule="0 3 * * *"),
        *under("lines", ([{"sku": "nut", "quantity": 1}], [{"sku": "bolt", "quantity": 1}])),
        *under("payee", ({"bank": {"iban": "XX11"}}, {"bank": {"iban": "XX12"}})),
        *under(
            "body",
            ("Parcel 881 has left", "Parcel 882 has left"),
            ("Parcel 881 has left", "We shipped #882"),
            ("draft 1", "draft 2"),
            ("Step 0 of 2", "Step 1 of 2"),
            ("Step 1 of 2", "Step 2 of 2"),
            ("the first reminder", "the second reminder"),
            ("Invite ann@example.com", "Invite bo@example.com"),
            ("Review intro.md", "Review outro.md"),
            ("Hi Ann, your badge is ready", "Hi Bo, your badge is ready"),
            ("Deliver on Monday", "Deliver on Friday"),
            ("The kettle leaks", "Badge reader offline"),
            ("订单881已发货", "订单882已发货"),
            ("水壶漏水了", "门禁无法使用"),
        ),
        *under("title", ("The kettle leaks", "Badge reader offline"), project="office", priority="low", draft=False),
        *under("title", ("milk", "eggs")),
        *under(
            "command",
            ("make lint", "make release"),
            ("rm a.txt", "rm b.txt"),
            ("sh ship.sh", "cat ship.sh"),
            ("./ship.sh", "ps aux | grep ship.sh 2>/dev/null"),
            ("cd shop && make", "cd blog && make"),
            ("./ship --env=test", "./ship --env=live"),
            ("git commit -m 'Fix bug 12'", "git commit -m 'Fix bug 13'"),
        ),
        *under("query", ("INSERT INTO parts VALUES ('nut', 5)", "INSERT INTO parts VALUES ('bolt', 5)")),
        ({"element": "Pay button", "ref": "e4"}, {"element": "Search field", "ref": "e9"}),
        ({"element": "Pay button", "ref": "e4"}, {"element": "Cancel button", "ref": "e9"}),
        ({"element": "Delete row 1", "ref": "e4"}, {"element": "Delete row 2", "ref": "e9"}),
        *under("selector", ("button#pay", "button#cancel"), ("#row-1", "#row-2"), ("e4", "e41")),
    ],
    "possible_rewording": [
        *under("reason", ("wrong size", "does not fit"), ("late by 2 days", "48 hours overdue"), parcel_id="881"),
        *under("body", ("Water everywhere", "Please send a plumber"), title="The kettle leaks"),
        *under(
            "title",
            ("The kettle leaks", "Leaking kettle in the kitchen"),
            ("Parcel 881 has left", "We shipped #881 at 9"),
            ("Refund $1,200.00", "Refund of 1200 dollars"),
            ("Call at 3pm", "Call at 15:00"),
            ("Due 2031-02-03", "Due February 3"),
            ("Add Support for Login", "Add Support for Signing In"),
            ("LGTM", "Looks good to me"),
            ("水壶漏水了", "厨房的水壶在漏水"),
            ("プリンターが故障しました", "プリンターの故障"),
        ),
        *under("priority", ("high", "urgent"), (1, 2), title="The kettle leaks"),
        *under("labels", (["bug"], ["defect", "kitchen"]), title="The kettle leaks"),
        *under("request_id", ("r-1", "r-2"), title="The kettle leaks"),
        *under("timeout_ms", (5000, 60000), command="make release"),
        *under("ref", ("e4", "e19"), element="Pay button"),
        *under("element", ("Pay button", "Checkout"), ref="e4"),
        ({"element": "Pay button", "ref": "e4"}, {"element": "Submit payment", "ref": "e19"}),
        *under("selector", ("#payButton", "button:has-text('Pay')")),
        *under("to", (["ann"], ["ann", "bo"]), ("ann@example.com", "Ann <ann@example.com>")),
        *under("parcel_id", ("#881", 881), ("P-881", "881"), ("a0Bx1", "a0bX1")),
        *under("path", ("./a.md", "/srv/notes/a.md")),
        *under("start", ("2031-02-03T09:00", "2031-02-03T09:00:00Z"), ("2031-02-03", "2031-02-03T09:00")),
        *under("lines", ([{"sku": "nut"}, {"sku": "bolt"}], [{"sku": "bolt"}, {"sku": "nut"}])),
        *under(
            "command",
            ("make release", "make release --verbose"),
            ("make release", "cd /srv/shop && make release"),
            ("sudo make release", "make release 2>&1 | tail -n 20"),
            ("python ship.py --timeout 5", "python3 ship.py --timeout 60"),
            ("git commit -m 'Mend the kettle'", 'git commit -am "Stop a leak"'),
            ("ls -a", "ls -A"),
            ("sh ship.sh", "sh ./ship.sh 2>&1 | tail"),
            ("make", "cd shop && make"),
            ("./ship.sh", "./ship.sh; cat ship.log"),
        ),
        *under("sql", ("INSERT INTO parts VALUES ('nut', 5)", "insert into parts (name, stock) values ('nut', 5)")),
        ({"title": "The kettle leaks"}, {"title": "The kettle leaks", "assignee": "ann"}),
        ({"text": "The kettle leaks"}, {"body": "The kettle leaks"}),
    ],
    "nearly_identical": [
        *under(
            "body",
            ("The kettle leaks.", "the kettle leaks"),
            ("Hi, your badge is ready", "Hi — your badge is ready!"),
            ("Two\nlines", " Two  lines "),
            ("Badge ready", "The badge is now ready"),
            ("Restart the router", "Please restart the router"),
            ("水壶漏水了。", "水壶 漏水"),
        ),
        *under("parcel_id", ("881", 881), (881.0, "881"), (" 881", "881")),
        *under("to", ("Ann@Example.com", "ann@example.com"), (["ann", "bo"], ["bo", "ann"])),
        *under("labels", (["bug", "kitchen"], ["kitchen", "bug"]), ('["bug"]', ["bug"])),
        *under("start", ("2031-02-03T09:00:00Z", "2031-02-03T10:00:00+01:00")),
        *under("command", ("make release", "make  release;")),
        *under("draft", (True, "true")),
        ({"title": "Leak"}, {"title": "Leak", "assignee": None, "labels": []}),
        ({"page": {"blocks": [{"text": "Hello there"}]}}, {"page": {"blocks": [{"text": "Hello, there!"}]}}),
    ],
}


@pytest.mark.parametrize(
    ("one", "other", "expected"), [(*pair, likeness) for likeness, pairs in PAIRS.items() for pair in pairs], ids=str
)
def test_the_likeness_of_two_calls_in_either_order(one, other, expected):
    assert (compare(one, other), compare(other, one)) == (expected, expected)


@pytest.mark.parametrize("name", ["text", "name", "command", "label", "anything"])
@pytest.mark.parametrize(
    "batch",
    [
        ["Approve the claim", "Do not approve the claim", "Reject the claim", "Approve the budget"],
        ["Plan", "Plan A", "Plan B"],
        ["Plan A notes", "Plan B notes", "Plan notes"],
        ["Move by 5", "Move by -5", "Move by 0.5", "Move by .5", "Move by 5%", "Move by $5", "Move by €5"],
        ["Learn C", "Learn C++", "Learn C#"],
        ["Ann pays Bo", "Bo pays Ann"],
        ["x = y", "x != y", "x < y", "x > y"],
        ["👍", "👎", "?", "!"],
        ["同意申请", "不同意申请"],
        ["काम", "कम"],
    ],
    ids=str,
)
def test_the_writes_of_a_batch_are_never_nearly_identical(name, batch):
    for one, other in itertools.combinations(batch, 2):
        assert compare({name: one}, {name: other}) != "nearly_identical", (one, other)


def test_cells_that_hold_the_same_words_divided_otherwise_are_not_nearly_identical():
    assert compare({"row": ["red wine", "glass"]}, {"row": ["red", "wine glass"]}) != "nearly_identical"
    assert compare({"row": ["yes", ""]}, {"row": ["", "yes"]}) != "nearly_identical"


def test_a_difference_in_a_part_that_is_not_read_is_a_possible_rewording():
    text, rows = "lorem ipsum " * 100_000, list(range(100_000))
    assert compare({"body": f"{text} yes"}, {"body": f"{text} no"}) == "possible_rewording"
    assert compare({"rows": [*rows, 1]}, {"rows": [*rows, 2]}) == "possible_rewording"


def test_large_arguments_still_show_another_identifier():
    rows = [{"text": "lorem ipsum"}] * 100_000
    assert compare({"rows": rows, "path": "a.csv"}, {"rows": rows, "path": "b.csv"}) == "different"


def test_deep_nesting_does_not_overflow_the_stack():
    one, other = {"text": "yes"}, {"text": "no"}
    for _ in range(5000):
        one, other = {"child": one}, {"child": other}
    assert compare(one, other) == "possible_rewording"


NAMES = st.sampled_from(["id", "title", "command", "labels", "project", "start", "ref", "other", ""])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(NAMES, values, max_size=3),
    max_leaves=5,
)
ARGUMENTS = st.dictionaries(NAMES, VALUES, max_size=3)


@settings(derandomize=True, deadline=None)
@given(ARGUMENTS, ARGUMENTS)
def test_the_order_of_the_calls_does_not_matter(one, other):
    assert compare(one, other) == compare(other, one)


@settings(derandomize=True, deadline=None)
@given(ARGUMENTS, st.integers(), st.integers(min_value=1))
def test_another_order_is_different_whatever_else_is_sent(arguments, order, step):
    assert compare({**arguments, "order_id": order}, {**arguments, "order_id": order + step}) == "different"


@settings(derandomize=True, deadline=None)
@given(ARGUMENTS, VALUES)
def test_an_added_argument_never_makes_a_call_different(arguments, value):
    assert compare(arguments, {**arguments, "optional": value}) != "different"


def assert_screening_agrees(earlier_calls, later_calls):
    earlier = [Arguments(call) for call in earlier_calls]
    for needed in get_args(Resemblance):
        screen = Screen([Earlier(number, call, needed) for number, call in enumerate(earlier)])
        for call in later_calls:
            later = Arguments(call)
            resembled = [number for number, it in enumerate(earlier) if rewording.resembles(it, later, needed)]
            assert screen.resembled_by(later) == resembled, (call, needed)


def test_screening_finds_what_comparing_with_each_call_finds():
    twelve = [{f"note{number}": text for number in range(12)} for text in ("red wine", "Red wine!")]
    tricky = [
        *({"amount": amount} for amount in (10, 10.0, "+10", "#10", "1\u0660")),
        *({"start": time} for time in ("2031-02-03T09:00Z", "2031-02-03T10:00+01:00")),
        *({"title": title} for title in ("12ab 34cd", "12 ab 34 cd")),
        {**twelve[0], "id": 1},
        {"id": 2, **twelve[1]},
        {"title": "cold tea", "mode": ["a", "b"]},
        {"title": "warm beer", "mode": ["b", "a"]},
    ]
    calls = [*tricky, *(call for pairs in PAIRS.values() for pair in pairs for call in pair)]
    assert_screening_agrees(calls, calls)


@settings(derandomize=True, deadline=None)
@given(st.lists(ARGUMENTS, max_size=6))
def test_screening_agrees_on_any_arguments(calls):
    assert_screening_agrees(calls, calls)
