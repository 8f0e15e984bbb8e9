"""A factor's compiled routines, called from Python, and a generic solver of their subproblem."""

import itertools

import numpy as np
from scipy.optimize import minimize

from structpred.factors.base import FREE, PROPAGATE, call_propagate
from structpred.jit.decorators import jit_kernel_without_allocation
from structpred.problem.flat import make_factor_view, maximize_factor
from structpred.problem.flattening import flatten_graphs
from structpred.solvers.admm.active_set import allocate_active_sets
from structpred.solvers.admm.iteration import project_factor
from structpred.solvers.admm.state import index_problem


@jit_kernel_without_allocation
def _maximize_factor(indexed, factor, state, unary_scores, configuration):
    return maximize_factor(
        indexed.factors, indexed.callbacks, factor, state, unary_scores, configuration
    )


@jit_kernel_without_allocation
def _propagate_factor(indexed, factor, state):
    routine = indexed.callbacks[indexed.factors.family_index[factor], PROPAGATE]
    return routine == 0 or call_propagate(
        routine, (make_factor_view(indexed.factors, factor, state),)
    )


@jit_kernel_without_allocation
def _project_factor(indexed, active_sets, state, point, step, out):
    return project_factor(
        indexed, active_sets, 0, make_factor_view(indexed.factors, 0, state), point, step, out
    )


class LocalSolver:
    """The factors of a graph, with arguments and results in terms of the graph's variables."""

    def __init__(self, graph):
        self.problem = flatten_graphs([graph])
        self.indexed = index_problem(self.problem)
        self.active_sets = allocate_active_sets(self.problem.factors, self.indexed.callbacks)
        self.variables, self.is_negated = np.divmod(self.problem.factors.literals, 2)
        # Whether one factor holds each variable once, so that its polytope is the graph's
        self.is_whole = graph.num_factors == 1 and len(self.variables) == graph.size

    def _get_literal_states(self, state):
        values = state[self.variables]
        return np.where(values == FREE, FREE, values ^ self.is_negated).astype(np.int8)

    def _convert_to_variables(self, values):
        return np.abs(self.is_negated - values)[np.argsort(self.variables)]

    def compute_max_score(self, state, unary_scores):
        signed = unary_scores[self.variables] * (1 - 2 * self.is_negated)
        configuration = np.empty(len(unary_scores))
        score = _maximize_factor(
            self.indexed, 0, self._get_literal_states(state), signed, configuration
        )
        if score == -np.inf:
            return score
        return score + unary_scores @ self._convert_to_variables(configuration)

    def list_configurations(self, factor, size):
        """Each allowed configuration of a factor's literals, with its score."""
        rows = np.array(list(itertools.product([0, 1], repeat=size)), np.int8)
        scored = [
            (z, _maximize_factor(self.indexed, factor, z, np.zeros(size), np.empty(size)))
            for z in rows
        ]
        return [(z, score) for z, score in scored if score > -np.inf]

    def propagate_state(self, state):
        edges, implied = self._get_literal_states(state), state.copy()
        for factor, (_, edge_slice, _, _) in enumerate(self.problem.iter_factors()):
            if not _propagate_factor(self.indexed, factor, edges[edge_slice]):
                return None
        is_fixed = edges != FREE
        implied[self.variables[is_fixed]] = (edges ^ self.is_negated)[is_fixed]
        return implied

    def project_point(self, point, step):
        out, state = np.empty(len(point)), np.full(len(point), FREE, np.int8)
        oriented = np.where(self.is_negated, 1 - point[self.variables], point[self.variables])
        assert any(
            _project_factor(self.indexed, self.active_sets, state, oriented, step, out)
            for _ in range(20)
        )
        return self._convert_to_variables(out)

    def sum_indexed_scores(self, assignment):
        configuration = assignment[self.variables] ^ self.is_negated
        return sum(
            values[family.get_score_indices(layout, configuration[edges])].sum()
            for family, edges, layout, values in self.problem.iter_factors()
            if family.get_score_indices
        )


def solve_projection_qp(rows, scores, point, step):
    """Minimise `step / 2 × |z − point|² − score` over mixtures of the rows, with SciPy's SLSQP."""

    def objective(weights):
        residual = weights @ rows - point
        return residual @ residual / 2 - weights @ scores / step, rows @ residual - scores / step

    simplex = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    start, bounds = np.full(len(rows), 1 / len(rows)), [(0, 1)] * len(rows)
    result = minimize(objective, start, jac=True, bounds=bounds, constraints=simplex, tol=1e-14)
    return result.x @ rows
