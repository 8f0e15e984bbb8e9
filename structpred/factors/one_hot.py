"""What families over multi-valued variables share.

Their scope lists each variable's states in turn, and their layout starts with the number of
variables and then the number of states of each.
"""

from collections.abc import Sequence

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, OFF, ON, FactorView
from structpred.factors.counting import count_literal_states, propagate_exactly_one_states
from structpred.jit.decorators import cast_unsigned, jit_inline, make_slice


def build_one_hot_layout(counts: Sequence[int] | Array, *rest: Sequence[int] | Array) -> Array:
    return np.concatenate([[len(counts)], counts, *rest]).astype(np.int32)


def get_state_counts(layout: Array) -> list[int]:
    return layout[1 : 1 + layout[0]].tolist()


def split_states(literals: list[int], layout: Array) -> list[list[int]]:
    """Split a scope's `literals` into one list for each variable."""
    ends = np.cumsum(get_state_counts(layout)).tolist()
    return [literals[a:b] for a, b in zip([0, *ends], ends, strict=False)]


@jit_inline
def mask_unary_scores(factor: FactorView, unary_scores: Array, out: Array) -> None:
    """Copy `unary_scores` to `out`, with `-inf` for states that the fixed literals exclude."""
    all_free = FREE
    for i in range(len(unary_scores)):
        out[i], all_free = unary_scores[i], all_free & factor.state[i]
    offset = 0
    for count in factor.layout[1 : 1 + (0 if all_free else factor.layout[0])]:
        on_count, _ = count_literal_states(factor.state[make_slice(offset, offset + count)])
        allowed_state = FREE if on_count == 0 else ON if on_count == 1 else -1
        for i in range(cast_unsigned(offset), cast_unsigned(offset + count)):
            out[i] = unary_scores[i] if factor.state[i] == allowed_state else -np.inf
        offset += count


@jit_inline
def propagate_one_hot(factor: FactorView) -> bool:
    """Propagate that each variable has exactly one state."""
    offset = 0
    for count in factor.layout[1 : 1 + factor.layout[0]]:
        if not propagate_exactly_one_states(factor.state[offset : offset + count]):
            return False
        offset += count
    return True


@jit_inline
def fill_zeros(choice: Array) -> None:
    for i in range(len(choice)):
        choice[i] = OFF
