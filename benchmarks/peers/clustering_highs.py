"""Clustering by a cutting-plane loop on SciPy's HiGHS: on the LP, then on the integer program."""

import time

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

_TOLERANCE = 1e-6


def separate_triangles(values, pair_indices):
    """Return the pairs `[triangle, 3]` of each violated `first + second - third <= 1`."""
    links, triangles = values[pair_indices], [np.empty((0, 3), int)]
    np.fill_diagonal(links, 0.0)
    for apex, row in enumerate(links):
        (items,) = np.nonzero(row > _TOLERANCE)
        excess = row[items, None] + row[items] - links[np.ix_(items, items)] - 1
        i, j = items[np.argwhere(np.triu(excess > _TOLERANCE, 1)).T]
        triangles.append(
            pair_indices[[np.full_like(i, apex), j, i], [i, np.full_like(i, apex), j]].T
        )
    return np.concatenate(triangles)


def solve_clustering(scores, time_limit):
    """Return the optimum for the upper triangle of `scores`, or None after `time_limit` seconds."""
    deadline, upper = time.process_time() + time_limit, np.triu_indices(len(scores), 1)
    pair_scores, pair_indices = scores[upper], np.zeros(scores.shape, int)
    pair_indices[upper] = pair_indices[upper[::-1]] = np.arange(len(pair_scores))
    values, triangles, is_integer = (pair_scores > 0) * 1.0, np.empty((0, 3), int), False
    while True:
        violated = separate_triangles(values, pair_indices)
        if len(violated) == 0:
            if is_integer or np.abs(values - values.round()).max() < _TOLERANCE:
                return float(pair_scores @ values.round())
            is_integer = True
        triangles = np.concatenate([triangles, violated])
        used, columns = np.unique(triangles, return_inverse=True)  # the other pairs are free
        rows, count = np.arange(len(triangles)).repeat(3), len(triangles)
        matrix = sparse.csr_array((np.tile([1.0, 1.0, -1.0], count), (rows, columns.ravel())))
        result = milp(
            -pair_scores[used],
            integrality=int(is_integer),
            bounds=Bounds(0, 1),
            constraints=LinearConstraint(matrix, ub=1),
            options={"mip_rel_gap": 1e-9, "time_limit": max(deadline - time.process_time(), 0)},
        )
        if not result.success:
            return None
        values[used] = result.x
