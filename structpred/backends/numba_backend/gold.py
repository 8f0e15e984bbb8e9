"""The likelihood of complete, feasible gold, whose score needs no second dynamic program.

Everything here returns None for any other gold, which the caller then treats as evidence.
"""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.backends.base import InferenceResult, Semiring, StructureBatch
from structpred.backends.numba_backend.structures import run_inference
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation

_MAX_GOLD_MAGNITUDE = 1e8  # subtracting a larger score from the log-partition would cancel digits
_NO_HEAD = -1


class _Parts(NamedTuple):
    """What gold selects among the scores or the transitions: rows, and flat indices in them."""

    rows: Array
    indices: Array


def compute_gold_nll(
    batch: StructureBatch, gold: Array, thread_count: int
) -> InferenceResult | None:
    """Each row's loss as its total, and the loss's gradients as its marginals.

    `gold` holds a chain's states as `[row, position]`, and is otherwise shaped like the scores.
    """
    if (selected := _select_parts(batch, gold)) is None:
        return None
    gold_scores = np.zeros(batch.row_count)
    for (rows, indices), array in zip(selected, (batch.scores, batch.transitions), strict=False):
        scores = array.reshape(len(array), -1)[rows if len(array) > 1 else 0, indices]
        gold_scores += np.bincount(rows, scores, batch.row_count)
    if not np.abs(gold_scores).max() <= _MAX_GOLD_MAGNITUDE:
        return None
    result = run_inference(batch, Semiring.LOG, thread_count=thread_count)
    for (rows, indices), marginals in zip(selected, result[1:], strict=False):
        flat_indices = rows * marginals[0].size + indices
        np.subtract.at(marginals.reshape(-1), flat_indices, marginals.dtype.type(1))
    return result._replace(totals=result.totals - gold_scores)


def _select_parts(batch: StructureBatch, gold: Array) -> list[_Parts] | None:
    if batch.recurrence not in ("chain", "segmentation", "span tree", "projective tree", "tree"):
        return None
    is_real = np.ones(batch.scores.shape[:2], bool) if batch.is_real is None else batch.is_real
    if batch.recurrence == "chain":
        return _select_chain(batch, gold, is_real) if gold.dtype.kind in "iu" else None
    entries = np.flatnonzero(gold if gold.dtype == bool else gold != 0)
    if gold.dtype != bool and (gold.take(entries) != 1).any():
        return None
    parts = _Parts(*np.divmod(entries, gold[0].size))
    if batch.recurrence == "segmentation":
        return _select_segments(batch, parts, is_real)
    offsets = parts.rows.searchsorted(np.arange(batch.row_count + 1))
    arguments = parts.indices, offsets, is_real.copy(), np.empty((3, gold.shape[1] + 1), np.int64)
    if batch.recurrence == "span tree":
        return [parts] if _are_bracketings(*arguments) else None
    is_projective = batch.recurrence == "projective tree"
    return [parts] if _are_trees(*arguments, bool(batch.options[0]), is_projective) else None


def _select_chain(batch: StructureBatch, gold: Array, is_real: Array) -> list[_Parts] | None:
    (rows, positions), state_count = is_real.nonzero(), batch.scores.shape[2]
    states = gold[is_real].astype(np.int64, copy=False)
    if states.min(initial=0) < 0 or states.max(initial=0) >= state_count:
        return None
    if batch.options and np.bincount(rows[states == 0], minlength=1).max() > batch.options[0]:
        return None
    steps = positions if batch.transitions.shape[1] > 1 else 0
    transitions = _select_transitions(rows, steps * state_count + states, states, state_count)
    return [_Parts(rows, positions * state_count + states), transitions]


def _select_transitions(rows: Array, sources: Array, targets: Array, state_count: int) -> _Parts:
    """The matrix entries between consecutive parts of each row."""
    is_step = rows[:-1] == rows[1:]
    return _Parts(rows[1:][is_step], (sources[:-1] * state_count + targets[1:])[is_step])


def _select_segments(batch: StructureBatch, parts: _Parts, is_real: Array) -> list[_Parts] | None:
    """Feasible segments tile the real positions of all rows in order, without joining two rows."""
    starts, extents, labels = np.unravel_index(parts.indices, batch.scores.shape[1:])
    counts = is_real.cumsum().reshape(is_real.shape)
    ends = counts[parts.rows, starts] + extents
    is_feasible = (
        is_real[parts.rows, starts].all()
        and (ends <= counts[parts.rows, -1]).all()
        and np.array_equal(np.append(0, ends), np.append(ends - extents - 1, counts[-1, -1]))
    )
    transitions = _select_transitions(parts.rows, labels, labels, batch.scores.shape[3])
    return [parts, transitions] if is_feasible else None


@jit_kernel_without_allocation
def _are_bracketings(indices: Array, offsets: Array, is_real: Array, scratch: Array) -> bool:
    """Spans that do not cross form a binary tree if there are `2 × length − 1` of them."""
    size, min_lows, max_highs = is_real.shape[1], scratch[0], scratch[1]
    for row in range(len(is_real)):
        length = 0
        for is_token in is_real[row]:
            length += is_token
        _clear_intervals(min_lows, max_highs)
        for index in indices[offsets[row] : offsets[row + 1]]:
            start, end = divmod(index, size)
            if start > end or not (is_real[row, start] and is_real[row, end]):
                return False
            _add_interval(min_lows, max_highs, start, end + 1)
        span_count = offsets[row + 1] - offsets[row]
        if span_count != max(2 * length - 1, 0) or _has_crossing(min_lows, max_highs):
            return False
    return True


@jit_kernel_without_allocation
def _are_trees(
    indices: Array,
    offsets: Array,
    is_real: Array,
    scratch: Array,
    is_single_root: bool,
    is_projective: bool,
) -> bool:
    size, min_lows, max_highs, heads = is_real.shape[1], scratch[0], scratch[1], scratch[2]
    for row in range(len(is_real)):
        _clear_intervals(min_lows, max_highs)
        for node in range(size):
            heads[node] = _NO_HEAD
        root_child_count = 0
        for index in indices[offsets[row] : offsets[row + 1]]:
            head, dependent = divmod(index, size)
            if dependent == 0 or heads[dependent] != _NO_HEAD or not is_real[row, dependent]:
                return False
            heads[dependent], root_child_count = head, root_child_count + (head == 0)
            _add_interval(min_lows, max_highs, min(head, dependent), max(head, dependent))
        if (
            (is_single_root and root_child_count > 1)
            or (is_projective and _has_crossing(min_lows, max_highs))
            or not _are_rooted(heads, is_real[row])
        ):
            return False
    return True


@jit_inline
def _are_rooted(heads: Array, is_real: Array) -> bool:
    """Whether every real node has a path to the root. This overwrites `heads`."""
    for node in range(1, len(is_real)):
        ancestor, depth = node, 0
        while ancestor > 0 and depth < len(is_real):
            ancestor, depth = heads[ancestor], depth + 1
        if is_real[node]:
            if ancestor != 0:
                return False
            heads[node] = 0
    return True


@jit_inline
def _clear_intervals(min_lows: Array, max_highs: Array) -> None:
    for position in range(len(min_lows)):
        min_lows[position] = max_highs[position] = position


@jit_inline
def _add_interval(min_lows: Array, max_highs: Array, low: int, high: int) -> None:
    """Keep, for each position, the widest interval that ends there and that starts there."""
    min_lows[high], max_highs[low] = min(min_lows[high], low), max(max_highs[low], high)


@jit_inline
def _has_crossing(min_lows: Array, max_highs: Array) -> bool:
    """Whether there are intervals `(a, b)` and `(c, d)` with `a < c < b < d`."""
    for b in range(len(min_lows)):
        for c in range(min_lows[b] + 1, b):
            if max_highs[c] > b:
                return True
    return False
