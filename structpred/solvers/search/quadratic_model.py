"""A problem as a quadratic objective over binary variables, linear rows and opaque factors.

Local search can update the first two incrementally. It reaches an opaque factor, such as a tree,
only through its MAP oracle. Conversion is a constant number of array operations.
"""

from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array, compute_offsets, concatenate_ranges
from structpred.factors.base import FREE
from structpred.factors.pair import BINARY_TABLE, PAIR
from structpred.factors.table import TABLE
from structpred.jit.timer import import_untimed
from structpred.problem.domains import fix_forbidden_variables
from structpred.problem.flat import FactorArrays, Problem
from structpred.solvers.search.linear_rows import ROW_FAMILIES, build_rows, find_factors

_MAX_EXPANDED_CELLS = 1 << 22  # of all tables, besides those that the problem stores
_MAX_DENSE_RATIO = 16  # of the cells of a dense coupling matrix to its non-zero entries
_ROW_TOLERANCE = 1e-11  # of a row's total weight, for the rounding errors of its activity
# The work of one call to an oracle, in nanoseconds
_CALL_WORK, _PYTHON_CALL_WORK, _EDGE_WORK = 60, 40_000, 12


class SparseRows(NamedTuple):
    """A matrix in compressed sparse row format."""

    offsets: Array
    indices: Array
    values: Array


class QuadraticModel(NamedTuple):
    """Maximise `unary_scores @ x + x @ couplings @ x / 2` plus the opaque factors' scores.

    The constraints are numbered: first the rows, and then the opaque factors.
    """

    fixed: Array
    free_variables: Array
    unary_scores: Array
    couplings: SparseRows  # symmetric, with a zero diagonal
    dense_couplings: Array  # the same, or empty if they are sparse
    columns: SparseRows  # for each variable: its rows and its weights in them
    # For each row
    lower: Array
    upper: Array
    row_offsets: Array  # of its entries, were the matrix stored by rows
    inverse_weights: Array  # of its mean absolute weight
    # The opaque factors
    factors: FactorArrays
    callbacks: Array
    opaque_factors: Array  # indices into `factors`
    oracle_works: Array
    opaque_incidences: SparseRows  # for each variable: indices into `opaque_factors`


class _Terms(NamedTuple):
    """Scores for pairs of literals that are both on."""

    first: Array
    second: Array
    scores: Array


def build_quadratic_model(problem: Problem) -> QuadraticModel:
    """Convert `problem`. An assignment keeps its feasibility and, up to a constant, its score."""
    sparse, fixed = import_untimed("scipy.sparse"), fix_forbidden_variables(problem)
    tables = _select_pairwise_tables(problem)
    batches = *_list_binary_terms(problem), _build_table_terms(problem, tables)
    terms = _Terms(*map(np.concatenate, zip(*batches, strict=True)))
    is_forbidden = terms.scores == -np.inf
    forbidden_pairs = np.stack([terms.first[is_forbidden], terms.second[is_forbidden]], 1)
    terms.scores[is_forbidden] = 0.0
    unary_scores, couplings = _build_objective(problem, terms)
    matrix, lower, upper = build_rows(problem, forbidden_pairs)
    sizes, total_weights = np.diff(matrix.indptr), abs(matrix).sum(1)

    is_expanded = [family in (*ROW_FAMILIES, PAIR, BINARY_TABLE) for family in problem.families]
    is_opaque = ~np.array(is_expanded)[problem.factors.family_index]
    is_opaque[tables] = False
    opaque_factors = np.flatnonzero(is_opaque)
    starts = problem.factors.start[opaque_factors]
    scope_sizes = problem.factors.start[opaque_factors + 1] - starts
    variables = problem.factors.literals[concatenate_ranges(starts, scope_sizes)] >> 1
    scopes = sparse.csr_array(
        (np.ones(len(variables)), variables, compute_offsets(scope_sizes)),
        (len(opaque_factors), len(fixed)),
    )
    is_dense = len(fixed) ** 2 <= _MAX_DENSE_RATIO * couplings.nnz
    return QuadraticModel(
        fixed,
        np.flatnonzero(fixed == FREE),
        unary_scores,
        _convert_matrix(couplings),
        couplings.toarray() if is_dense else np.empty((0, 0)),
        _convert_matrix(matrix.tocsc()),
        lower - _ROW_TOLERANCE * total_weights,
        upper + _ROW_TOLERANCE * total_weights,
        matrix.indptr.astype(np.int64),
        sizes / np.where(sizes > 0, total_weights, 1.0),
        problem.factors,
        problem.get_callback_addresses(),
        opaque_factors,
        _estimate_oracle_works(problem, opaque_factors, scope_sizes),
        _convert_matrix(scopes.tocsc()),
    )


def _convert_matrix(matrix: Any) -> SparseRows:
    indices = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return SparseRows(
        matrix.indptr.astype(np.int64), indices, matrix.data.astype(float, copy=False)
    )


def _list_binary_terms(problem: Problem) -> list[_Terms]:
    _, start, literals, spans, _, values = problem.factors
    pairs, tables = find_factors(problem, PAIR), find_factors(problem, BINARY_TABLE)
    edges = start[pairs]
    terms = [_Terms(literals[edges], literals[edges + 1], values[spans[pairs, 1]])]
    first, second, cells = literals[start[tables]], literals[start[tables] + 1], spans[tables, 1]
    for cell, (is_first_off, is_second_off) in enumerate([(1, 1), (1, 0), (0, 1), (0, 0)]):
        terms.append(_Terms(first ^ is_first_off, second ^ is_second_off, values[cells + cell]))
    return terms


def _select_pairwise_tables(problem: Problem) -> Array:
    """Return the dense tables of two variables, or none if they share too many of their cells."""
    tables, layout = find_factors(problem, TABLE), problem.factors.layout
    tables = tables[layout[problem.factors.spans[tables, 0]] == 2]
    layout_starts, low, high, _ = problem.factors.spans[tables].T
    is_dense = high - low == layout[layout_starts + 1] * layout[layout_starts + 2]
    cell_limit = _MAX_EXPANDED_CELLS + len(problem.factors.values)
    return tables[is_dense & ((high - low)[is_dense].sum() <= cell_limit)]


def _build_table_terms(problem: Problem, tables: Array) -> _Terms:
    _, start, literals, spans, layout, values = problem.factors
    layout_starts, low, high, _ = spans[tables].T
    heights, widths = layout[layout_starts + 1], layout[layout_starts + 2]
    row_widths = widths.repeat(heights)
    first = literals[concatenate_ranges(start[tables], heights)].repeat(row_widths)
    second = literals[concatenate_ranges((start[tables] + heights).repeat(heights), row_widths)]
    return _Terms(first, second, values[concatenate_ranges(low, high - low)])


def _build_objective(problem: Problem, terms: _Terms) -> tuple[Array, Any]:
    """Expand each negated literal as `1 - x`. Return the unary scores and the couplings."""
    sparse, size = import_untimed("scipy.sparse"), len(problem.scores)
    unary_scores = np.where(problem.scores > -np.inf, problem.scores, 0.0)
    first, second, scores = terms
    negated = np.flatnonzero((first | second) & 1)
    for literal, other in (first[negated], second[negated]), (second[negated], first[negated]):
        weights = scores[negated] * (other & 1) * (1 - 2 * (literal & 1))
        unary_scores += np.bincount(literal >> 1, weights, size)
    scores[negated] *= 1 - 2 * ((first[negated] ^ second[negated]) & 1)
    first, second = first >> 1, second >> 1
    diagonal = np.flatnonzero(first == second)
    unary_scores += np.bincount(first[diagonal], scores[diagonal], size)
    scores[diagonal] = 0.0
    half = sparse.csr_array((scores, (first, second)), (size, size))
    return unary_scores, half + half.T  # which also drops the zeros


def _estimate_oracle_works(problem: Problem, factors: Array, scope_sizes: Array) -> Array:
    family_indices = problem.factors.family_index[factors]
    _, low, high, repeats = problem.factors.spans[factors].T
    is_cubic = problem.get_family_mask("is_cubic")
    is_python = problem.get_family_mask("is_python_callback")
    works = _CALL_WORK + _EDGE_WORK * scope_sizes + (high - low) * repeats
    works += _PYTHON_CALL_WORK * is_python[family_indices]
    return works + (is_cubic[family_indices] * scope_sizes**1.5).astype(np.int64)
