"""What an expression may cost, and that no padding gets a call past a case."""

import pytest

from onceward.common.values import InputError
from onceward.policy import expressions
from onceward.policy.config import yaml_loader
from onceward.policy.config.root import Config
from onceward.policy.expressions import work_limits

MANY = list(range(9000))
HOSTILE = {
    "too many values": ("size(args.l) == 1", lambda: {"l": [0] * 1_000_001}),
    "too many turns": ("args.l.all(x, args.l.exists(y, y == x))", lambda: {"l": MANY}),
    "slow turns": ("args.l.all(x, !(x in args.m))", lambda: {"l": MANY, "m": [-1] * 500_000}),
    "a slow search": ("args.s.contains(args.t)", lambda: {"s": "a" * 4_000_000, "t": "a" * 2_000_000 + "b"}),
    "a huge replacement": ("args.s.replace('a', args.s)", lambda: {"s": "a" * 100_000}),
    "backtracking in matches": ("args.s.matches('(a|aa)+$') || true", lambda: {"s": "a" * 300 + "b"}),
    "a huge pattern": ("'a'.matches(args.s)", lambda: {"s": "a?" * 50_000}),
    "one text many times in the result": ("args.l.map(x, args.s)", lambda: {"l": MANY[:200], "s": "a" * 10**6}),
    "the same joined": ("size(args.l.map(x, args.s).join())", lambda: {"l": MANY[:200], "s": "a" * 10**6}),
    "the same formatted": ("size('%s'.format([args.l.map(x, args.s)]))", lambda: {"l": MANY[:200], "s": "a" * 10**6}),
    "a slow comparison": ("cel.bind(m, args.l.map(x, args.l), m == m)", lambda: {"l": MANY[:3000]}),
    "a slow distinct": ("args.l.distinct()", lambda: {"l": [[number] for number in MANY]}),
    "a huge result": ("args.l.map(x, args.l)", lambda: {"l": MANY}),
    "deep JSON": ("json(args.s)", lambda: {"s": "[" * 100_000 + "]" * 100_000}),
    "a huge number behind a missing field": ("args.no || json(args.s) == 1", lambda: {"s": "9" * 30}),
    "backtracking": (r"findAll(args.s, '(a|aa)+$')", lambda: {"s": "a" * 300 + "b"}),
}


@pytest.mark.parametrize("kind", HOSTILE)
def test_an_expression_is_given_up_on(kind, monkeypatch):
    monkeypatch.setattr(work_limits, "MAX_SECONDS", 0.1)
    source, arguments = HOSTILE[kind]
    with pytest.raises(expressions.Unfit):
        expressions.evaluate(source, {"args": arguments()})


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("[1, 2].map(x, x > 1, x * 2)", [4]),
        ("[1, 2].map(x, x > 1 ? 'b' : 'a')", ["a", "b"]),
        ("[{'a': 2}, {'a': 1}].sortBy(m, m.a).map(m, m.a)", [1, 2]),
        (
            r"""[r'\d', '.map(x, y)', '''it's .all(x, y)'''].filter(s, s != '')""",
            ["\\d", ".map(x, y)", "it's .all(x, y)"],
        ),
        ("size(args.s.replace('a', 'bb')) > 0 && !args.s.contains(args.t)", True),
    ],
)
def test_metering_changes_no_answer(source, value):
    assert expressions.evaluate(source, {"args": {"s": "a" * 4_000_000, "t": "needle"}}) == value


@pytest.mark.parametrize("function", ["matches", "findAll"])
@pytest.mark.parametrize(
    "pattern",
    ["a{1000}" * 200, "(?:" + "ab?" * 100 + "){1000}", "(" * 18 + "a" + ")+" * 18, "a" * 20_001],
    ids=lambda pattern: pattern[:12],
)
def test_a_pattern_that_would_be_huge_is_not_compiled(function, pattern):
    with pytest.raises(expressions.Unfit, match="a pattern has more than"):
        expressions.evaluate(f"{function}('a', args.p)", {"args": {"p": pattern}})


@pytest.mark.parametrize(
    "pattern",
    [
        *("a{200000}", "(a{500}){500}", "(a{500}[)]\\)){500}", "(a{500})(?i){500}", "(a{500})(?#(){500}"),
        *("(?x)(a{500}) #(\n {5 0#1\n0}", "(a{500}[[:alpha:](]){500}", "(?fi)[ -\uffff]{900}"),
    ],
)
def test_no_syntax_hides_the_size_of_a_pattern(pattern):
    with pytest.raises(expressions.Unfit, match="repetitions are written out"):
        expressions.evaluate("findAll('a', args.p)", {"args": {"p": pattern}})


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"(?:\w+,)+" * 30, "ab," * 30),
        (r"\(?0\d{1,100000}\)?", "(0123)"),
        ("(?x) [0-9a-f]{40} # a hash\n (?: \\s+ \\w+ )+ # and words", "a" * 40 + " fix it"),
        ("(?i)" + "9" * 2500 + "x", "9" * 2500 + "X"),
    ],
    ids=lambda value: value[:12],
)
def test_a_pattern_with_many_repetitions_of_an_ordinary_size_is_used(pattern, text):
    assert expressions.evaluate("findAll(args.t, args.p)", {"args": {"t": text, "p": pattern}}) == [text]


def test_a_long_pattern_that_repeats_itself_is_matched_within_the_time_limit():
    # The loop checks the time after the matches. `regex` by itself would need seconds to prepare each.
    source = "args.s.matches(args.s) && !('8' + args.s).matches('^' + args.s) && [1].all(x, true)"
    assert expressions.evaluate(source, {"args": {"s": "9" * 2500}}) is True


@pytest.mark.parametrize(
    "zone", ["__init__/x", "Europe", "Mars/Olympus", "../x", pytest.param("a/" * 5000 + "b", id="deep")]
)
def test_what_is_no_time_zone_is_an_ordinary_failure(zone):
    assert expressions.evaluate("timestamp(0).getHours(args.zone) == 0 || true", {"args": {"zone": zone}}) is True


def test_loops_may_take_ten_thousand_turns_and_no_more():
    source = "args.l.all(x, true) || true"
    assert expressions.evaluate(source, {"args": {"l": [0] * 10_000}}) is True
    with pytest.raises(expressions.Unfit, match="10,000 turns"):
        expressions.evaluate(source, {"args": {"l": [0] * 10_001}})


@pytest.mark.parametrize("nest", [lambda n: "[" * n + "]" * n, lambda n: "1" + "+1" * n, lambda n: "true?1:" * n + "1"])
def test_an_expression_that_is_nested_too_deeply_is_refused(nest):
    assert expressions.evaluate(expressions.check(nest(32), frozenset()), {})
    with pytest.raises(expressions.ExpressionError, match="more than"):
        expressions.check(nest(500), frozenset())


def test_a_field_that_an_expression_does_not_name_is_not_counted():
    arguments = {"a": 1, "l": [0] * 1_000_001}
    assert expressions.evaluate("args.a == 1 && args.?a.hasValue() && !has(args.b)", {"args": arguments}) is True


@pytest.mark.parametrize(
    "whole",
    [
        *("args.size() == 2", "args.size // why\n () == 2", "size(args) == 2", "args['b'] == 2", "args .b == 2"),
        *("args.exists(name, name == 'b')", "'b' in args", "cel.bind(it, args, it.b) == 2", "args.?b.hasValue()"),
        *(".args.b == 2", "has(.args.b)"),
    ],
)
def test_any_other_use_of_a_variable_sees_all_that_it_needs(whole):
    assert expressions.evaluate(f"args.a == 1 && {whole}", {"args": {"a": 1, "b": 2}}) is True


def test_a_quoted_field_hides_nothing_that_follows_it():
    source = "args.a.`x//y` == 1 && has(args.b) && args.b.trim() == ''"
    assert expressions.evaluate(source, {"args": {"a": {"x//y": 1}, "b": " "}}) is True


@pytest.mark.parametrize("padding", [{"tags": ["x"] * 10_001}, {"amount": 10**30}, {"body": "\ud800"}])
async def test_padding_does_not_get_a_call_past_a_case_that_denies_it(world, padding):
    secret = "has(args.tags) && args.tags.exists(tag, tag == 'secret')"
    agent = await world.open({"cases": [{"when": secret, "mode": "deny"}]})
    answer = await agent.create({"title": "x"} | padding | {"tags": [*padding.get("tags", ()), "secret"]})
    assert (answer.code, world.desk.writes) == ("denied", [])
    assert (await agent.create({"title": "with no tags"})).ok


@pytest.mark.parametrize(
    "source", ["double('inf')", "double(args.s)", "[{'a': -1.0 / 0.0}]", "json('[1e999]')", "1e308 * 10.0"]
)
def test_no_expression_makes_a_number_that_json_cannot_hold(source):
    scope = {"args": {"s": "NaN"}}
    with pytest.raises(expressions.ExpressionError, match="gave infinity or NaN"):
        expressions.evaluate(source, scope)
    for template in ({"amount": f"{{{{ {source} }}}}"}, f"Refund {{{{ {source} }}}} euros"):
        with pytest.raises(expressions.ExpressionError, match="gave infinity or NaN"):
            expressions.render(template, scope)


@pytest.mark.parametrize("source", ["result.items", "result.items.filter(it, it.id == 7)"])
def test_infinity_in_a_reply_can_be_read_but_is_never_sent_on(source):
    scope = {"result": {"items": [{"id": 7, "score": float("inf")}]}}
    assert expressions.evaluate(source, scope) == scope["result"]["items"]
    with pytest.raises(expressions.ExpressionError, match="gave infinity or NaN"):
        expressions.render(f"{{{{ {source} }}}}", scope)


@pytest.mark.parametrize("number", [".inf", "-.inf", ".nan", "1e999"])
def test_a_template_in_the_configuration_cannot_spell_out_such_a_number(number):
    text = f"tools:\n  pay:\n    follow_up: {{tool: note, arguments: {{amount: {number}}}}}"
    with pytest.raises(InputError, match=r"a\.yaml:3: .*amount.* is not a finite number"):
        yaml_loader.parse(text, Config, "a.yaml", {})
