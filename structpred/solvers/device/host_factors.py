"""The compiled routines of the factors that have no device routine."""

import numpy as np

from structpred.arrays import Array, compute_offsets, concatenate_ranges
from structpred.factors.base import FREE, OFF
from structpred.jit.decorators import jit_kernel_without_allocation
from structpred.problem.flat import (
    Problem,
    SubproblemOffsets,
    get_edge_slice,
    make_factor_view,
    maximize_factor,
)
from structpred.solvers.admm import iteration
from structpred.solvers.admm.active_set import ActiveSetStorage, allocate_active_sets
from structpred.solvers.admm.state import IndexedProblem, index_problem


class HostFactors:
    """Some factors of a problem, for `HostGroup`. Their edges are concatenated."""

    def __init__(self, problem: Problem, capacity: int, indices: Array) -> None:
        factors = problem.factors
        sizes = factors.start[indices + 1] - factors.start[indices]
        literals = factors.literals[concatenate_ranges(factors.start[indices], sizes)]
        selected = factors._replace(
            family_index=factors.family_index[indices],
            start=compute_offsets(sizes),
            literals=literals,
            spans=factors.spans[indices],
        )
        fixed = np.where((problem.scores == -np.inf) & (problem.fixed == FREE), OFF, problem.fixed)
        parts = SubproblemOffsets(np.array([0, len(fixed)]), np.array([0, len(indices)]))
        self.indexed_problem = index_problem(
            problem._replace(fixed=fixed, factors=selected, subproblems=parts)
        )
        self.active_sets = allocate_active_sets(selected, self.indexed_problem.callbacks, capacity)
        self.components = np.searchsorted(problem.subproblems.factors, indices, side="right") - 1
        self.local_marginals, self.choice = np.zeros((2, len(literals)))

    def configure_projection(self, step_sizes: Array, is_running: Array) -> None:
        self.step_sizes = step_sizes[self.components]
        self.running_factors = np.flatnonzero(is_running[self.components])

    def project_points(self, points: Array) -> Array:
        arrays = self.running_factors, self.step_sizes, points, self.local_marginals
        _project_factors(self.indexed_problem, self.active_sets, *arrays)
        return self.local_marginals

    def compute_dual_terms(self, unary_scores: Array) -> Array:
        return self._compute_maxima(self.indexed_problem.edge_state, unary_scores)

    def compute_scores(self, bits: Array) -> Array:
        return self._compute_maxima(bits.astype(np.int8), np.zeros(len(bits)))

    def _compute_maxima(self, edge_state: Array, unary_scores: Array) -> Array:
        totals = np.empty(len(self.components))
        _maximize_factors(self.indexed_problem, edge_state, unary_scores, self.choice, totals)
        return totals


@jit_kernel_without_allocation
def _project_factors(
    net: IndexedProblem,
    pool: ActiveSetStorage,
    indices: Array,
    step_sizes: Array,
    points: Array,
    copies: Array,
) -> None:
    for f in indices:
        edges = get_edge_slice(net.factors, f)
        factor = make_factor_view(net.factors, f, net.edge_state[edges])
        iteration.project_factor(net, pool, f, factor, points[edges], step_sizes[f], copies[edges])


@jit_kernel_without_allocation
def _maximize_factors(
    net: IndexedProblem, edge_state: Array, unary_scores: Array, choice: Array, totals: Array
) -> None:
    for f in range(len(totals)):
        edges = get_edge_slice(net.factors, f)
        total = maximize_factor(
            net.factors, net.callbacks, f, edge_state[edges], unary_scores[edges], choice[edges]
        )
        if total > -np.inf:
            for edge in range(net.factors.start[f], net.factors.start[f + 1]):
                total += unary_scores[edge] * choice[edge]
        totals[f] = total
