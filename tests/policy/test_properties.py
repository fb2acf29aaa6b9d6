"""Properties of windows, backoff and fingerprints."""

import hashlib
import itertools
import json
import unicodedata

from hypothesis import example, given, settings
from hypothesis import strategies as st

from onceward.common.values import encode, fingerprint, visible
from onceward.policy.config.contracts import Retry
from onceward.policy.rate_window import Window, backoff
from onceward.policy.runs import covers, shared_resource

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
gaps = st.lists(st.one_of(st.just(0.0), st.floats(0, 0.7), st.floats(0, 70)), max_size=120)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


def admitted(gaps, limit, burst=None, patient=False):
    """The times at which calls got in. The window is stored and read back between calls."""
    now, state, times = 1.8e9, ([], 0.0), []
    for gap in gaps:
        now += gap
        window = Window(60, *json.loads(encode(state)))
        while patient and (wait := window.wait(now, 1, limit, burst)):
            now += wait + 1e-6
        if not window.wait(now, 1, limit, burst):
            window.spend(now, 1, limit)
            times.append(now)
        state = (list(window.slices), window.level)
    return times


@quick
@given(gaps, st.integers(1, 12), st.none() | st.integers(1, 12), st.booleans())
def test_no_sliding_period_ever_exceeds_its_limit(gaps, limit, burst, patient):
    times = admitted(gaps, limit, burst, patient)
    assert all(later - earlier > 60 for earlier, later in zip(times, times[limit:], strict=False))
    assert not patient or len(times) == len(gaps), "retry_after was too short"


@quick
@given(st.integers(1, 50), st.none() | st.integers(1, 50))
def test_a_limit_comes_all_at_once_unless_the_burst_is_lower(limit, burst):
    assert len(admitted([0.0] * 60, limit, burst)) == min(limit, burst or limit)


def test_a_window_stays_small_however_high_its_limit():
    window = Window(60)
    for call in range(20_000):
        assert window.wait(call / 100, 1, 10**6) == 0
        window.spend(call / 100, 1, 10**6)
    assert len(window.slices) <= 102


@quick
@given(st.integers(1, 2000), st.floats(0, 1), st.floats(0, 100))
def test_backoff_grows_to_its_cap_and_is_never_less_than_the_downstream_asked(attempts, chance, asked):
    full = min(0.25 * 2 ** min(attempts - 1, 20), 30)
    assert full / 2 - 1e-9 <= backoff(Retry(), attempts, chance, asked) - asked <= full + 1e-9


@quick
@given(values, values)
def test_fingerprints_agree_exactly_when_json_values_do(first, second):
    def exact(value):
        if isinstance(value, dict | list):
            return {k: exact(v) for k, v in value.items()} if isinstance(value, dict) else [*map(exact, value)]
        return (isinstance(value, bool), value)

    assert (fingerprint(first) == fingerprint(second)) == (exact(first) == exact(second))
    assert fingerprint({"a": first, "b": second}) == fingerprint({"b": second, "a": first})


@settings(quick, max_examples=1000)
@given(values | st.lists(st.floats() | st.text(st.characters(max_codepoint=0x80)) | st.integers(), max_size=3))
@example([1e-4, 2**52 - 0.5, 562949953421312.25, 1e22, -0.0])
@example([9.999e-5])
@example({"b": "\x00\x1f\b\f/", "a": ""})
@example("\x7f")
def test_the_fingerprint_hashes_what_pythons_own_encoder_writes(value):
    def number(text):
        return int(float(text)) if float(text).is_integer() else float(text)

    written = json.dumps(json.loads(json.dumps([value]), parse_float=number), separators=(",", ":"), sort_keys=True)
    assert fingerprint(value) == hashlib.sha256(written.encode()).hexdigest()[:32]


def test_the_fingerprint_is_part_of_the_ledgers_format():
    assert fingerprint({"b": [1.0, "é\ud800"], "a": 2**70}) == "bb93db5b219da7eb994ed1284d450f05"
    assert fingerprint(1) == fingerprint(1.0) != fingerprint(True)
    assert fingerprint(2**53) != fingerprint(2**53 + 1)


@quick
@given(st.text(st.characters()))
def test_visible_text_has_nothing_that_a_terminal_acts_on(text):
    safe = visible(text)
    assert not {unicodedata.category(character) for character in safe} & {"Cc", "Cs", "Zl", "Zp"}
    assert not {unicodedata.bidirectional(character) for character in safe} & {"LRO", "RLO", "LRE", "RLE", "RLI", "LRI"}


@quick
@given(st.lists(st.lists(st.from_regex(r"[ab]{0,3}\*?", fullmatch=True), max_size=2), min_size=1, max_size=4))
def test_a_shared_resource_is_found_exactly_when_two_owners_overlap(owners):
    pairs = [(x, y) for first, second in itertools.combinations(owners, 2) for x in first for y in second]
    overlap = any(
        covers(x, y.removesuffix("*")) if x.endswith("*") else covers(y, x) for x, y in pairs + [p[::-1] for p in pairs]
    )
    assert (shared_resource(owners[1:], owners[0]) is not None) == overlap
