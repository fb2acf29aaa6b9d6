import json

import pytest

from onceward.common.values import dump, dumps, object_or_empty
from onceward.policy.expressions import evaluate
from onceward.protocol.jsonrpc import MAX_BYTES, TOO_DEEP, TOO_LARGE, Collector, Unreadable, parse


def nested(levels):
    return b'{"jsonrpc":"2.0","id":7,"params":' + b"[" * (levels - 1) + b"]" * (levels - 1) + b"}"


def collected(data, piece=65536):
    collector = Collector()
    for start in range(0, len(data), piece):
        collector.add(data[start : start + piece])
    return collector.finish()


def test_large_integers_lone_surrogates_and_line_breaks_survive_as_one_line():
    message = {"n": 2**70 + 1, "s": "Пожар 🔥 \ud800 \\\udfff \x00\n\r", "\udc00": None}
    assert b"\n" not in dump(message)
    assert parse(dump(message), strict=True) == json.loads(dump(message).decode()) == message


def test_200_levels_pass_and_more_are_refused_with_their_id():
    assert parse(nested(200))["id"] == 7
    for levels in (201, 1_000_000):
        assert parse(nested(levels)) == Unreadable(TOO_DEEP, 7, "params", False, True)


def test_brackets_inside_text_are_not_levels():
    assert parse(dump({"text": "[{" * 1000})) == {"text": "[{" * 1000}


@pytest.mark.parametrize("value", [b"NaN", b"-Infinity", b"1e999", b'"\xff"'])
def test_what_cannot_be_passed_on_exactly_is_refused_from_a_caller_and_taken_from_a_server(value):
    data = b'{"id":"a","params":{"x":%s}}' % value
    assert parse(data, strict=True).id == "a"
    assert parse(data)["id"] == "a"


def test_a_servers_nan_and_infinity_are_passed_on_and_stored_as_they_came():
    data = b'{"id":1,"result":{"x":[NaN,-Infinity,0.5,null]}}'
    assert dump(parse(data)) == dump(object_or_empty(dumps(parse(data)))) == data
    assert evaluate("result.x[1] < 0.0 && result.x[0] != 0.5", parse(data)) is True
    assert dump(evaluate("[result.x[1]]", parse(data))) == b"[-Infinity]"


def test_a_byte_order_mark_and_a_carriage_return_are_ignored():
    assert parse(b'\xef\xbb\xbf{"id": 1}\r', strict=True) == {"id": 1}


def test_a_message_of_exactly_the_limit_passes():
    data = b'{"a":"' + b"x" * (MAX_BYTES - 8) + b'"}'
    assert len(collected(data)["a"]) == MAX_BYTES - 8
    assert collected(data + b" ").problem == TOO_LARGE


@pytest.mark.parametrize("failed", [False, True])
@pytest.mark.parametrize("id_first", [False, True])
def test_an_oversized_reply_keeps_its_id_and_whether_it_failed(failed, id_first):
    decoy = '"isError":true,"id":99}' + "x" * MAX_BYTES
    result = {"content": [{"text": decoy}], "isError": failed, "structuredContent": {"pad": "y" * 99999, "id": 98}}
    frame = {"jsonrpc": "2.0", "id": 5}
    message = {**frame, "result": result} if id_first else {"result": result, **frame}
    assert collected(json.dumps(message).encode()) == Unreadable(TOO_LARGE, 5, "result", failed, True)
