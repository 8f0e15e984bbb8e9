"""The derivative of SparseMAP.

Near a solution, each factor stays on one face of its polytope. The values can move only along all
of those faces at once, and the Jacobian is the orthogonal projection on those directions. A change
to a factor's scores acts through the weights of the configurations that collect them.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg, splu

from structpred.arrays import Array
from structpred.factors.linear import LINEAR
from structpred.factors.logic import OR_OUT
from structpred.nn.configurations import (
    compute_edge_factors,
    compute_scope_sizes,
    list_factor_edges,
)
from structpred.nn.lp_sparsemap.solution import CLOSED_FORM_FAMILIES, SparseMapSolution
from structpred.problem.flat import Problem

_ACTIVE_CONSTRAINT_TOLERANCE = 1e-9  # a projection that ends this near a constraint is on it
_RELATIVE_ROUNDING_ERROR = 1e-12  # of a weighted sum
_CG_TOLERANCE = 1e-11  # on the residual of conjugate gradients, relative to the incoming gradient


class SparseMapJacobian:
    """Vector-Jacobian products, from the values to the scores of variables and factors."""

    def __init__(self, solution: SparseMapSolution) -> None:
        problem = solution.problem
        self.are_faces_spanned = solution.expand_active_sets()
        self.to_original = _build_signed_selection(
            solution.reduction.literal_map, solution.is_integral
        )
        to_edges = _build_signed_selection(problem.factors.literals, solution.is_integral)
        self.normals = (
            _build_active_normals(problem, solution.state.local_marginals, solution.is_integral)
            @ to_edges
        )

        configurations = solution.get_active_configurations(solution.active_set_factors)
        self.score_incidence = solution.map_to_original(configurations).build_score_incidence(
            solution.original
        )
        # One more coordinate a factor, 1 in its configurations and 0 in a move, holds the sum of
        # its weights still.
        sizes = compute_scope_sizes(problem)[configurations.factor]
        count = len(configurations.factor)
        edges, factors = len(problem.factors.literals), len(problem.factors.family_index)
        rows = np.arange(count).repeat(sizes)[configurations.bits]
        columns = list_factor_edges(problem, configurations.factor)[configurations.bits]
        bits = _build_csr_matrix(1.0, rows, columns, (count, edges))
        ones = _build_csr_matrix(1.0, np.arange(count), configurations.factor, (count, factors))
        self.vertices = sparse.hstack([bits, ones], format="csr")
        mixed = list_factor_edges(problem, solution.active_set_factors)
        self.to_edge_directions = (
            _build_csr_matrix(1.0, mixed, mixed, (edges + factors, edges)) @ to_edges
        )
        self.gram_lu = splu((self.vertices @ self.vertices.T).tocsc()) if count else None

    def compute_vjp(self, gradient: Array) -> tuple[Array, bool]:
        """The gradient for all scores, in their flat order, and whether it is accurate."""
        direction = self.to_original.T @ gradient
        scale, failed = np.abs(direction).max(initial=0.0), 0
        if not np.isfinite(scale):  # as after an overflow in mixed precision, which must show
            return np.full(len(gradient) + self.score_incidence.shape[1], np.nan), True
        if scale > 0:
            direction = direction / scale
            operator = LinearOperator(
                (len(direction), len(direction)), self._compute_violation_gradient, dtype=float
            )
            # From zero, the iterates stay orthogonal to every move that violates nothing.
            normal_component, failed = cg(
                operator, self._compute_violation_gradient(direction), rtol=0.0, atol=_CG_TOLERANCE
            )
            direction = scale * (direction - normal_component)
        factor_gradient = (
            self._solve_vertex_weights(self.to_edge_directions @ direction) @ self.score_incidence
        )
        return np.concatenate(
            [self.to_original @ direction, factor_gradient]
        ), self.are_faces_spanned and not failed

    def _compute_violation_gradient(self, displacement: Array) -> Array:
        """The gradient of half the squared distance by which a move leaves the faces."""
        outside = self.to_edge_directions @ displacement
        for _ in range(2):  # the second pass removes the rounding errors of the first
            outside = outside - self._solve_vertex_weights(outside) @ self.vertices
        return self.to_edge_directions.T @ outside + self.normals.T @ (self.normals @ displacement)

    def _solve_vertex_weights(self, displacements: Array) -> Array:
        """The change in the configurations' weights that comes nearest to the factors' moves."""
        return (
            np.empty(0)
            if self.gram_lu is None
            else self.gram_lu.solve(self.vertices @ displacements)
        )


def _build_csr_matrix(
    entries: Array | float, rows: Array, columns: Array, shape: tuple[int, int]
) -> sparse.csr_array:
    return sparse.csr_array((np.broadcast_to(entries, rows.shape), (rows, columns)), shape)


def _build_signed_selection(literals: Array, is_integral: Array) -> sparse.csr_array:
    """How literals move with the variables that are not pinned. Negative literals are constants."""
    rows = np.flatnonzero(literals >= 0)
    rows = rows[~is_integral[literals[rows] >> 1]]
    signs = 1.0 - 2 * (literals[rows] & 1)
    columns = np.cumsum(~is_integral)[literals[rows] >> 1] - 1
    return _build_csr_matrix(signs, rows, columns, (len(literals), int((~is_integral).sum())))


def _build_active_normals(
    problem: Problem, local_marginals: Array, is_integral: Array
) -> sparse.csr_array:
    """The normals, over the edges, of the active constraints of `CLOSED_FORM_FAMILIES`."""
    family_index, start, _, spans, _, values = problem.factors
    edge_factor = compute_edge_factors(problem)

    def is_in_families(*families: object) -> Array:
        return np.array([family in families for family in problem.families])[family_index]

    # Besides the unit box, each of these factors bounds one weighted sum.
    weights = is_in_families(*CLOSED_FORM_FAMILIES)[edge_factor].astype(float)
    bounds = np.ones((len(family_index), 2))
    linear = np.flatnonzero(is_in_families(LINEAR))
    or_factors = np.flatnonzero(is_in_families(OR_OUT))
    edges = list_factor_edges(problem, linear)
    weights[edges] = values[edges + (spans[:, 1] + 2 - start[:-1])[edge_factor[edges]]]
    bounds[linear] = values[spans[linear, 1:2] + np.arange(2)]
    weights[start[or_factors + 1] - 1], bounds[or_factors] = -1.0, 0.0
    sums = np.bincount(edge_factor, weights * local_marginals, len(family_index))
    weights[is_integral[problem.factors.literals >> 1]] = 0.0  # or a huge one would set the scale
    size = np.bincount(edge_factor, np.abs(weights), len(family_index))
    is_active = np.abs(bounds - sums[:, None]).min(
        1
    ) <= _ACTIVE_CONSTRAINT_TOLERANCE * size + _RELATIVE_ROUNDING_ERROR * np.abs(sums)
    weights /= np.where(size > 0, size, 1.0)[edge_factor]  # so that squares do not underflow
    edges = np.flatnonzero(is_active[edge_factor] & (weights != 0))
    lengths = np.sqrt(np.bincount(edge_factor, weights**2, len(family_index)))[edge_factor[edges]]
    on_sums = _build_csr_matrix(
        weights[edges] / lengths, edge_factor[edges], edges, (len(family_index), len(edge_factor))
    )

    # The output of an `Or` is also at least each of its inputs.
    inputs = list_factor_edges(problem, or_factors)
    outputs = start[edge_factor[inputs] + 1] - 1
    level = np.flatnonzero(
        local_marginals[outputs] - local_marginals[inputs] <= _ACTIVE_CONSTRAINT_TOLERANCE
    )
    rows, shape = np.arange(len(level)), (len(level), len(edge_factor))
    on_inputs = _build_csr_matrix(1.0, rows, outputs[level], shape) - _build_csr_matrix(
        1.0, rows, inputs[level], shape
    )
    return sparse.vstack([on_sums, on_inputs], format="csr")
