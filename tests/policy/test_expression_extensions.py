"""Every function of CEL's extensions works."""

import pytest

from onceward.policy import expressions

TRUTHS = [
    *("'ab'.charAt(1) == 'b'", "'%d'.format([1]) == '1'", "'aba'.indexOf('a') == 0", "'aba'.lastIndexOf('a') == 2"),
    *(
        "['a', 'b'].join() == 'ab'",
        "'A'.lowerAscii() == 'a'",
        "'a'.upperAscii() == 'A'",
        "'a'.replace('a', 'b') == 'b'",
    ),
    *("size(strings.quote('a')) == 3", "dyn('ab').reverse() == 'ba'", "'a b'.split(' ') == ['a', 'b']"),
    *("'ab'.substring(1) == 'b'", "' a'.trim // why\n () == 'a'"),
    *("args.?a != args.?b", "args[ ?'a'] != args[ ?'b']", "[?args.?b] == []", "{?'b': args.?b} == {}"),
    *("optional.of(1) != optional.none()", "type(args.?a) == optional_type", "[1, 2].first() != [1, 2].last()"),
    *("args.?b.or(args.?a).optMap(x, x + 1).optFlatMap(x, optional.of(x)).value() == 2", "args.?b.orValue(2) == 2"),
    "cel . bind(x, 1, x + x) == 2",
    *("[1, 1].distinct() == [1]", "[[1]].flatten() == [1]", "lists.range(2) == [0, 1]", "[2, 1].sort() == [1, 2]"),
    *("dyn([1, 2]).reverse() == [2, 1]", "[1, 2].slice(1, 2) == [2]", "[1, 2].sortBy(x, -x) == [2, 1]"),
    *("math.greatest(1, 2) == 2", "math.abs(-1) == 1"),
]


@pytest.mark.parametrize("source", TRUTHS)
def test_a_function_of_an_extension_works(source):
    assert expressions.evaluate(expressions.check(source, frozenset({"args"})), {"args": {"a": 1}}) is True
