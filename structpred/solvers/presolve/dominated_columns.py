"""A streaming presolve pass that removes dominated variables of exactly-one factors.

A variable is dominated if a singleton in the same factor scores at least as much, and its other
factors are all at-most-ones, which stay satisfied when it is 0. The presolve rules would find the
same, but this pass needs no linked lists or queues, and often leaves them a tenth of the graph.
"""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, NO_LAYOUT
from structpred.jit.decorators import cast_unsigned, jit_inline, jit_kernel_without_allocation
from structpred.problem.flat import (
    AT_MOST_ONE,
    EXACTLY_ONE,
    FactorArrays,
    Problem,
    SubproblemOffsets,
    get_edge_slice,
    get_variable,
)
from structpred.result import SolveResult
from structpred.solvers.admm.state import WarmStart

# A variable's bit flags: it is in an at-most-one, in one other factor, in several, or dominated.
_IN_AT_MOST_ONE, _IN_ONE_OTHER, _IN_SEVERAL_OTHERS, _DROPPED = 1, 2, 4, 8
_MIN_DROPPED_FRACTION = 0.2  # of the variables; removing fewer does not amortise the copy


class ColumnReduction(NamedTuple):
    problem: Problem
    original_size: int  # the original number of variables
    variable_origin: Array | None = None  # each variable's original index; None if all were kept
    edge_origin: Array = NO_LAYOUT  # each edge's original index

    def restrict_warm_start(self, warm_start: WarmStart) -> WarmStart:
        if self.variable_origin is None:
            return warm_start
        return WarmStart(
            warm_start.duals[self.edge_origin], warm_start.relaxed[self.variable_origin]
        )

    def postsolve_result(self, result: SolveResult) -> SolveResult:
        """Map `result` to the original problem, in which the removed variables are 0."""
        if self.variable_origin is None:
            return result
        assignment = np.zeros(self.original_size, bool)
        assignment[self.variable_origin] = result.assignment
        return result._replace(
            assignment=assignment,
            relaxed_indices=self.variable_origin[result.relaxed_indices],
            dual_edges=self.edge_origin[result.dual_edges],
        )


def remove_dominated_columns(problem: Problem) -> ColumnReduction:
    """Remove the dominated variables of `problem`, which must have no fixed variables."""
    old, variable_count = problem.factors, len(problem.scores)
    flags = np.zeros(variable_count, np.uint8)
    kept_count = variable_count - _mark_dominated_columns(problem.scores, old, flags)
    if kept_count >= (1 - _MIN_DROPPED_FRACTION) * variable_count:
        return ColumnReduction(problem, variable_count)
    subproblems = SubproblemOffsets(*np.zeros((2, problem.subproblem_count + 1), np.int64))
    variables = np.empty(kept_count + 1, np.int64)
    factors = np.empty(len(old.family_index), np.int64)
    start = np.zeros(len(old.family_index) + 1, np.int64)
    edges, literals = np.empty((2, len(old.literals) + 1), np.int32)
    new_index = np.empty(variable_count, np.int32)
    _renumber_variables(
        flags, problem.subproblems.variables, new_index, variables, subproblems.variables
    )
    outputs = factors, start, edges, literals
    _copy_factors(old, problem.subproblems.factors, new_index, outputs, subproblems.factors)
    variables, factors = variables[:kept_count], factors[: subproblems.factors[-1]]
    start = start[: len(factors) + 1]
    spans = old.spans.take(factors, axis=0)
    new_factors = FactorArrays(
        old.family_index[factors], start, literals[: start[-1]], spans, old.layout, old.values
    )
    fixed = np.full(kept_count, FREE, np.int8)
    reduced = problem._replace(
        scores=problem.scores[variables], fixed=fixed, factors=new_factors, subproblems=subproblems
    )
    return ColumnReduction(reduced, variable_count, variables, edges[: start[-1]])


@jit_kernel_without_allocation
def _mark_dominated_columns(scores: Array, factors: FactorArrays, flags: Array) -> int:
    """Flag the dominated variables as `_DROPPED`, and return their count."""
    for f, family_index in enumerate(factors.family_index):
        scope = factors.literals[get_edge_slice(factors, f)]
        _record_occurrences(scope, family_index == AT_MOST_ONE, flags)
    dropped_count = 0
    for f, family_index in enumerate(factors.family_index):
        if family_index == EXACTLY_ONE:
            scope = factors.literals[get_edge_slice(factors, f)]
            dropped_count += _mark_dominated_in_scope(scores, scope, flags)
    return dropped_count


@jit_inline
def _record_occurrences(scope: Array, is_at_most_one: bool, flags: Array) -> None:
    for literal in scope:
        v = get_variable(literal)
        if literal & 1 or (not is_at_most_one and flags[v] & _IN_ONE_OTHER):
            flags[v] = _IN_SEVERAL_OTHERS
        else:
            flags[v] |= _IN_AT_MOST_ONE if is_at_most_one else _IN_ONE_OTHER


@jit_inline
def _mark_dominated_in_scope(scores: Array, scope: Array, flags: Array) -> int:
    dominating_variable, best_score, dropped_count = -1, -np.inf, 0
    for literal in scope:
        v = get_variable(literal)
        if flags[v] == _IN_ONE_OTHER and scores[v] > best_score:
            dominating_variable, best_score = v, scores[v]
    if dominating_variable >= 0:
        flags[dominating_variable] = _IN_SEVERAL_OTHERS  # so that it is not dropped
    for literal in scope:
        v = get_variable(literal)
        if scores[v] <= best_score and flags[v] < _IN_SEVERAL_OTHERS:
            flags[v] = _DROPPED
            dropped_count += 1
    return dropped_count


@jit_kernel_without_allocation
def _renumber_variables(
    flags: Array, offsets: Array, new_index: Array, origin: Array, new_offsets: Array
) -> None:
    """Set `new_index` to each variable's index (-1 if dropped), and `origin` to its inverse."""
    count = 0
    for subproblem in range(len(offsets) - 1):
        for v in range(cast_unsigned(offsets[subproblem]), cast_unsigned(offsets[subproblem + 1])):
            is_kept = flags[v] < _DROPPED
            new_index[v], origin[cast_unsigned(count)] = count if is_kept else -1, v
            count += is_kept
        new_offsets[subproblem + 1] = count


@jit_kernel_without_allocation
def _copy_factors(
    old: FactorArrays,
    offsets: Array,
    new_index: Array,
    outputs: tuple[Array, ...],
    new_offsets: Array,
) -> None:
    """Copy the remaining edges, and omit at-most-one factors with fewer than two of them."""
    factors, start, edges, literals = outputs
    factor_count = edge_count = 0
    for subproblem in range(len(offsets) - 1):
        for f in range(offsets[subproblem], offsets[subproblem + 1]):
            for edge in range(cast_unsigned(old.start[f]), cast_unsigned(old.start[f + 1])):
                v = new_index[get_variable(old.literals[edge])]
                if v >= 0:
                    edges[edge_count], literals[edge_count] = edge, 2 * v + (old.literals[edge] & 1)
                    edge_count += 1
            if old.family_index[f] == AT_MOST_ONE and edge_count - start[factor_count] < 2:
                edge_count = start[factor_count]
            else:
                factors[factor_count], start[factor_count + 1] = f, edge_count
                factor_count += 1
        new_offsets[subproblem + 1] = factor_count
