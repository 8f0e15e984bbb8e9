"""The constraints of a problem that are linear, as the rows of a sparse matrix."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array, compute_offsets, concatenate_ranges
from structpred.factors.base import Family
from structpred.factors.counting import AT_MOST_ONE, EXACTLY_ONE
from structpred.factors.linear import LINEAR
from structpred.factors.logic import AT_LEAST_ONE, OR_OUT
from structpred.factors.matching import MATCHING
from structpred.jit.timer import import_untimed
from structpred.problem.flat import Problem

#: The families that rows express in full
ROW_FAMILIES = EXACTLY_ONE, AT_MOST_ONE, AT_LEAST_ONE, OR_OUT, LINEAR, MATCHING
_COUNT_BOUNDS = {EXACTLY_ONE: (1, 1), AT_MOST_ONE: (-np.inf, 1), AT_LEAST_ONE: (1, np.inf)}


class _RowBatch(NamedTuple):
    """Bounds on weighted sums of literals. A number stands for an array of equal entries."""

    sizes: Array
    literals: Array
    lower: Any
    upper: Any
    weights: Any = 1.0


def find_factors(problem: Problem, family: Family) -> Array:
    is_family = np.array([other is family for other in problem.families])
    return np.flatnonzero(is_family[problem.factors.family_index])


def build_rows(problem: Problem, forbidden_pairs: Array) -> tuple[Any, Array, Array]:
    """Return a CSR matrix over the variables, and the lower and upper bounds of its distinct rows.

    They hold the factors of `ROW_FAMILIES`, the one-hot constraints of other factors, and that the
    two literals in a row of `forbidden_pairs` are not both on.
    """
    sparse, variable_count = import_untimed("scipy.sparse"), len(problem.scores)
    batches = [*_iter_logic_rows(problem), *_iter_matching_rows(problem)]
    batches.append(_build_one_hot_rows(problem))
    pairs = forbidden_pairs[~_is_pair_excluded(batches, forbidden_pairs, variable_count)]
    batches.append(_RowBatch(np.full(len(pairs), 2), pairs.ravel(), -np.inf, 1))
    sizes, literals, lower, upper, weights = _concatenate_batches(
        [*batches, *_iter_weighted_rows(problem)]
    )
    rows, is_negated = np.arange(len(sizes)).repeat(sizes), literals & 1
    constants = np.bincount(rows, weights * is_negated, len(sizes))
    entries = weights * (1 - 2 * is_negated), (rows, literals >> 1)
    matrix = sparse.csr_array(entries, (len(sizes), variable_count))
    matrix.eliminate_zeros()
    return _merge_equal_rows(matrix, lower - constants, upper - constants)


def _concatenate_batches(batches: list[_RowBatch]) -> _RowBatch:
    def concatenate_field(name: str, like: str) -> Array:
        return np.concatenate(
            [np.broadcast_to(getattr(batch, name), len(getattr(batch, like))) for batch in batches]
        )

    fields = zip(
        _RowBatch._fields, ["sizes", "literals", "sizes", "sizes", "literals"], strict=True
    )
    return _RowBatch(*(concatenate_field(name, like) for name, like in fields))


def _gather_scopes(problem: Problem, factors: Array) -> tuple[Array, Array]:
    start = problem.factors.start
    sizes = start[factors + 1] - start[factors]
    return sizes, problem.factors.literals[concatenate_ranges(start[factors], sizes)]


def _iter_logic_rows(problem: Problem) -> Iterator[_RowBatch]:
    for family, bounds in _COUNT_BOUNDS.items():
        yield _RowBatch(*_gather_scopes(problem, find_factors(problem, family)), *bounds)


def _iter_weighted_rows(problem: Problem) -> Iterator[_RowBatch]:
    factors, values = find_factors(problem, LINEAR), problem.factors.values
    (sizes, literals), low = _gather_scopes(problem, factors), problem.factors.spans[factors, 1]
    weights = values[concatenate_ranges(low + 2, sizes)]
    yield _RowBatch(sizes, literals, values[low], values[low + 1], weights)
    # A disjunction's output is at most the sum of its inputs, and at least their mean.
    sizes, literals = _gather_scopes(problem, find_factors(problem, OR_OUT))
    for output_weight, lower, upper in (-1, 0, np.inf), (1 - sizes, -np.inf, 0):
        weights = np.ones(len(literals))
        weights[sizes.cumsum() - 1] = output_weight
        yield _RowBatch(sizes, literals, lower, upper, weights)


def _iter_matching_rows(problem: Problem) -> Iterator[_RowBatch]:
    factors = find_factors(problem, MATCHING)
    layout_starts = problem.factors.spans[factors, 0]
    heights, widths, is_partial = problem.factors.layout[layout_starts + np.arange(3)[:, None]]
    _, literals = _gather_scopes(problem, factors)
    lower = np.where(is_partial, -np.inf, 1).repeat(heights)
    yield _RowBatch(widths.repeat(heights), literals, lower, 1)
    sizes, strides = heights.repeat(widths), widths.repeat(widths)
    column_starts = concatenate_ranges(problem.factors.start[factors], widths)
    row_indices = concatenate_ranges(np.zeros_like(sizes), sizes)
    edges = column_starts.repeat(sizes) + row_indices * strides.repeat(sizes)
    yield _RowBatch(sizes, problem.factors.literals[edges], -np.inf, 1)


def _build_one_hot_rows(problem: Problem) -> _RowBatch:
    is_one_hot = problem.get_family_mask("is_one_hot")[problem.factors.family_index]
    factors, layout = np.flatnonzero(is_one_hot), problem.factors.layout
    layout_starts = problem.factors.spans[factors, 0]
    sizes = layout[concatenate_ranges(layout_starts + 1, layout[layout_starts])]
    return _RowBatch(sizes, _gather_scopes(problem, factors)[1], 1, 1)


def _is_pair_excluded(batches: list[_RowBatch], pairs: Array, variable_count: int) -> Array:
    """For each pair of literals, whether they differ and are in one at-most-one row."""
    sparse = import_untimed("scipy.sparse")
    sizes, literals, _, upper, weights = _concatenate_batches(batches)
    rows = sparse.csr_array(
        (weights, literals, compute_offsets(sizes)), (len(sizes), 2 * variable_count)
    )
    incidence = rows[upper == 1].T.tocsr()
    shared_counts = incidence[pairs[:, 0]].multiply(incidence[pairs[:, 1]]).sum(1)
    return (shared_counts > 0) & (pairs[:, 0] != pairs[:, 1])


def _merge_equal_rows(matrix: Any, lower: Array, upper: Array) -> tuple[Any, Array, Array]:
    """Intersect the bounds of the rows that have the same product with a random vector."""
    keys = matrix @ np.random.default_rng(0).random(matrix.shape[1])
    _, first_rows, groups = np.unique(keys, return_index=True, return_inverse=True)
    merged_lower, merged_upper = lower[first_rows], upper[first_rows]
    np.maximum.at(merged_lower, groups, lower)
    np.minimum.at(merged_upper, groups, upper)
    return matrix[first_rows], merged_lower, merged_upper
