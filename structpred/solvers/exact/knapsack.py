"""Exact solution of linear factors that share no variable, as knapsack problems.

Starting from the unconstrained optimum, an item is a literal whose flip reduces the excess over the
violated bound. The other bound is ignored and rounding errors are allowed for, so the result is the
optimum of a relaxation: it is optimal if evaluation finds it feasible.
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, ON
from structpred.factors.exact_sums import EPSILON, INPUT_ERROR, MAX_EXACT_INTEGER
from structpred.factors.linear import LINEAR
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation
from structpred.problem.flat import FactorArrays, Problem, get_edge_slice, get_variable
from structpred.solvers.exact import expanding_core
from structpred.solvers.exact.expanding_core import CoreSearch
from structpred.solvers.portfolio.incumbent import Incumbent

_SECONDS_PER_STATE = 1e-8
_STATES_PER_ITEM = 10  # the work of reading and sorting an item
_MIN_SLICE, _MAX_SLICE = 1 << 15, 1 << 21  # in states
_INITIAL_CAPACITY = 1 << 9
_MAX_STORAGE_BYTES = 1 << 25  # storage is not grown beyond this size
_MIN_RELATIVE_IMPROVEMENT = 1e-14  # of the items' total cost; less may be a rounding error


class _KnapsackBatch(NamedTuple):
    factors: FactorArrays
    scores: Array
    fixed: Array
    selected: Array  # the indices of the factors to solve
    assignment: Array
    gaps: Array  # for each selected factor: a bound on what a stopped search could still gain
    is_flipped: Array  # scratch, for each item


class KnapsackSolver:
    """Writes the optima of the linear factors `selected` to `assignment`.

    Each free variable whose score is finite must occur in them at most once.
    """

    def __init__(self, problem: Problem, selected: Array, assignment: Array) -> None:
        size = problem.compute_max_scope_size()
        arrays = problem.factors, problem.scores, problem.fixed, selected, assignment
        self.gaps = np.zeros(len(selected))
        self._batch = _KnapsackBatch(*arrays, self.gaps, np.empty(size, np.int8))
        self._search = expanding_core.allocate_search(size, _INITIAL_CAPACITY)
        self._position = 0

    @property
    def is_finished(self) -> bool:
        return self._position == len(self._batch.selected)

    def iterate_slices(self) -> Iterator[float]:
        """Yield each slice's work, until finished or out of storage."""
        work_limit = _MIN_SLICE
        while not self.is_finished:
            self._position, work, is_full = _solve_knapsacks(
                self._batch, self._search, self._position, work_limit, False
            )
            yield _SECONDS_PER_STATE * work
            work_limit = min(2 * work_limit, _MAX_SLICE)
            if is_full:
                if self._search.states.nbytes + self._search.blocks.nbytes > _MAX_STORAGE_BYTES:
                    return
                self._search = self._search.grow_storage()

    def finish_greedily(self) -> None:
        """Keep the best solution of the current search, and round the knapsacks after it."""
        self._position, _, _ = _solve_knapsacks(
            self._batch, self._search, self._position, sys.maxsize, True
        )


def run_knapsack(incumbent: Incumbent) -> Iterator[float]:
    """An anytime method for a problem that is one linear factor over all its variables."""
    problem = incumbent.problem
    families, variables = problem.factors.family_index, problem.factors.literals >> 1
    if len(families) != 1 or problem.families[families[0]] is not LINEAR:
        return
    if (np.bincount(variables, minlength=len(problem.scores)) != 1).any():
        return
    assignment = problem.fixed == ON
    solver = KnapsackSolver(problem, np.arange(1), assignment)
    for work in solver.iterate_slices():
        incumbent.offer_assignment(assignment)
        if solver.is_finished:
            incumbent.tighten_bound(problem.scores[assignment].sum())
        yield work + _SECONDS_PER_STATE * len(assignment)


@jit_kernel_without_allocation
def _solve_knapsacks(
    batch: _KnapsackBatch, search: CoreSearch, position: int, work_limit: int, is_greedy: bool
) -> tuple[int, int, bool]:
    """Resume at `position` of the batch. Return the next, the work, and if storage is full."""
    progress, work = search.progress[0], 0
    while position < len(batch.selected) and work < work_limit:
        if progress.state_count == 0:
            _load_items(batch, batch.selected[position], search)
            work += _STATES_PER_ITEM * (progress.item_count + 1)
        while progress.state_count > 0 and expanding_core.has_capacity(search):
            work += progress.state_count + 1
            expanding_core.expand_core(search)
            if work >= work_limit or is_greedy:  # the first step adds the break item
                break
        _write_solution(batch, search)
        if is_greedy and progress.state_count > 0:
            batch.gaps[position] = max(progress.best_cost - progress.relaxed_cost, 0.0)
            progress.state_count = progress.block_count = 0
        if progress.state_count > 0:
            return position, work, not expanding_core.has_capacity(search)
        position += 1
    return position, work, False


@jit_inline
def _get_best_value(batch: _KnapsackBatch, literal: int) -> int:
    """Return the value of the variable of `literal` in the unconstrained optimum."""
    v = get_variable(literal)
    return int(batch.scores[v] > 0 if batch.fixed[v] == FREE else batch.fixed[v] == ON)


@jit_inline
def _is_flippable(batch: _KnapsackBatch, literal: int) -> bool:
    v = get_variable(literal)
    return batch.fixed[v] == FREE and batch.scores[v] > -np.inf


@jit_inline
def _compute_demand(batch: _KnapsackBatch, literals: Array, values: Array) -> tuple[float, float]:
    """Return 1 for an excess over the upper bound, or else -1, and that excess less its error."""
    total, magnitude, is_integral = 0.0, 0.0, True
    for i, weight in enumerate(values[2:]):
        total += weight * (_get_best_value(batch, literals[i]) ^ (literals[i] & 1))
        magnitude, is_integral = magnitude + abs(weight), is_integral & (weight == np.rint(weight))
    sign, excess = (1.0, total - values[1]) if total > values[1] else (-1.0, values[0] - total)
    is_exact = is_integral and 2 * magnitude < MAX_EXACT_INTEGER
    error = 0.0 if is_exact else 4 * (len(literals) * EPSILON + INPUT_ERROR) * magnitude
    return sign, excess - error


@jit_inline
def _load_items(batch: _KnapsackBatch, f: int, search: CoreSearch) -> None:
    """Write the unconstrained optimum of factor `f`, and start the search for its repair."""
    factors = batch.factors
    literals = factors.literals[get_edge_slice(factors, f)]
    values = factors.values[factors.spans[f, 1] : factors.spans[f, 2]]
    sign, demand = _compute_demand(batch, literals, values)
    count, total_cost, are_costs_integral = 0, 0.0, True
    for i, literal in enumerate(literals):
        v, value = get_variable(literal), _get_best_value(batch, literal)
        batch.assignment[v] = value
        weight = sign * values[2 + i] * (1.0 if value ^ (literal & 1) else -1.0)
        if demand > 0 and weight > 0 and _is_flippable(batch, literal):
            item, cost = search.items[count], abs(batch.scores[v])
            item.ratio, item.cost, item.weight = cost / weight, cost, weight
            item.edge, count, total_cost = factors.start[f] + i, count + 1, total_cost + cost
            are_costs_integral &= cost == np.rint(cost)
    error = _MIN_RELATIVE_IMPROVEMENT * total_cost
    min_improvement = max(error, 0.999 - count * error) if are_costs_integral else error
    expanding_core.start_search(search, count, demand, min_improvement)


@jit_inline
def _write_solution(batch: _KnapsackBatch, search: CoreSearch) -> None:
    expanding_core.mark_selected_items(search, batch.is_flipped)
    for index in range(search.progress[0].item_count):
        literal = batch.factors.literals[search.items[index].edge]
        value = _get_best_value(batch, literal) ^ batch.is_flipped[index]
        batch.assignment[get_variable(literal)] = value
