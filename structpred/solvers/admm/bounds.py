"""The dual bound and the incumbent of AD³.

A variable's duals always sum to its score, so the sum of the factors' maxima is an upper bound at
every iteration. The rounded relaxation, if it is feasible, gives a lower bound.
"""

from typing import Any

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import cast_unsigned, jit_inline
from structpred.problem.flat import (
    apply_polarity,
    evaluate_pairwise_factor,
    get_edge_slice,
    get_variable,
    is_pairwise,
    maximize_factor,
)
from structpred.problem.scale import sum_subproblem_magnitudes
from structpred.result import BY_AD3
from structpred.solvers.admm.state import (
    STALE_DUAL_TERM,
    STALE_ROUNDED,
    AdmmState,
    IndexedProblem,
    get_factor_range,
    get_incident_edge_slice,
    get_variable_range,
)
from structpred.solvers.admm.team import (
    BY_FACTOR,
    BY_VARIABLE,
    IndexRange,
    ThreadTeam,
    process_chunks,
    run_phase,
)

_OUTLIER_RATIO = 1e4  # an outlier exceeds every positive score and dual term by this factor

# The phases of `update_bounds`, numbered after those of `iteration.py`
_TERM_PHASE, _TOTAL_PHASE = (4, BY_FACTOR), (5, BY_VARIABLE)


@jit_inline
def compute_dual_term(
    problem: IndexedProblem, state: AdmmState, f: int, edge_state: Array
) -> float:
    """Return factor `f`'s term of the dual bound, and write its argmax to `state.choice`.

    `edge_state` holds the literal states of all edges of the problem.
    """
    edge_slice = get_edge_slice(problem.factors, f)
    duals, choice = state.duals[edge_slice], state.choice[edge_slice]
    dual_term = maximize_factor(
        problem.factors, problem.callbacks, f, edge_state[edge_slice], duals, choice
    )
    if dual_term > -np.inf:
        for i, literal in enumerate(problem.factors.literals[edge_slice]):
            dual_term += duals[i] * (choice[i] - (literal & 1))
    return dual_term


@jit_inline
def _compute_rounded_score(problem: IndexedProblem, state: AdmmState, f: int) -> float:
    if state.stale_flags[f] & STALE_ROUNDED:
        state.stale_flags[f] &= ~STALE_ROUNDED
        if is_pairwise(problem.factors, f):
            state.rounded_scores[f] = evaluate_pairwise_factor(problem.factors, f, state.relaxed)
            return state.rounded_scores[f]
        edge_slice = get_edge_slice(problem.factors, f)
        trial_states = state.trial_states[edge_slice]
        duals, choice = state.duals[edge_slice], state.choice[edge_slice]
        for i, literal in enumerate(problem.factors.literals[edge_slice]):
            trial_states[i] = (state.relaxed[get_variable(literal)] > 0.5) ^ (literal & 1)
        state.rounded_scores[f] = maximize_factor(
            problem.factors, problem.callbacks, f, trial_states, duals, choice
        )
    return state.rounded_scores[f]


@jit_inline
def update_bounds(
    problem: IndexedProblem,
    state: AdmmState,
    component: int,
    progress: Any,
    team: ThreadTeam | None,
) -> None:
    """Update a component's dual bound, and its incumbent if the rounded primal scores higher.

    Args:
        problem: Presolved problem with its variable-to-edge index.
        state: ADMM iterates. `state.assignment` receives a new incumbent.
        component: Index of the connected component.
        progress: The component's `PROGRESS_DTYPE` record, which is updated in place.
        team: The component's threads, or None for the calling thread alone.
    """
    violation_count, _ = run_phase(
        _update_terms, _TERM_PHASE, problem, state, None, component, team
    )
    bound, score = run_phase(_sum_terms, _TOTAL_PHASE, problem, state, None, component, team)
    is_infeasible = progress.score == -np.inf and bound < progress.min_feasible_score
    progress.bound = -np.inf if is_infeasible else min(progress.bound, bound)
    if not violation_count and score > progress.score:
        progress.score, progress.step = score, BY_AD3
        for v in get_variable_range(problem, component):
            state.assignment[v] = state.relaxed[v] > 0.5


@jit_inline
def run_worker_bound_phase(
    phase_id: int,
    problem: IndexedProblem,
    state: AdmmState,
    team: ThreadTeam,
    rank: int,
    ticket: int,
) -> None:
    """Process a worker's chunks of phase `phase_id` of `update_bounds`."""
    if phase_id == _TERM_PHASE[0]:
        process_chunks(_update_terms, _TERM_PHASE[1], problem, state, None, team, rank, ticket)
    else:
        process_chunks(_sum_terms, _TOTAL_PHASE[1], problem, state, None, team, rank, ticket)


@jit_inline
def _update_terms(
    problem: IndexedProblem,
    state: AdmmState,
    active_sets: None,
    component: int,
    factors: IndexRange,
    team: ThreadTeam | None,
) -> tuple[float, float]:
    """Recompute the stale terms. The first result is 1 if the rounding is infeasible, else 0."""
    is_feasible = state.progress[component].iterations > 0
    for f in range(cast_unsigned(factors[0]), cast_unsigned(factors[1])):
        if state.stale_flags[f] & STALE_DUAL_TERM:
            state.stale_flags[f] &= ~STALE_DUAL_TERM
            state.dual_terms[f] = compute_dual_term(problem, state, f, problem.edge_state)
        if is_feasible:
            is_feasible = _compute_rounded_score(problem, state, f) > -np.inf
    return 0.0 if is_feasible else 1.0, 0.0


@jit_inline
def _sum_terms(
    problem: IndexedProblem,
    state: AdmmState,
    active_sets: None,
    component: int,
    variables: IndexRange,
    team: ThreadTeam | None,
) -> tuple[float, float]:
    """Sum the dual bound and the rounded score, which is valid only for a feasible rounding.

    A chunk of the variables also sums the corresponding fraction of the factors.
    """
    first_variable = problem.subproblems.variables[component]
    first_factor = problem.subproblems.factors[component]
    variable_count = problem.subproblems.variables[component + 1] - first_variable
    factor_count = problem.subproblems.factors[component + 1] - first_factor
    start = first_factor + (variables[0] - first_variable) * factor_count // variable_count
    stop = first_factor + (variables[1] - first_variable) * factor_count // variable_count
    bound = score = 0.0
    for f in range(cast_unsigned(start), stop):
        bound, score = bound + state.dual_terms[f], score + state.rounded_scores[f]
    for v in range(*variables):
        score += problem.scores[v] if state.relaxed[v] > 0.5 else 0.0
    return bound, score


@jit_inline
def initialize_primal_and_step_size(
    problem: IndexedProblem, state: AdmmState, component: int, progress: Any
) -> None:
    """Start the primal at the mean of the factors' argmaxes, and rescale without outlier scores.

    A big-M penalty that stands for `-inf` would otherwise put all other scores within tolerance.
    """
    max_score = 0.0
    for f in get_factor_range(problem, component):
        max_score = max(max_score, abs(state.dual_terms[f]))
    for v in get_variable_range(problem, component):
        max_score = max(max_score, problem.scores[v])
        if state.relaxed[v] == 0.5:  # the initial value without a warm start
            edges, argmax_sum = problem.edges[get_incident_edge_slice(problem, v)], 0.0
            for edge in edges:
                argmax_sum += apply_polarity(state.choice[edge], problem.factors.literals[edge])
            state.relaxed[v] = argmax_sum / len(edges)
    if 0 < _OUTLIER_RATIO * max_score < progress.magnitude:
        inlier_magnitude, _ = sum_subproblem_magnitudes(
            problem.scores,
            problem.factors,
            problem.subproblems,
            problem.has_scores,
            component,
            _OUTLIER_RATIO * max_score,
        )
        progress.step_size *= max(inlier_magnitude, max_score) / progress.magnitude
        progress.magnitude = max(inlier_magnitude, max_score)
