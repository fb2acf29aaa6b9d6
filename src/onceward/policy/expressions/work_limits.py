"""Limits on the work of one evaluation, so that a caller's large arguments cannot stall the proxy."""

import threading
import time
from collections.abc import Iterator, Sized
from contextlib import contextmanager

from onceward.policy.expressions.errors import Fatal

MAX_SECONDS = 1.0
MAX_TURNS = 10_000
MAX_VALUES = 1_000_000
MAX_CHARACTERS = 100_000_000
MAX_PATTERN_LENGTH = 20_000
# The characters of a pattern with its repetitions written out. Each takes a few hundred bytes once it is compiled.
MAX_PATTERN_SIZE = 100_000
# These functions cannot be interrupted, and at worst cost the length of their target times the length of an argument.
# This is the highest product that each is allowed. It is lower for those that build a new text or run a pattern.
MAX_PRODUCTS = {
    ".contains": 10**10,
    ".indexOf": 10**10,
    ".lastIndexOf": 10**10,
    ".split": 10**10,
    ".replace": 10**8,
    ".join": 10**8,
    ".matches": 10**8,
    "matches": 10**8,
}
# The evaluation that this thread is running. It has `turns`, `characters`, and a `deadline` in the thread's CPU time.
_current = threading.local()


class Overrun(Fatal):
    """An evaluation has passed a limit, and the message says which."""


def begin() -> None:
    _current.turns = _current.characters = 0
    _current.deadline = time.thread_time() + MAX_SECONDS


def count_turn() -> None:
    """Call this at each turn of a loop in the expression."""
    _current.turns += 1
    if _current.turns > MAX_TURNS:
        raise Overrun(f"its loops took more than {MAX_TURNS:,} turns")
    check_time()


def count_characters(count: int) -> None:
    """Call this before texts are joined or returned. A loop can put one large text in a list many times, at no cost."""
    _current.characters += count
    if _current.characters > MAX_CHARACTERS:
        raise Overrun(f"it made more than {MAX_CHARACTERS:,} characters of text")


def check_time() -> None:
    if time.thread_time() >= _current.deadline:
        raise _out_of_time()


@contextmanager
def timeout() -> Iterator[float]:
    """Give the seconds that are left to a call that raises `TimeoutError` after them."""
    try:
        yield max(_current.deadline - time.thread_time(), 0.001)
    except TimeoutError:
        raise _out_of_time() from None


def _out_of_time() -> Overrun:
    return Overrun(f"it took more than {MAX_SECONDS:g} s")


def check_search(function: str, target: Sized, *arguments: object) -> None:
    longest_argument = max(len(argument) for argument in arguments if isinstance(argument, str))
    if len(target) * longest_argument > MAX_PRODUCTS[function]:
        raise Overrun(f"its texts are too long for `{function.removeprefix('.')}`")


def check_pattern(pattern: str) -> None:
    """Compiling a pattern cannot be interrupted."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise Overrun(f"a pattern has more than {MAX_PATTERN_LENGTH:,} characters")


def check_pattern_size(size: int) -> None:
    if size > MAX_PATTERN_SIZE:
        raise Overrun(f"a pattern has more than {MAX_PATTERN_SIZE:,} characters once its repetitions are written out")
