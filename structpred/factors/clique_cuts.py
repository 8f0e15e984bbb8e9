"""Separation of the triangle and star inequalities of a clustering's links.

Grötschel and Wakabayashi (1989), "A cutting plane algorithm for a clustering problem". All arrays
of links are symmetric, of shape `[matrix, item, item]`, with zero diagonals.
"""

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation

_MIN_VIOLATION = 1e-3
_MIN_STAR_VIOLATION = 0.05
_TRIANGLES_PER_LINK = 3  # in one round, which thus adds at most a quadratic number of factors
_MAX_STAR_SIZE = 16  # leaves; a star has a quadratic number of links


def find_violated_triangles(values: Array, costs: Array) -> tuple[Array, ...]:
    """Return the indices `matrix, apex, i, j` with `x[apex, i] + x[apex, j] - x[i, j] > 1`.

    A triangle will probably be satisfied by flipping the link of least `costs`. For each link, this
    keeps the few triangles that force that flip most strongly, which leaves a much smaller LP.
    """
    size, shape = values.shape[-1], (*values.shape, _TRIANGLES_PER_LINK)
    codes, priorities = np.zeros(shape, np.int64), np.zeros(shape)
    _select_triangles(values, costs, np.empty(size, np.int64), priorities, codes)
    return np.unravel_index(codes[codes > 0], (len(values), size, size, size))


def find_violated_stars(values: Array) -> tuple[Array, Array, Array]:
    """Return `matrix`, `center` and `leaves`, padded with -1, of some violated stars.

    In a clustering, the links from a center to its leaves outnumber those among the leaves by at
    most one. A triangle is a star with two leaves; these have three or more.
    """
    leaves = np.full((*values.shape[:2], _MAX_STAR_SIZE), -1)
    scratch = np.empty((2, values.shape[-1]), np.int64)
    _select_stars(values, scratch[0], scratch[1], np.empty(values.shape[-1]), leaves)
    matrix, center = np.nonzero(leaves[..., 0] >= 0)
    return matrix, center, np.sort(leaves[matrix, center])


@jit_inline
def _list_neighbors(row: Array, max_value: float, neighbors: Array) -> int:
    count = 0
    for item, value in enumerate(row):
        neighbors[count] = item
        count += _MIN_VIOLATION < value <= max_value
    return count


@jit_kernel_without_allocation
def _select_triangles(
    values: Array, costs: Array, neighbors: Array, priorities: Array, codes: Array
) -> None:
    size = len(neighbors)
    for matrix in range(len(values)):
        x, cost = values[matrix], costs[matrix]
        for apex in range(size):
            count = _list_neighbors(x[apex], np.inf, neighbors)
            for position, i in enumerate(neighbors[:count]):
                for j in neighbors[position + 1 : count]:
                    violation = x[apex, i] + x[apex, j] - x[i, j] - 1
                    if violation <= _MIN_VIOLATION:
                        continue
                    cheaper, dearer = (i, j) if cost[apex, i] < cost[apex, j] else (j, i)
                    a, b = min(apex, cheaper), max(apex, cheaper)
                    next_cost = min(cost[i, j], cost[apex, dearer])
                    if cost[i, j] <= cost[apex, cheaper]:
                        a, b, next_cost = i, j, cost[apex, cheaper]
                    slots, weakest = priorities[matrix, a, b], 0
                    for slot in range(len(slots)):
                        weakest = slot if slots[slot] < slots[weakest] else weakest
                    if violation * next_cost > slots[weakest]:
                        slots[weakest] = violation * next_cost
                        codes[matrix, a, b, weakest] = (
                            (matrix * size + apex) * size + i
                        ) * size + j


@jit_kernel_without_allocation
def _select_stars(
    values: Array, neighbors: Array, star: Array, increments: Array, leaves: Array
) -> None:
    """For each center, grow a star greedily from each fractional link, and keep the best."""
    for matrix in range(len(values)):
        x = values[matrix]
        for center in range(len(x)):
            count = _list_neighbors(x[center], 1 - _MIN_VIOLATION, neighbors)
            best_total = 1 + _MIN_STAR_VIOLATION
            for first in range(min(count, _MAX_STAR_SIZE)):
                size, total = _grow_star(x, center, neighbors[:count], first, increments, star)
                if size >= 3 and total > best_total:
                    best_total = total
                    for slot in range(_MAX_STAR_SIZE):
                        leaves[matrix, center, slot] = star[slot] if slot < size else -1


@jit_inline
def _grow_star(
    x: Array, center: int, candidates: Array, best: int, increments: Array, star: Array
) -> tuple[int, float]:
    """Add the leaf that increases the star's sum most, while one does. Return its size and sum."""
    for position, item in enumerate(candidates):
        increments[position] = x[center, item]
    size, total = 0, 0.0
    while size < _MAX_STAR_SIZE and increments[best] > _MIN_VIOLATION:
        star[size], total = candidates[best], total + increments[best]
        increments[best] = 0.0
        for position, item in enumerate(candidates):
            increments[position] -= x[star[size], item]
        for position in range(len(candidates)):
            best = position if increments[position] > increments[best] else best
        size += 1
    return size, total
