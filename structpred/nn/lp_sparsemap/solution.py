"""LP-SparseMAP: maximise the score less `|values|² / 2` over the local polytope.

Niculae and Martins (2020), "LP-SparseMAP: Differentiable Relaxed Optimization for Sparse Structured
Prediction". The iteration is that of AD³, with the quadratic term added to the averaging step.
"""

from collections.abc import Sequence

import numpy as np

from structpred.arrays import Array
from structpred.factors import counting, linear, logic
from structpred.factors.base import PROJECT
from structpred.graph import FactorGraph
from structpred.nn.configurations import (
    FactorConfigurations,
    compute_edge_factors,
    compute_scope_sizes,
    gather_literal_values,
    list_factor_edges,
)
from structpred.nn.diagnostics import make_infeasible_error, warn_unconverged
from structpred.nn.lp_sparsemap import projection
from structpred.nn.lp_sparsemap.rescaling import solve_rescaled
from structpred.problem.flat import Problem
from structpred.problem.flattening import flatten_graphs
from structpred.problem.limits import Limits, create_limits
from structpred.solvers.admm.active_set import allocate_active_sets, get_support
from structpred.solvers.admm.driver import run_parallel_iterations
from structpred.solvers.admm.state import CONVERGED, RUNNING, create_admm_state, index_problem
from structpred.solvers.api import solve
from structpred.solvers.presolve.components import presolve_problem
from structpred.solvers.presolve.reformulation import has_custom_scores

MAX_ITERATIONS = 10_000
TOLERANCE = 1e-9

# Their faces can be read off their inequalities. All other families use the active set, whose
# configurations span the face and say which of their factor scores they collect.
CLOSED_FORM_FAMILIES = (
    counting.EXACTLY_ONE,
    counting.AT_MOST_ONE,
    logic.AT_LEAST_ONE,
    logic.OR_OUT,
    linear.LINEAR,
)

_ACTIVE_SET_CAPACITY = 2048  # configurations a factor; memory that stays unused is never touched
_INTEGRALITY_TOLERANCE = 1e-12  # a local marginal this near to 0 or 1 is rounded
_RELATIVE_ROUNDING_ERROR = 1e-11  # relative to the size of a factor's point, as is the perturbation
_PERTURBATION_SCALE = 1e-9  # above rounding errors, and too small to reach another face
# Consecutive; one can be almost orthogonal to the last missing direction
_MAX_FAILED_PERTURBATIONS = 4
_SEED = 0x5AFE_FACE_D1CE  # not one that scores are drawn with: noise along them finds nothing


class SparseMapSolution:
    """The solution for some graphs, with the solver's last state, from which gradients follow."""

    def __init__(
        self, graphs: Sequence[FactorGraph], max_iterations: int, tolerance: float
    ) -> None:
        max_iterations = create_limits(max_iterations, None, 1).max_iterations
        if not 0 < tolerance < np.inf:
            raise ValueError(f"tolerance must be a positive number, not {tolerance!r}")
        self.factor_records = [
            list(graph.factor_records) for graph in graphs
        ]  # keeps custom factors alive
        self.is_resolved = solve_rescaled(
            flatten_graphs(graphs),
            lambda problem: self._solve_problem(problem, graphs, max_iterations, float(tolerance)),
            self.compute_score,
            has_custom_scores(graphs),
        )
        self.converged &= self.is_resolved

    def _solve_problem(
        self, original: Problem, graphs: Sequence[FactorGraph], iterations: int, tolerance: float
    ) -> bool:
        """Solve the graphs under the scores of `original`, and return whether all converged."""
        self.original = original  # not presolved; huge scores are replaced by equivalent ones
        self.reduction = presolve_problem(original, optimize=False)
        self.problem = problem = self.reduction.problem
        if (self.reduction.objective_offset == -np.inf).any():
            raise make_infeasible_error(int(self.reduction.objective_offset.argmin()))
        self.indexed_problem = index_problem(problem, smoothing=1.0)
        uses_active_set = np.array(
            [family not in CLOSED_FORM_FAMILIES for family in problem.families]
        )
        self.indexed_problem.callbacks[uses_active_set, PROJECT] = 0
        self.active_set_factors = np.flatnonzero(uses_active_set[problem.factors.family_index])
        self.active_sets = allocate_active_sets(
            problem.factors, self.indexed_problem.callbacks, _ACTIVE_SET_CAPACITY
        )
        self.state = create_admm_state(problem, self.indexed_problem)
        self._run_admm(iterations, tolerance)
        self.converged, self.iterations = self._summarize_convergence(graphs)
        values, self.is_integral = self._round_near_integral()
        self.values = self.reduction.postsolve_values(values)
        return bool(self.converged.all())

    def compute_score(self, problem: Problem) -> float:
        """The solution's linear score under other scores for the same graphs, `-inf` aside."""
        total = self.values @ np.nan_to_num(problem.scores, neginf=0.0)
        values = np.nan_to_num(problem.factors.values, neginf=0.0)
        if not values[problem.count_value_references("get_score_indices") > 0].any():
            return float(total)
        mixtures = self.map_to_original(self.get_active_configurations(self.active_set_factors))
        is_integral = problem.get_family_mask("get_score_indices")[problem.factors.family_index]
        is_integral[mixtures.factor] = False
        fixed = FactorConfigurations.build_from_assignment(
            problem, np.flatnonzero(is_integral), self.values > 0.5, 1.0
        )
        return float(
            total
            + sum(c.weight @ c.build_score_incidence(problem) @ values for c in (mixtures, fixed))
        )

    def warn_if_unconverged(self) -> None:
        if not self.is_resolved:
            warn_unconverged(
                "SparseMAP did not converge, because huge scores of unrelated sizes hide the "
                "others in float64; use -inf for masks, and clamp for required values"
            )
        elif not self.converged.all():
            warn_unconverged(
                "SparseMAP did not converge, so its values and gradients are approximate; "
                "raise max_iterations or tolerance"
            )

    def get_active_configurations(self, factors: Array) -> FactorConfigurations:
        """The active sets of some `active_set_factors`, indexed as in the presolved problem."""
        sizes = compute_scope_sizes(self.problem)[factors].tolist()
        supports = [
            get_support(self.active_sets, f, n)
            for f, n in zip(factors.tolist(), sizes, strict=True)
        ]
        return FactorConfigurations(
            factors.repeat([len(weights) for _, weights in supports]),
            np.concatenate([[], *(weights for _, weights in supports)]),
            np.concatenate([np.empty(0, bool), *(bits.ravel() > 0 for bits, _ in supports)]),
        )

    def map_to_original(self, mixtures: FactorConfigurations) -> FactorConfigurations:
        """Renumber the factors. Presolve leaves the scopes of those that mix as they were."""
        edges = self.reduction.edge_origin[self.problem.factors.start[mixtures.factor]]
        factors = np.searchsorted(self.original.factors.start, edges, side="right") - 1
        return mixtures._replace(factor=factors)

    def expand_active_sets(self) -> bool:
        """Make each active set span the whole face that its factor is on. Say whether all do.

        A few configurations can mix to a point inside a large face: `n` permutations give the
        uniform matching, which can move in `(n − 1)²` directions. So we go to the centre of those
        in use, step aside at random, and project back, until that takes no further configuration.
        """
        noise = np.random.default_rng(_SEED).standard_normal
        out = gather_literal_values(self.problem, self.state.relaxed)
        point, growing = out + self.state.duals, self.active_set_factors
        edge_factor = compute_edge_factors(self.problem)
        max_magnitudes = np.ones(len(self.problem.factors.family_index))
        np.maximum.at(max_magnitudes, edge_factor, np.abs(point))
        scale = max_magnitudes[edge_factor]
        finished = self._project_factors(growing, point, out, scale)
        failure_counts = np.zeros(len(max_magnitudes), int)
        while finished and len(growing):
            counts = self._get_active_set_sizes(growing)
            edges = list_factor_edges(self.problem, growing)
            configurations = self.get_active_configurations(growing)
            totals = np.bincount(
                list_factor_edges(self.problem, configurations.factor),
                configurations.bits,
                len(point),
            )
            centres = totals[edges] / counts.repeat(compute_scope_sizes(self.problem)[growing])
            point[edges] += (
                centres - out[edges] + _PERTURBATION_SCALE * scale[edges] * noise(len(edges))
            )
            finished = self._project_factors(growing, point, out, scale)
            failure_counts[growing] = np.where(
                self._get_active_set_sizes(growing) > counts, 0, failure_counts[growing] + 1
            )
            growing = growing[failure_counts[growing] < _MAX_FAILED_PERTURBATIONS]
        return (
            finished
            and not (
                self._get_active_set_sizes(self.active_set_factors) == _ACTIVE_SET_CAPACITY
            ).any()
        )

    def _project_factors(self, factors: Array, point: Array, out: Array, scale: Array) -> bool:
        """Resume the factors' projections, each of which takes a few steps a call, to their end.

        On a large face, rounding errors can swap configurations for ever. That counts as the end.
        """
        pending, edge_factor = factors.copy(), compute_edge_factors(self.problem)
        counts = np.zeros(len(self.problem.factors.family_index), np.int64)
        for _ in range(_ACTIVE_SET_CAPACITY):
            before, counts[pending] = out.copy(), self._get_active_set_sizes(pending)
            pending = pending[
                : projection.project_factors(
                    self.indexed_problem, self.active_sets, pending, point, out
                )
            ]
            moved = np.isin(
                pending, edge_factor[np.abs(out - before) > _RELATIVE_ROUNDING_ERROR * scale]
            )
            pending = pending[moved | (self._get_active_set_sizes(pending) > counts[pending])]
            if not len(pending):
                return True
        return False

    def _run_admm(self, until: int, tolerance: float) -> None:
        progress = self.state.progress
        progress["step_size"] = np.maximum(progress["step_size"], 1.0)  # the quadratic's own scale
        has_factors = np.diff(self.problem.subproblems.factors) > 0
        progress["phase"] = np.where(has_factors, RUNNING, CONVERGED)
        problem = self.indexed_problem._replace(residual_tolerance=tolerance)
        components, limits = np.flatnonzero(has_factors), Limits(until)
        run_parallel_iterations(
            problem, self.state, self.active_sets, components, until, limits, allows_teams=False
        )

    def _get_active_set_sizes(self, factors: Array) -> Array:
        """How many configurations each of some `active_set_factors` factors holds."""
        return self.active_sets.words[self.active_sets.start[factors, 0]]

    def _summarize_convergence(self, graphs: Sequence[FactorGraph]) -> tuple[Array, Array]:
        """Whether each graph converged, and its iterations. An infeasible one raises."""
        progress, origin = self.state.progress, self.reduction.component_origin
        failed = progress["phase"] == RUNNING
        saturated = self.active_set_factors[
            np.isin(self._get_active_set_sizes(self.active_set_factors), (0, _ACTIVE_SET_CAPACITY))
        ]
        failed[np.searchsorted(self.problem.subproblems.factors, saturated, side="right") - 1] = (
            True
        )
        converged = np.bincount(origin, failed, len(graphs)) == 0
        for number in np.flatnonzero(~converged).tolist():
            if solve(graphs[number], "lp").status == "infeasible":
                raise make_infeasible_error(number)
        iterations = np.zeros(len(graphs), np.int64)
        np.maximum.at(iterations, origin, progress["iterations"])
        return converged, iterations

    def _round_near_integral(self) -> tuple[Array, Array]:
        """The values, exactly 0 or 1 wherever a local marginal is; and a mask of those."""
        has_edges = np.diff(self.indexed_problem.edge_start) > 0
        values = np.where(has_edges, self.state.relaxed, self.problem.scores).clip(0, 1)
        local_marginals, literals = self.state.local_marginals, self.problem.factors.literals
        is_integral = np.abs(local_marginals - 0.5) >= 0.5 - _INTEGRALITY_TOLERANCE
        values[literals[is_integral] >> 1] = (local_marginals[is_integral] > 0.5) ^ (
            literals[is_integral] & 1
        )
        return values, (values == 0) | (values == 1)
