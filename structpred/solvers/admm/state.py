"""The index structures and iterates of AD³, from which an interrupted solve can resume."""

from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import (
    cast_unsigned,
    jit_inline,
    jit_kernel_without_allocation,
    make_slice,
)
from structpred.problem.flat import (
    FactorArrays,
    Problem,
    SubproblemOffsets,
    apply_sign,
    get_literal_state,
)
from structpred.problem.scale import TOLERANCE, sum_subproblem_magnitudes

# A component's phase: still iterating, residual within tolerance, or duality gap closed
RUNNING, CONVERGED, CLOSED = range(3)
# Bit flags for a factor's cached values that must be recomputed
STALE_MARGINALS, STALE_DUAL_TERM, STALE_ROUNDED = 1, 2, 4

_PYTHON_CALL_COST = 4000  # of one call to a `CustomFactor`, in edges

PROGRESS_DTYPE = np.dtype(
    [
        ("bound", float),  # the best dual bound; -inf once proved infeasible
        ("score", float),  # of the incumbent, `AdmmState.assignment`; -inf without one
        ("magnitude", float),  # of the component's scores, excluding outliers
        ("min_feasible_score", float),  # a strict lower bound on every feasible score
        ("step_size", float),
        ("initial_step_size", float),
        ("first_residual", float),  # since the last restart
        ("last_residual", float),
        ("iterations", np.int64),
        ("epoch", np.int64),  # iterations since the last restart
        ("size", np.int64),  # the sum of its factors' costs
        ("work", np.int64),  # of its iterations and searches so far, in the unit of `size`
        ("phase", np.int16),
        ("step", np.int16),
        ("is_search_exhausted", bool),  # whether an exhaustive search found no better assignment
    ],
    align=True,
)


class WarmStart(NamedTuple):
    """Initial iterates of AD³. Any values are valid: the duals are projected to feasibility."""

    duals: Array
    relaxed: Array


class IndexedProblem(NamedTuple):
    """A problem's constant arrays, with an index from variables to their incident edges."""

    factors: FactorArrays
    subproblems: SubproblemOffsets
    callbacks: Array
    has_scores: Array  # for each family: whether its values are scores
    scores: Array
    fixed: Array
    edge_start: Array  # variable `v` has the edges `edges[edge_start[v]:edge_start[v + 1]]`
    edges: Array
    edge_factor: Array  # for each edge: its factor
    edge_state: Array  # for each edge: the state of its literal
    cost: Array  # for each factor: the work of solving it once, counted in edges
    smoothing: float  # the weight of the regulariser -|relaxed|² / 2; 0 for MAP
    residual_tolerance: float  # the convergence threshold when `smoothing > 0`


class AdmmState(NamedTuple):
    """The primal and dual iterates, the incumbent and cached factor terms."""

    progress: Array  # a `PROGRESS_DTYPE` record for each component
    # For each variable
    assignment: Array
    relaxed: Array
    is_active: Array  # whether its local marginals changed or disagree
    # For each edge, in terms of its literal
    duals: Array  # a variable's duals sum to its score
    local_marginals: Array  # the factor's primal value
    point: Array  # the input of the factor's next projection
    anchor: Array  # the point at the last restart
    choice: Array  # scratch for the factor's argmax or projection
    trial_states: Array  # scratch for literal states
    # For each factor
    stale_flags: Array
    dual_terms: Array  # its term of the dual bound
    rounded_scores: Array  # its factor score at the rounded relaxation


def index_problem(problem: Problem, smoothing: float = 0.0) -> IndexedProblem:
    """Build the variable-to-edge index and the factor costs of `problem`."""
    edge_count = len(problem.factors.literals)
    indexed_problem = IndexedProblem(
        problem.factors,
        problem.subproblems,
        problem.get_callback_addresses(),
        problem.get_family_mask("get_score_indices"),
        problem.scores,
        problem.fixed,
        edge_start=np.zeros(len(problem.scores) + 1, np.int32),
        edges=np.empty(edge_count, np.uint32),
        edge_factor=np.empty(edge_count, np.uint32),
        edge_state=np.empty(edge_count, np.int8),
        cost=np.empty(len(problem.factors.family_index), np.int64),
        smoothing=float(smoothing),
        residual_tolerance=0.0,
    )
    _index_edges(indexed_problem, problem.get_family_mask("is_python_callback"))
    return indexed_problem


def create_admm_state(
    problem: Problem, indexed_problem: IndexedProblem, warm_start: WarmStart | None = None
) -> AdmmState:
    """Allocate and initialise the iterates, from `warm_start` if it is given."""
    variable_count, edge_count = len(problem.scores), len(indexed_problem.edges)
    factor_count = len(problem.factors.family_index)
    state = AdmmState(
        np.zeros(problem.subproblem_count, PROGRESS_DTYPE),
        assignment=np.zeros(variable_count),
        relaxed=np.full(variable_count, 0.5) if warm_start is None else warm_start.relaxed,
        is_active=np.ones(variable_count, bool),
        duals=np.zeros(edge_count) if warm_start is None else warm_start.duals,
        local_marginals=np.zeros(edge_count),
        point=np.empty(edge_count),
        anchor=np.empty(edge_count),
        choice=np.empty(edge_count),
        trial_states=np.empty(edge_count, np.int8),
        stale_flags=np.full(
            factor_count, STALE_MARGINALS | STALE_DUAL_TERM | STALE_ROUNDED, np.int8
        ),
        dual_terms=np.empty(factor_count),
        rounded_scores=np.empty(factor_count),
    )
    _initialize_state(
        indexed_problem,
        state,
        problem.get_family_mask("is_python_callback"),
        problem.magnitude_limit,
    )
    return state


@jit_kernel_without_allocation
def _index_edges(problem: IndexedProblem, is_python_callback: Array) -> None:
    literals, start = problem.factors.literals, problem.edge_start
    for literal in literals:
        start[literal >> 1] += 1
    for v in range(1, len(start)):
        start[v] += start[v - 1]
    for f in range(len(problem.factors.family_index) - 1, -1, -1):
        size = problem.factors.start[f + 1] - problem.factors.start[f]
        call_cost = _PYTHON_CALL_COST * is_python_callback[problem.factors.family_index[f]]
        problem.cost[f] = size + _count_factor_values(problem, f) + call_cost
        for edge in range(problem.factors.start[f + 1] - 1, problem.factors.start[f] - 1, -1):
            start[literals[edge] >> 1] -= 1
            problem.edges[start[literals[edge] >> 1]] = edge
            problem.edge_factor[edge] = f
            problem.edge_state[edge] = get_literal_state(problem.fixed, literals[edge])


@jit_kernel_without_allocation
def _initialize_state(
    problem: IndexedProblem, state: AdmmState, is_python_callback: Array, magnitude_limit: float
) -> None:
    """Make each variable's duals sum to its score, and scale the step size to the scores."""
    for v in range(len(problem.scores)):
        edges = problem.edges[get_incident_edge_slice(problem, v)]
        unassigned_score = compute_unassigned_score(problem, state, v)
        for edge in edges:
            literal = problem.factors.literals[edge]
            state.duals[edge] += apply_sign(unassigned_score, literal) / len(edges)
    for component, progress in enumerate(state.progress):
        offsets = problem.subproblems.variables
        variable_count, value_count = offsets[component + 1] - offsets[component], 0
        magnitude, score_count = sum_subproblem_magnitudes(
            problem.scores,
            problem.factors,
            problem.subproblems,
            problem.has_scores,
            component,
            np.inf,
        )
        progress.min_feasible_score = -1.01 * magnitude if magnitude > 0 else -1e-6
        for f in get_factor_range(problem, component):
            value_count += _count_factor_values(problem, f)
            progress.size += problem.cost[f]
            is_unbounded = is_python_callback[problem.factors.family_index[f]]
            progress.min_feasible_score = -np.inf if is_unbounded else progress.min_feasible_score
        progress.bound, progress.score = np.inf, -np.inf
        progress.magnitude = min(magnitude, magnitude_limit * max(score_count, 1))
        progress.step_size = magnitude / (variable_count + value_count) if magnitude > 0 else 1.0


@jit_inline
def _count_factor_values(problem: IndexedProblem, f: int) -> int:
    return (problem.factors.spans[f, 2] - problem.factors.spans[f, 1]) * problem.factors.spans[f, 3]


@jit_inline
def get_variable_range(problem: IndexedProblem, component: int) -> range:
    offsets = problem.subproblems.variables
    return range(cast_unsigned(offsets[component]), offsets[component + 1])


@jit_inline
def get_factor_range(problem: IndexedProblem, component: int) -> range:
    offsets = problem.subproblems.factors
    return range(cast_unsigned(offsets[component]), offsets[component + 1])


@jit_inline
def get_edge_range(problem: IndexedProblem, component: int) -> range:
    start, offsets = problem.factors.start, problem.subproblems.factors
    return range(start[offsets[component]], start[offsets[component + 1]])


@jit_inline
def get_incident_edge_slice(problem: IndexedProblem, v: int) -> slice:
    """Return the slice of `problem.edges` that holds the edges of variable `v`."""
    return make_slice(problem.edge_start[v], problem.edge_start[v + 1])


@jit_inline
def compute_unassigned_score(problem: IndexedProblem, state: AdmmState, v: int) -> float:
    """Return the score of variable `v` minus the sum of its duals."""
    unassigned_score = problem.scores[v]
    for edge in problem.edges[get_incident_edge_slice(problem, v)]:
        unassigned_score -= apply_sign(state.duals[edge], problem.factors.literals[edge])
    return unassigned_score


@jit_inline
def compute_gap_tolerance(magnitude: float) -> float:
    """Return the absolute gap tolerance: half the documented one, to allow for rounding errors."""
    return TOLERANCE / 2 * magnitude


@jit_inline
def is_solved(progress: Any) -> bool:
    """Whether a component is proved infeasible, or its incumbent optimal."""
    tolerance = compute_gap_tolerance(progress.magnitude)
    return progress.bound == -np.inf or progress.bound - progress.score <= tolerance
