"""The objective value of an assignment, computed with the factors' callbacks."""

import math
from fractions import Fraction

import numpy as np

from structpred.arrays import Array
from structpred.factors.table import TABLE
from structpred.jit.decorators import cast_unsigned, jit_inline, jit_kernel_without_allocation
from structpred.problem.flat import (
    FactorArrays,
    Problem,
    SubproblemOffsets,
    evaluate_pairwise_factor,
    get_edge_slice,
    get_variable,
    is_pairwise,
    maximize_factor,
)


def evaluate_assignment(problem: Problem, assignment: Array) -> Array:
    """Return each subproblem's score under the Boolean `assignment`, or `-inf` if infeasible."""
    max_scope_size = problem.compute_max_scope_size()
    scratch = np.empty(max_scope_size, np.int8), np.zeros(max_scope_size), np.empty(max_scope_size)
    totals = np.empty(problem.subproblem_count)
    callbacks = problem.get_callback_addresses()
    arrays = problem.scores, problem.factors, problem.subproblems, callbacks
    _evaluate_subproblems(*arrays, problem.get_family_index(TABLE), assignment, scratch, totals)
    return totals


def compute_exact_score(problem: Problem, assignment: Array) -> Fraction:
    """Return the exact score of a feasible `assignment`, without the scores of custom factors."""
    literals, terms = problem.factors.literals, [problem.scores[assignment]]
    bits = assignment[literals >> 1] ^ (literals & 1)
    for family, edges, layout, values in problem.iter_factors():
        if family.get_score_indices:
            terms.append(values[family.get_score_indices(layout, bits[edges])])
    summands, total = np.concatenate(terms).tolist(), Fraction(0)
    while rounded := math.fsum(summands):
        total += Fraction(rounded)
        summands.append(-rounded)
    return total


@jit_kernel_without_allocation
def _evaluate_subproblems(
    scores: Array,
    factors: FactorArrays,
    subproblems: SubproblemOffsets,
    callbacks: Array,
    table_index: int,
    assignment: Array,
    scratch: tuple[Array, Array, Array],
    totals: Array,
) -> None:
    state, unary_scores, choice = scratch
    for subproblem in range(len(totals)):
        factor_total = 0.0
        first, end = subproblems.factors[subproblem], subproblems.factors[subproblem + 1]
        for f in range(cast_unsigned(first), cast_unsigned(end)):
            if is_pairwise(factors, f):
                factor_total += evaluate_pairwise_factor(factors, f, assignment)
                continue
            scope = factors.literals[get_edge_slice(factors, f)]
            if factors.family_index[f] == table_index and _is_dense_table(factors, f):
                factor_total += _evaluate_dense_table(factors, f, scope, assignment)
                continue
            for i, literal in enumerate(scope):
                state[i] = assignment[get_variable(literal)] ^ (literal & 1)
            size = len(scope)
            factor_total += maximize_factor(
                factors, callbacks, f, state[:size], unary_scores[:size], choice[:size]
            )
        unary_total = sum_unary_scores(scores, assignment, subproblems, subproblem)
        totals[subproblem] = unary_total + factor_total


@jit_inline
def _is_dense_table(factors: FactorArrays, f: int) -> bool:
    layout, cell_count = factors.layout[cast_unsigned(factors.spans[f, 0]) :], 1.0
    for state_count in layout[1 : 1 + layout[0]]:
        cell_count *= state_count
    return cell_count == factors.spans[f, 2] - factors.spans[f, 1]


@jit_inline
def _evaluate_dense_table(factors: FactorArrays, f: int, scope: Array, assignment: Array) -> float:
    """Index the table by its variables' states, each of which must be the only one that is on."""
    layout, cell, edge = factors.layout[cast_unsigned(factors.spans[f, 0]) :], 0, 0
    for state_count in layout[1 : 1 + layout[0]]:
        cell, on_count = cell * state_count, 0
        for state in range(state_count):
            literal = scope[cast_unsigned(edge + state)]
            is_on = assignment[get_variable(literal)] ^ (literal & 1)
            cell, on_count = cell + state * is_on, on_count + is_on
        if on_count != 1:
            return -np.inf
        edge += state_count
    return factors.values[factors.spans[f, 1] + cell]


@jit_inline
def sum_unary_scores(
    scores: Array, assignment: Array, subproblems: SubproblemOffsets, subproblem: int
) -> float:
    """Sum the scores of the variables of `subproblem` that are 1 in `assignment`."""
    total, offsets = 0.0, subproblems.variables
    for v in range(cast_unsigned(offsets[subproblem]), cast_unsigned(offsets[subproblem + 1])):
        total += scores[v] if assignment[v] else 0.0
    return total
