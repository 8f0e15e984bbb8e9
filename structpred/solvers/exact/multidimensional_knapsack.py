"""Branch and bound for small knapsacks with several constraints, on their surrogate relaxation.

Rounding errors are allowed for, so the result is the optimum of a relaxation: it is optimal if
evaluation finds it feasible.
"""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, ON
from structpred.factors.exact_sums import EPSILON, INPUT_ERROR
from structpred.factors.linear import LINEAR
from structpred.jit.atomics import load_acquire
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation
from structpred.problem.flat import get_edge_slice, get_variable
from structpred.solvers.component_solver import ComponentSolver
from structpred.solvers.exact.batch_search import (
    FIRST_INDEX,
    OPTIMAL,
    STOPPED,
    SearchBatch,
    count_component_factors,
    run_batch_search,
)

_MAX_ITEMS, _MAX_ROWS = 512, 16
_WORK_PER_EDGE, _NODE_WORK = 20_000, 20
_MULTIPLIER_STEPS = 30


class _Knapsack(NamedTuple):
    """Maximise `profits @ x` subject to `x @ weights <= residuals[0]`. No weight is negative."""

    profits: Array  # for each variable of the component: the gain of taking it
    weights: Array  # [variable, row]
    is_complemented: Array  # for each variable: whether taking it turns it off
    multipliers: Array  # [row]
    ratios: Array  # for each variable: its surrogate weight over its profit
    order: Array  # the variables with a profit, by ascending ratio
    profit_sums: Array  # prefix sums in that order
    weight_sums: Array
    residuals: Array  # [depth, row]: the capacities that are left
    totals: Array  # [depth]: the profit so far
    is_taken: Array  # [depth]


def search_knapsacks(solver: ComponentSolver, components: Array) -> None:
    """Search those of `components` that consist of a few linear factors."""
    problem = solver.problem
    if LINEAR not in problem.families:
        return
    is_linear = problem.factors.family_index == problem.families.index(LINEAR)
    variable_counts, row_counts = map(np.diff, problem.subproblems)
    is_candidate = count_component_factors(problem, is_linear) == row_counts
    is_candidate &= (row_counts > 1) & (row_counts <= _MAX_ROWS) & (variable_counts <= _MAX_ITEMS)
    if len(components := components[is_candidate[components]]):
        run_batch_search(solver, components, _WORK_PER_EDGE, _search_components, _create_knapsack())


def _create_knapsack() -> _Knapsack:
    size = _MAX_ITEMS + 1
    return _Knapsack(
        profits=np.empty(size),
        weights=np.empty((size, _MAX_ROWS)),
        is_complemented=np.empty(size, bool),
        multipliers=np.empty(_MAX_ROWS),
        ratios=np.empty(size),
        order=np.empty(size, np.int64),
        profit_sums=np.zeros(size),
        weight_sums=np.zeros(size),
        residuals=np.empty((size, _MAX_ROWS)),
        totals=np.zeros(size),
        is_taken=np.empty(size, bool),
    )


@jit_kernel_without_allocation
def _search_components(batch: SearchBatch, knapsack: _Knapsack, components: Array) -> None:
    for component in components:
        if load_acquire(batch.stop_flag, 0):
            return
        variables, factors = batch.offsets.variables, batch.offsets.factors
        first, size = variables[component], variables[component + 1] - variables[component]
        row_count = factors[component + 1] - factors[component]
        is_packing = True
        for row in range(row_count):
            is_packing &= _load_row(batch, factors[component] + row, first, size, row, knapsack)
        count = _load_items(batch, first, size, row_count, knapsack)
        if is_packing and count >= 0:
            _optimize_multipliers(count, row_count, knapsack)
            is_complete = _search_items(batch, component, count, row_count, knapsack)
            batch.outcomes[component] = OPTIMAL if is_complete else STOPPED


@jit_inline
def _load_row(
    batch: SearchBatch, f: int, first: int, size: int, row: int, knapsack: _Knapsack
) -> bool:
    """Write factor `f` as an upper bound on variables. Return False if it has two bounds."""
    values = batch.factors.values[batch.factors.spans[f, 1] :]
    sign, capacity = (1.0, values[1]) if values[1] < np.inf else (-1.0, -values[0])
    for i in range(size):
        knapsack.weights[i, row] = 0.0
    literals, magnitude = batch.factors.literals[get_edge_slice(batch.factors, f)], abs(capacity)
    for i, literal in enumerate(literals):
        v, weight = get_variable(literal), sign * values[2 + i]
        magnitude += abs(weight)
        if literal & 1:
            capacity, weight = capacity - weight, -weight
        if batch.fixed[v] == FREE:
            knapsack.weights[np.int64(v) - first, row] += weight
        elif batch.fixed[v] == ON:
            capacity -= weight
    knapsack.residuals[0, row] = capacity + 8 * (len(literals) * EPSILON + INPUT_ERROR) * magnitude
    return magnitude < np.inf and (values[0] == -np.inf or values[1] == np.inf)


@jit_inline
def _load_items(
    batch: SearchBatch, first: int, size: int, row_count: int, knapsack: _Knapsack
) -> int:
    """Complement the variables with negative weights. Return the item count, or -1 on failure."""
    count, is_packing, capacities = 0, True, knapsack.residuals[0]
    for i in range(size):
        weights, is_complemented = knapsack.weights[i], False
        for row in range(row_count):
            is_complemented |= weights[row] < 0
        for row in range(row_count if is_complemented else 0):
            is_packing &= weights[row] <= 0
            capacities[row], weights[row] = capacities[row] - weights[row], -weights[row]
        knapsack.is_complemented[i] = is_complemented
        knapsack.profits[i] = batch.scores[first + i] * (-1.0 if is_complemented else 1.0)
        if batch.fixed[first + i] == FREE:
            batch.assignment[first + i] = is_complemented
            knapsack.order[count] = i
            count += knapsack.profits[i] > 0
    for row in range(row_count):
        is_packing &= capacities[row] > 0
    return count if is_packing else -1


@jit_inline
def _optimize_multipliers(count: int, row_count: int, knapsack: _Knapsack) -> None:
    """Raise the multipliers of the rows that the surrogate's fractional optimum violates."""
    capacities, multipliers = knapsack.residuals[0], knapsack.multipliers
    for row in range(row_count):
        multipliers[row] = 1.0 / capacities[row]
    for step in range(_MULTIPLIER_STEPS + 1):
        _sort_items(count, row_count, knapsack)
        stop, fraction = _find_break_item(FIRST_INDEX, count, row_count, knapsack)
        for row in range(row_count if step < _MULTIPLIER_STEPS and stop < count else 0):
            load = fraction * knapsack.weights[knapsack.order[stop], row]
            for i in knapsack.order[:stop]:
                load += knapsack.weights[i, row]
            violation = min(load / capacities[row] - 1.0, 1.0)
            multipliers[row] *= np.exp(4.0 * violation / np.sqrt(step + 1.0))


@jit_inline
def _sort_items(count: int, row_count: int, knapsack: _Knapsack) -> None:
    """An insertion sort, since a step of the multipliers changes the order little."""
    order, ratios = knapsack.order, knapsack.ratios
    for position in range(count):
        i, weight = order[position], 0.0
        for row in range(row_count):
            weight += knapsack.multipliers[row] * knapsack.weights[i, row]
        ratios[i], target = weight / knapsack.profits[i], position
        while target > 0 and ratios[order[target - 1]] > ratios[i]:
            order[target], target = order[target - 1], target - 1
        order[target] = i
    for position, i in enumerate(order[:count]):
        profit = knapsack.profits[i]
        knapsack.profit_sums[position + 1] = knapsack.profit_sums[position] + profit
        knapsack.weight_sums[position + 1] = knapsack.weight_sums[position] + profit * ratios[i]


@jit_inline
def _find_break_item(
    depth: int, count: int, row_count: int, knapsack: _Knapsack
) -> tuple[int, float]:
    """Return the first item from `depth` that overflows the surrogate, and how much of it fits."""
    sums, capacity = knapsack.weight_sums, knapsack.weight_sums[depth]
    for row in range(row_count):
        capacity += knapsack.multipliers[row] * knapsack.residuals[depth, row]
    stop = depth
    while stop < count and sums[stop + 1] <= capacity:
        stop += 1
    return stop, (capacity - sums[stop]) / (sums[stop + 1] - sums[stop]) if stop < count else 0.0


@jit_inline
def _search_items(
    batch: SearchBatch, component: int, count: int, row_count: int, knapsack: _Knapsack
) -> bool:
    """Take each item that fits, then try without it. Return whether the search was complete."""
    order, sums, totals = knapsack.order, knapsack.profit_sums, knapsack.totals
    best_total, depth = -np.inf, FIRST_INDEX
    for _ in range(batch.work_limits[component] // _NODE_WORK):
        stop, fraction = _find_break_item(depth, count, row_count, knapsack)
        bound = totals[depth] + sums[stop] - sums[depth]
        bound += fraction * knapsack.profits[order[stop]] if stop < count else 0.0
        should_take = bound > best_total + batch.tolerances[component]
        if should_take and depth == count:
            best_total, should_take = totals[depth], False
            for position, i in enumerate(order[:count]):
                value = knapsack.is_taken[position] ^ knapsack.is_complemented[i]
                batch.assignment[batch.offsets.variables[component] + i] = value
        if not should_take:
            depth -= 1
            while depth >= 0 and not knapsack.is_taken[depth]:
                depth -= 1
            if depth < 0:
                return True
        _decide_item(depth, should_take, row_count, knapsack)
        depth += 1
    return False


@jit_inline
def _decide_item(depth: int, should_take: bool, row_count: int, knapsack: _Knapsack) -> None:
    """Take the item at `depth` if `should_take` and it fits, and write the next depth's state."""
    i, residuals, is_taken = knapsack.order[depth], knapsack.residuals, should_take
    for row in range(row_count):
        is_taken &= knapsack.weights[i, row] <= residuals[depth, row]
    for row in range(row_count):
        residuals[depth + 1, row] = residuals[depth, row] - is_taken * knapsack.weights[i, row]
    knapsack.is_taken[depth] = is_taken
    knapsack.totals[depth + 1] = knapsack.totals[depth] + is_taken * knapsack.profits[i]
