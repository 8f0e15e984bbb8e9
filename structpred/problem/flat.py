"""One or more graphs as flat arrays: the input of every solver."""

import itertools
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array, compute_offsets, concatenate_ranges
from structpred.factors import counting, logic, pair
from structpred.factors.base import BEST, FREE, FactorView, Family, call_best
from structpred.jit.decorators import (
    cast_unsigned,
    jit_inline,
    jit_kernel_without_allocation,
    make_slice,
)

# Presolve and the kernels have special cases for these families, so their indices are constants.
CORE_FAMILIES = (
    counting.EXACTLY_ONE,
    counting.AT_MOST_ONE,
    logic.AT_LEAST_ONE,
    logic.OR_OUT,
    pair.PAIR,
    pair.BINARY_TABLE,
)
EXACTLY_ONE, AT_MOST_ONE, AT_LEAST_ONE, OR_OUT, PAIR, BINARY_TABLE = range(len(CORE_FAMILIES))


class FactorArrays(NamedTuple):
    """Factor `f` has the edges `start[f]:start[f + 1]`, each of which joins it to one literal."""

    family_index: Array  # for each factor: an index into `Problem.families`
    start: Array
    literals: Array
    # For each factor: its layout offset, the start and end of its values, and the maximum number
    # of times that a configuration selects one value
    spans: Array
    layout: Array
    values: Array


class SubproblemOffsets(NamedTuple):
    """The start offsets of the variables and of the factors of each independent subproblem."""

    variables: Array
    factors: Array


class Problem(NamedTuple):
    """A batch of independent MAP problems over binary variables."""

    scores: Array
    fixed: Array  # for each variable: OFF, ON or FREE
    factors: FactorArrays
    subproblems: SubproblemOffsets  # the graphs or, after presolve, the connected components
    families: tuple[Family, ...]
    magnitude_limit: float = np.inf  # the highest mean magnitude that counts towards the tolerance

    @property
    def subproblem_count(self) -> int:
        return len(self.subproblems.variables) - 1

    def compute_max_scope_size(self) -> int:
        """Return the largest edge count of a factor."""
        return _compute_max_scope_size(self.factors.start)

    def get_callback_addresses(self) -> Array:
        """Return the addresses of the compiled callbacks, one row for each family."""
        return _get_callback_addresses(self.families).copy()

    def get_family_index(self, family: Family) -> int:
        """Return the index of `family` in `families`, or `len(families)` if it is not there."""
        return (*self.families, family).index(family)

    def get_family_mask(self, attribute: str) -> Array:
        """Return, for each family, whether its `attribute` (a flag or a callback) is set."""
        return _get_family_mask(self.families, attribute)

    def iter_factors(self) -> Iterator[tuple[Family, slice, Array, Array]]:
        """Yield each factor's family, edge slice, layout and values."""
        family_indices, start, _, spans, layout, values = self.factors
        edges = itertools.starmap(slice, itertools.pairwise(start.tolist()))
        rows = zip(family_indices.tolist(), edges, spans.tolist(), strict=True)
        for k, edge_slice, (layout_start, low, high, _) in rows:
            yield self.families[k], edge_slice, layout[layout_start:], values[low:high]

    def count_value_references(self, attribute: str) -> Array:
        """Count each value's references from factors whose family has `attribute` set."""
        is_selected = self.get_family_mask(attribute)[self.factors.family_index]
        _, low, high, repeats = self.factors.spans[is_selected].T
        size = len(self.factors.values) + 1
        deltas = np.bincount(low, repeats, size) - np.bincount(high, repeats, size)
        return deltas.cumsum()[:-1]

    def map_scores(self, transform: Callable[[Array], Array]) -> "Problem":
        """Return a copy with `transform` applied to all scores except those of custom factors."""
        values = self.factors.values.copy()
        score_counts = self.count_value_references("get_score_indices")
        is_score = score_counts > self.count_value_references("is_python_callback")
        values[is_score] = transform(values[is_score])
        factors = self.factors._replace(values=values)
        return self._replace(scores=transform(self.scores), factors=factors)

    def extract_subproblem(self, index: int, factor_indices: Array | None = None) -> "Problem":
        """Return subproblem `index` as a problem, with all its factors or only `factor_indices`."""
        low, high = self.subproblems.variables[index : index + 2].tolist()
        first, last = self.subproblems.factors[index : index + 2]
        kept = np.arange(first, last) if factor_indices is None else factor_indices
        old = self.factors
        sizes = old.start[kept + 1] - old.start[kept]
        start = compute_offsets(sizes)
        literals = old.literals[concatenate_ranges(old.start[kept], sizes)] - 2 * low
        factors = FactorArrays(
            old.family_index[kept], start, literals, old.spans[kept], old.layout, old.values
        )
        subproblems = SubproblemOffsets(np.array([0, high - low]), np.array([0, len(kept)]))
        scores, fixed = self.scores[low:high], self.fixed[low:high]
        return self._replace(scores=scores, fixed=fixed, factors=factors, subproblems=subproblems)


@jit_kernel_without_allocation
def _compute_max_scope_size(start: Array) -> int:
    max_scope_size = 0
    for f in range(len(start) - 1):
        max_scope_size = max(max_scope_size, start[f + 1] - start[f])
    return max_scope_size


@lru_cache
def _get_callback_addresses(families: tuple[Family, ...]) -> Array:
    return np.array([family.addresses for family in families], np.int64)


@lru_cache
def _get_family_mask(families: tuple[Family, ...], attribute: str) -> Array:
    return np.array([bool(getattr(family, attribute)) for family in families])


@jit_inline
def make_factor_view(factors: FactorArrays, f: int, state: Array) -> FactorView:
    """Return the callbacks' view of factor `f`, whose literals have the states `state`."""
    values = factors.values[make_slice(factors.spans[f, 1], factors.spans[f, 2])]
    return FactorView(factors.layout[cast_unsigned(factors.spans[f, 0]) :], values, state)


@jit_inline
def get_edge_slice(factors: FactorArrays, f: int) -> slice:
    """Return the slice of `factors.literals` that holds the edges of factor `f`."""
    return make_slice(factors.start[f], factors.start[f + 1])


@jit_inline
def get_variable(literal: int) -> int:
    return cast_unsigned(literal >> 1)


@jit_inline
def is_pairwise(factors: FactorArrays, f: int) -> bool:
    """Whether `f` is a pair or a 2 × 2 table, for which a callback costs more than the work."""
    return (factors.family_index[f] == PAIR) | (factors.family_index[f] == BINARY_TABLE)


@jit_inline
def get_factor_cells(factors: FactorArrays, f: int) -> pair.CellScores:
    """Return the scores of a pairwise factor for off-off, off-on, on-off and on-on."""
    is_pair = factors.family_index[f] == PAIR
    return pair.get_cell_scores(factors.values, factors.spans[f, 1], is_pair)


@jit_inline
def evaluate_pairwise_factor(factors: FactorArrays, f: int, values: Array) -> float:
    """Return the score of a pairwise factor at the variables' `values`, rounded to 0 or 1."""
    edge, is_pair = factors.start[f], factors.family_index[f] == PAIR
    a, b = factors.literals[cast_unsigned(edge)], factors.literals[cast_unsigned(edge + 1)]
    row, column = (
        (values[get_variable(a)] > 0.5) ^ (a & 1),
        (values[get_variable(b)] > 0.5) ^ (b & 1),
    )
    score = factors.values[np.uint64(factors.spans[f, 1] + (0 if is_pair else 2 * row + column))]
    return 0.0 if is_pair & (row + column < 2) else score


@jit_inline
def maximize_factor(
    factors: FactorArrays,
    callbacks: Array,
    f: int,
    state: Array,
    unary_scores: Array,
    choice: Array,
) -> float:
    """Write factor `f`'s argmax to `choice`, and return its factor score there.

    `state`, `unary_scores` and `choice` have one entry for each edge of the factor.
    """
    if is_pairwise(factors, f):
        return pair.find_best_cell(state, unary_scores, get_factor_cells(factors, f), choice)
    return call_best(
        callbacks[factors.family_index[f], BEST],
        (make_factor_view(factors, f, state), unary_scores, choice),
    )


@jit_inline
def apply_polarity(value: float, literal: int) -> float:
    """Convert a variable's value to that of `literal`, or the reverse."""
    return 1.0 - value if literal & 1 else value


@jit_inline
def apply_sign(score: float, literal: int) -> float:
    """Convert a variable's score to that of `literal`, or the reverse."""
    return -score if literal & 1 else score


@jit_inline
def get_literal_state(fixed: Array, literal: int) -> int:
    value = fixed[get_variable(literal)]
    return FREE if value == FREE else value ^ (literal & 1)
