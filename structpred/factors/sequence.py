"""A chain of categorical variables with transition scores, solved by Viterbi's algorithm."""

from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from structpred.arrays import (
    Array,
    Scores,
    broadcast_named_shapes,
    can_broadcast,
    check_broadcast,
    compute_offsets,
    gather_scores,
    get_shape,
    make_flat_indices,
)
from structpred.factors.base import NO_LAYOUT, FactorGroup, FactorView, Family
from structpred.factors.encoding import Model
from structpred.factors.one_hot import (
    build_one_hot_layout,
    fill_zeros,
    get_state_counts,
    mask_unary_scores,
    propagate_one_hot,
    split_states,
)
from structpred.factors.structure import Structure
from structpred.jit.decorators import jit_callback, jit_callback_with_allocation
from structpred.variables import Categorical

NO_BUDGET = -1
_MAX_CHART_CELLS = 1 << 26  # cells, of 12 bytes each


class Sequence(Structure):
    """Add `transitions[..., t, a, b]` when position `t` has state `a` and the next has state `b`.

    `y` has shape (..., length, states), and `transitions` broadcasts to (..., length − 1, states,
    states), so one matrix serves every step. Padding is skipped. With `budget`, at most that many
    positions are in state 0.

    Args:
        y: Categorical variables of shape `[..., position, state]`.
        transitions: `[state, state]` for all steps, `[..., 1, state, state]` for each example, or
            `[..., position − 1, state, state]` for each step.
        budget: The most positions that may be in state 0, or None for no limit.

    Raises:
        TypeError: If `y` is not categorical.
        ValueError: If `transitions` does not broadcast, or could be read as one matrix for each
            example as well as for each step.
    """

    def __init__(self, y: Categorical, transitions: Any, *, budget: int | None = None) -> None:
        if not isinstance(y, Categorical) or y.ndim < 2:
            raise TypeError("Sequence takes categorical variables of shape (..., length, states)")
        if budget is not None and not (isinstance(budget, int | np.integer) and budget >= 0):
            raise ValueError(f"Sequence: budget must be an integer of at least 0, not {budget!r}")
        shape = _get_batch_shape(y.shape, get_shape(transitions))
        options = (int(budget),) if budget is not None and budget < y.shape[-2] else ()
        super().__init__(y, shape, "chain", options, transitions)
        if options and (options[0] + 1) * prod(y.shape[-2:]) > _MAX_CHART_CELLS:
            self._factor_groups = self._build_linked_groups()  # raises, unless enough is padding

    def build_factor_groups(self) -> list[FactorGroup]:
        assert self.transitions is not None
        y, shape, transitions = self.variables, self.shape, self.transitions.values
        length, state_count = y.shape[-2:]
        budget = self.options[0] if self.options else None
        chains = np.broadcast_to(y.literals, (*shape, length, state_count))
        chains = chains.reshape(prod(shape), length, state_count)
        is_valid = y.graph_identity.has_non_padding(chains)
        batch_indices = np.flatnonzero(is_valid.any(1))
        lengths = is_valid.sum(1)[batch_indices]
        unique_lengths, layout_indices = np.unique(lengths, return_inverse=True)
        is_shared = get_shape(transitions)[-3:-2] in ((), (1,))
        layouts = [
            build_sequence_layout([state_count] * n, budget, is_shared)
            for n in unique_lengths.tolist()
        ]
        scores, starts = _gather_transitions(transitions, shape, is_valid, state_count, is_shared)
        step_counts = lengths - 1
        factor_group = FactorGroup(
            SEQUENCE,
            sizes=lengths * state_count,
            literals=chains[is_valid].ravel(),
            source_indices=batch_indices,
            scores=scores,
            value_counts=(step_counts.clip(max=1) if is_shared else step_counts) * state_count**2,
            value_starts=starts[batch_indices],
            value_repeats=step_counts if is_shared else 1,
            layout=np.concatenate([NO_LAYOUT, *layouts]),
            layout_starts=compute_offsets(list(map(len, layouts)))[layout_indices],
        )
        return [factor_group]


def _get_batch_shape(
    y_shape: tuple[int, ...], transition_shape: tuple[int, ...]
) -> tuple[int, ...]:
    """The shape of the batch of chains, after checking the shape of the transitions."""
    shape, (length, state_count), leading_shape = y_shape[:-2], y_shape[-2:], transition_shape[:-2]
    if leading_shape and leading_shape[-1] > 1 and can_broadcast(leading_shape, shape):
        raise ValueError(
            f"Sequence: transitions of shape {transition_shape} are ambiguous for y of shape "
            f"{y_shape}; pass transitions[..., None, :, :] for a matrix for each example, or "
            "transitions[None] for a matrix for each step"
        )
    if not can_broadcast(leading_shape[:-1], shape):
        shape = broadcast_named_shapes(
            "Sequence", {"y's batch": shape, "transitions' batch": leading_shape[:-1]}
        )
    expected_shape = (*shape, max(length - 1, 0), state_count, state_count)
    check_broadcast(transition_shape, expected_shape, "Sequence: transitions")
    return shape


def _gather_transitions(
    transitions: Any, shape: tuple[int, ...], is_valid: Array, state_count: int, is_shared: bool
) -> tuple[Scores, Array]:
    """Gather the transition matrices of all chains, and each chain's offset into them.

    A step uses the matrix of its source position. If `is_shared`, a chain stores one matrix. If
    every chain's matrices are a prefix of the longest chain's, only those are stored.
    """
    argument_name, positions = "Sequence: transitions", make_flat_indices(transitions)
    leading_shape, step_count = positions.shape[:-2], max(is_valid.shape[1] - 1, 0)
    matrices = np.broadcast_to(positions, (*leading_shape, state_count, state_count)).reshape(
        -1, state_count**2
    )
    matrix_indices = np.broadcast_to(
        np.arange(prod(leading_shape)).reshape(leading_shape), (*shape, step_count)
    )
    rank = is_valid.cumsum(1)[:, :-1] - 1  # index among the chain's unpadded positions
    counts = (is_valid.sum(1) - 1).clip(0, 1 if is_shared else None)
    is_stored = is_valid[:, :-1] & (rank < counts[:, None])
    used_matrices = matrix_indices.reshape(is_stored.shape)[is_stored]
    starts = compute_offsets(counts)[:-1]
    if len(used_matrices):
        longest = used_matrices[starts[counts.argmax()] :][: counts.max()]
        if (used_matrices == longest[rank[is_stored]]).all():
            used_matrices, starts = longest, np.zeros_like(starts)
    return gather_scores(
        matrices[used_matrices].ravel(), {argument_name: transitions}
    ), starts * state_count**2


def build_sequence_layout(counts: list[int], budget: int | None, is_shared: bool = False) -> Array:
    """After the state counts come the budget, and whether all steps share one matrix.

    The values are that matrix or else each step's, row by row.
    """
    budget = NO_BUDGET if budget is None or budget >= len(counts) else budget
    if (budget + 1) * sum(counts) > _MAX_CHART_CELLS:
        raise ValueError(
            f"a sequence's budget × length × states may be at most {_MAX_CHART_CELLS:,}"
        )
    return build_one_hot_layout(counts, [budget, is_shared])


def get_budget(layout: Array) -> int:
    return int(layout[1 + layout[0]])


def has_shared_matrix(layout: Array) -> bool:
    return bool(layout[2 + layout[0]])


def _compute_matrix_offsets(layout: Array) -> Array:
    """Return the offset of each step's matrix in the factor's values."""
    counts, is_shared = layout[1 : 1 + layout[0]].astype(np.int64), has_shared_matrix(layout)
    return compute_offsets(counts[:-1] * counts[1:] * (not is_shared))[:-1]


def get_transition_matrices(layout: Array, values: Array) -> list[Array]:
    steps = zip(
        _compute_matrix_offsets(layout).tolist(), pairwise(get_state_counts(layout)), strict=True
    )
    return [values[start : start + a * b].reshape(a, b) for start, (a, b) in steps]


@jit_callback_with_allocation
def _run_viterbi(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    """Viterbi (1967), over pairs of a state and the number of positions so far in state 0."""
    length = factor.layout[0]
    counts, budget = factor.layout[1 : 1 + length], factor.layout[1 + length]
    cost, level_count = int(budget != NO_BUDGET), max(budget, 0) + 1
    matrix_stride = 1 - factor.layout[2 + length]  # 0 if all steps read the same matrix
    mask_unary_scores(factor, unary_scores, choice)
    chart = np.empty((level_count, len(unary_scores)))
    backpointers = np.empty((level_count, len(unary_scores)), np.int32)
    offset = matrix_offset = 0
    for t, count in enumerate(counts):
        previous_count = counts[t - 1] if t else 0
        for b in range(count):
            for level in range(level_count):
                previous_level = level - cost * (b == 0)
                best_total, best_state = 0.0 if t == 0 and previous_level >= 0 else -np.inf, 0
                for a in range(
                    previous_count if previous_level >= 0 and choice[offset + b] > -np.inf else 0
                ):
                    transition = factor.values[matrix_offset + a * count + b]
                    total = chart[previous_level, offset - previous_count + a] + transition
                    if total > best_total:
                        best_total, best_state = total, a
                chart[level, offset + b], backpointers[level, offset + b] = (
                    best_total + choice[offset + b],
                    best_state,
                )
        offset = offset + count
        matrix_offset = matrix_offset + matrix_stride * previous_count * count

    level, b, factor_score = level_count - 1, 0, 0.0
    offset -= counts[-1]
    for state in range(counts[-1]):
        b = state if chart[level, offset + state] > chart[level, offset + b] else b
    if chart[level, offset + b] == -np.inf:
        return -np.inf
    fill_zeros(choice)
    for t in range(length - 1, 0, -1):
        choice[offset + b], a = 1.0, backpointers[level, offset + b]
        offset = offset - counts[t - 1]
        matrix_offset = matrix_offset - matrix_stride * counts[t - 1] * counts[t]
        factor_score += factor.values[matrix_offset + a * counts[t] + b]
        level, b = level - cost * (b == 0), a
    choice[b] = 1.0
    return factor_score


@jit_callback
def _propagate_sequence(factor: FactorView) -> bool:
    return propagate_one_hot(factor)


def _encode_sequence(model: Model, literals: list[int], layout: Array, values: Array) -> None:
    positions = split_states(literals, layout)
    for states in positions:
        model.exactly_one(states)
    matrices = get_transition_matrices(layout, values)
    for (left, right), matrix in zip(pairwise(positions), matrices, strict=True):
        rows = np.indices(matrix.shape).reshape(2, -1).T + np.array([0, len(left)])
        model.table(left + right, rows, matrix.ravel())
    if get_budget(layout) != NO_BUDGET:
        model.linear(
            [states[0] for states in positions], [1] * len(positions), 0, get_budget(layout)
        )


def _get_score_indices(layout: Array, choice: Array) -> Array:
    """One cell a step, so a shared matrix's may repeat. Each position must have one state on."""
    counts = layout[1 : 1 + layout[0]]
    states = np.flatnonzero(choice) - compute_offsets(counts)[:-1]
    return _compute_matrix_offsets(layout) + states[:-1] * counts[1:] + states[1:]


SEQUENCE = Family(
    "sequence",
    _run_viterbi,
    _encode_sequence,
    propagate=_propagate_sequence,
    get_score_indices=_get_score_indices,
    is_one_hot=True,
)
