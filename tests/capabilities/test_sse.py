import json

from hypothesis import given, settings
from hypothesis import strategies as st

from onceward.capabilities.transports.http.sse import EventParser
from onceward.protocol.jsonrpc import MAX_BYTES


@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.lists(st.dictionaries(st.text(), st.text()), max_size=4), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_events_are_the_same_however_the_bytes_are_cut_and_the_lines_end(messages, ending, data):
    lines = ["\ufeffretry: 250", ": a comment", "id: primed", "data:", ""]
    for number, message in enumerate(messages):
        space = data.draw(st.sampled_from(["", " "]))
        body = json.dumps(message, indent=1, ensure_ascii=False).split("\n")
        lines += [*(f"data:{space}{line}" for line in body), f"id:{space}{number}", "", "event: other", "data: 1", ""]
    stream = ending.join([*lines, "id: cut short", "data: {}"]).encode()
    cuts = sorted(data.draw(st.sets(st.integers(1, len(stream) - 1))))
    heard = []
    events = EventParser(heard.append)
    for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
        events.feed(stream[start:end])
    assert (heard, events.retry) == (messages, 0.25)
    assert events.last_id.decode() == (str(len(messages) - 1) if messages else "primed")


def test_an_event_may_be_as_large_as_a_message_and_a_larger_one_still_names_its_request():
    heard = []
    events = EventParser(heard.append)
    for size in (MAX_BYTES - 100, MAX_BYTES):
        stream = b'data: {"jsonrpc":"2.0","id":7,"result":{"x":"%s"}}\n\n' % (b"x" * size)
        for start in range(0, len(stream), 1 << 16):
            events.feed(stream[start : start + (1 << 16)])
    assert len(heard[0]["result"]["x"]) == MAX_BYTES - 100
    assert (heard[1].id, heard[1].past_limit) == (7, True)
