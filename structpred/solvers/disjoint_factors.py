"""A fast path for factors that share no variable, as in batches of sequences or trees.

Presolve would solve each factor in the same way, but its linked lists and queues would cost more
than the factors' oracles.
"""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from structpred.arrays import Array, compute_offsets
from structpred.factors.base import FREE, OFF
from structpred.factors.linear import LINEAR
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation
from structpred.problem.evaluation import evaluate_assignment, sum_unary_scores
from structpred.problem.flat import (
    CORE_FAMILIES,
    EXACTLY_ONE,
    FactorArrays,
    Problem,
    SubproblemOffsets,
    apply_sign,
    get_edge_slice,
    get_variable,
    maximize_factor,
)
from structpred.problem.limits import TASKS_PER_THREAD, Limits
from structpred.result import SolveResult
from structpred.solvers.exact.knapsack import KnapsackSolver
from structpred.solvers.presolve.rules import remove_implied_factors
from structpred.solvers.presolve.workspace import REMOVED

_MIN_THREAD_EDGES = 1 << 14  # with fewer, starting a thread costs more than it saves
_KNAPSACK_SECONDS, _KNAPSACK_SECONDS_PER_EDGE = 0.1, 3e-6  # of deterministic work


def solve_disjoint_factors(
    problem: Problem, limits: Limits, should_solve_knapsacks: bool = False
) -> SolveResult | None:
    """Solve `problem`, which has no fixed variables, or return None if the fast path fails.

    It fails on a fractional argmax, except that of a linear factor with `should_solve_knapsacks`.
    Knapsacks that are too hard leave their subproblems unconverged.
    """
    if len(problem.families) == len(CORE_FAMILIES):
        return None
    scores, offsets = problem.scores, np.array([0, len(problem.factors.family_index)])
    # Most problems fail this first test within a few factors, before the implied ones are found.
    if not _find_disjoint_ranges(scores, problem.factors, offsets, EXACTLY_ONE)[0]:
        return None
    factors = remove_implied_factors(problem)
    has_exactly_one = (factors.family_index == EXACTLY_ONE).any()
    if has_exactly_one and not _find_disjoint_ranges(scores, factors, offsets, REMOVED)[0]:
        return None
    assignment, factor_scores = scores > 0, np.zeros(len(factors.family_index))
    callbacks, size = problem.get_callback_addresses(), problem.compute_max_scope_size()

    knapsack_index = problem.get_family_index(LINEAR) if should_solve_knapsacks else REMOVED

    def solve_slice(selected: Array) -> bool:
        scratch = np.empty(size, np.int8), np.empty(size), np.empty(size)
        return _solve_factors(
            scores, factors, callbacks, knapsack_index, selected, scratch, assignment, factor_scores
        )

    active_factors = (factors.family_index != REMOVED).nonzero()[0]
    thread_count = min(limits.threads, len(factors.literals) // _MIN_THREAD_EDGES)
    if thread_count > 1:
        sizes = factors.start[active_factors + 1] - factors.start[active_factors]
        thread_limits = replace(limits, threads=thread_count)
        is_integral = all(
            thread_limits.map_slices(solve_slice, active_factors, sizes, TASKS_PER_THREAD)
        )
    else:
        is_integral = solve_slice(active_factors)
    if not is_integral:
        return None
    totals = np.empty(problem.subproblem_count)
    _sum_scores(scores, problem.subproblems, assignment, factor_scores, totals)
    gaps = np.zeros(len(totals))
    if np.isnan(totals).any():
        knapsacks = np.isnan(factor_scores).nonzero()[0]
        gaps = _solve_knapsacks(problem, knapsacks, assignment, limits)
        totals = evaluate_assignment(problem, assignment)
        if totals.min() == -np.inf:
            return None
    zeros = np.zeros(len(totals), int)
    return SolveResult(
        assignment, totals, totals + gaps, converged=gaps == 0, step=zeros, iterations=zeros
    )


def _solve_knapsacks(problem: Problem, selected: Array, assignment: Array, limits: Limits) -> Array:
    """Return each subproblem's gap. At a limit, the remaining knapsacks are filled greedily."""
    solver = KnapsackSolver(problem, selected, assignment)
    budget = _KNAPSACK_SECONDS + _KNAPSACK_SECONDS_PER_EDGE * len(problem.factors.literals)
    for work in accumulate(solver.iterate_slices()):
        if work > budget or limits.get_remaining_seconds() == 0:
            break
    if not solver.is_finished:
        solver.finish_greedily()
    subproblems = problem.subproblems.factors.searchsorted(selected, "right") - 1
    return np.bincount(subproblems, solver.gaps, problem.subproblem_count)


def split_off_knapsacks(problem: Problem) -> list[Array]:
    """Group the subproblems, after the fast path has failed, so that more may pass it.

    Those with disjoint factors and a linear one are separated from the others, or else halved.
    Returns no group if there is none of them, or only one subproblem.
    """
    if problem.subproblem_count == 1 or LINEAR not in problem.families:
        return []
    factors, offsets = remove_implied_factors(problem), problem.subproblems.factors
    linear_counts = compute_offsets(factors.family_index == problem.get_family_index(LINEAR))
    is_knapsack = _find_disjoint_ranges(problem.scores, factors, offsets, REMOVED)
    is_knapsack &= np.diff(linear_counts[offsets]) > 0
    indices = np.flatnonzero(is_knapsack)
    if is_knapsack.all():
        return np.array_split(indices, 2)
    return [indices, np.flatnonzero(~is_knapsack)] if len(indices) else []


def _find_disjoint_ranges(
    scores: Array, factors: FactorArrays, offsets: Array, ignored_index: int
) -> Array:
    """Mask the ranges of factors that repeat no variable, except in family `ignored_index`."""
    is_disjoint, is_seen = np.empty(len(offsets) - 1, bool), np.zeros(len(scores), bool)
    _mark_disjoint_ranges(scores, factors, offsets, ignored_index, is_seen, is_disjoint)
    return is_disjoint


@jit_kernel_without_allocation
def _mark_disjoint_ranges(
    scores: Array,
    factors: FactorArrays,
    offsets: Array,
    ignored_index: int,
    is_seen: Array,
    is_disjoint: Array,
) -> None:
    for i in range(len(is_disjoint)):
        f, has_repeat = offsets[i], False
        while f < offsets[i + 1] and not has_repeat:
            if factors.family_index[f] != ignored_index:
                for literal in factors.literals[get_edge_slice(factors, f)]:
                    v = get_variable(literal)
                    has_repeat |= is_seen[v] and scores[v] > -np.inf
                    is_seen[v] = True
            f += 1
        is_disjoint[i] = not has_repeat


@jit_kernel_without_allocation
def _solve_factors(
    scores: Array,
    factors: FactorArrays,
    callbacks: Array,
    knapsack_index: int,
    selected: Array,
    scratch: tuple[Array, Array, Array],
    assignment: Array,
    factor_scores: Array,
) -> bool:
    """Write the argmax of each selected factor. Return False if one is fractional.

    A factor of the family `knapsack_index` may instead be left unsolved, with the score NaN.
    """
    for f in selected:
        is_knapsack = factors.family_index[f] == knapsack_index
        if is_knapsack and _has_unequal_weights(factors, f):  # its argmax is rarely integral
            factor_scores[f] = np.nan
            continue
        factor_scores[f] = _solve_factor(scores, factors, callbacks, f, scratch, assignment)
        if np.isnan(factor_scores[f]) and not is_knapsack:
            return False
    return True


@jit_inline
def _has_unequal_weights(factors: FactorArrays, f: int) -> bool:
    """Compare the first and the last weight of a linear factor, which follow its two bounds."""
    first, last = factors.spans[f, 1] + 2, factors.spans[f, 2] - 1
    return first < last and abs(factors.values[first]) != abs(factors.values[last])


@jit_kernel_without_allocation
def _sum_scores(
    scores: Array,
    subproblems: SubproblemOffsets,
    assignment: Array,
    factor_scores: Array,
    totals: Array,
) -> None:
    for subproblem in range(len(totals)):
        total, offsets = 0.0, subproblems.factors
        for score in factor_scores[offsets[subproblem] : offsets[subproblem + 1]]:
            total += score
        totals[subproblem] = sum_unary_scores(scores, assignment, subproblems, subproblem) + total


@jit_inline
def _solve_factor(
    scores: Array,
    factors: FactorArrays,
    callbacks: Array,
    f: int,
    scratch: tuple[Array, Array, Array],
    assignment: Array,
) -> float:
    """Write factor `f`'s argmax to `assignment`. Return its factor score, or NaN if fractional."""
    scope = factors.literals[get_edge_slice(factors, f)]
    state, unary_scores, choice = scratch[0][: len(scope)], scratch[1][: len(scope)], scratch[2]
    for i in range(len(scope)):
        score = scores[get_variable(scope[i])]
        state[i] = FREE if score > -np.inf else OFF ^ (scope[i] & 1)
        unary_scores[i] = apply_sign(score, scope[i]) if score > -np.inf else 0.0
    factor_score = maximize_factor(factors, callbacks, f, state, unary_scores, choice[: len(scope)])
    is_fractional = False
    for i in range(len(scope) if factor_score > -np.inf else 0):
        if state[i] == FREE:  # masked variables stay 0, and other threads may read them
            assignment[get_variable(scope[i])] = (choice[i] > 0) ^ (scope[i] & 1)
        is_fractional |= (choice[i] > 0) & (choice[i] < 1)
    return np.nan if is_fractional else factor_score
