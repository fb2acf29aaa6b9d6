"""Every pair of a state and a move."""

import itertools
from typing import get_args

import pytest

from onceward.policy.states import IllegalMove, Move, State, after

P, A, D, C, F, N = get_args(State)
EXPECTED = {
    #   approve ask_again dispatch confirm fail doubt retry undo
    P: (A, None, None, None, F, None, None, None),
    A: (None, P, D, C, F, N, None, None),
    D: (None, None, None, C, F, N, A, None),
    C: (None, None, None, None, None, None, None, C),
    F: (None, None, None, C, None, N, A, None),
    N: (None, None, None, C, F, N, A, C),
}


@pytest.mark.parametrize(("state", "move"), list(itertools.product(get_args(State), get_args(Move))))
def test_a_move_leads_where_it_should_or_is_refused(state, move):
    expected = EXPECTED[state][get_args(Move).index(move)]
    if expected is None:
        with pytest.raises(IllegalMove):
            after(state, move)
    else:
        assert after(state, move) == expected
