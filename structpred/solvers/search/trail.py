"""A partial assignment with backtracking, constraint propagation and an incremental dual bound.

With the duals of AD³ held constant, the sum of the factors' maxima under the fixed values bounds
every completion. A factor is maximised again only when a fixed value contradicts its argmax.
"""

from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, PROJECT, PROPAGATE, call_propagate
from structpred.jit.atomics import load_acquire
from structpred.jit.decorators import jit_inline
from structpred.jit.queue import WorkQueue, create_queue, is_empty, pop_item, push_item
from structpred.problem.flat import get_edge_slice, make_factor_view
from structpred.problem.limits import BEFORE_DEADLINE, PAST_GRACE_PERIOD
from structpred.solvers.admm.bounds import compute_dual_term
from structpred.solvers.admm.state import (
    AdmmState,
    IndexedProblem,
    get_factor_range,
    get_incident_edge_slice,
)

_OUTDATED = np.iinfo(np.int32).max
# A factor that costs more is not propagated while the fixed values agree with its argmax.
_MAX_EAGER_PROPAGATION_COST = 1000
# Subtracting a term above this multiple of a component's scale causes catastrophic cancellation.
_CANCELLATION_RATIO = 1e4
# The passes over a component that are allowed past the deadline, to find a first incumbent
_MIN_GRACE_PASSES, _MAX_GRACE_PASSES = 4, 64
_SMALL_COMPONENT_SIZE = 25_000  # caps the cost of each of `_MIN_GRACE_PASSES`, at milliseconds
_STATUS_DTYPE = np.dtype(
    [
        ("bound", float),
        ("length", np.int64),
        ("work", np.int64),
        ("grace_work", np.int64),  # on this component, since the stop flag was set
        ("component", np.int64),
    ]
)


class Trail(NamedTuple):
    """The fixed variables in order, and the dual terms that depend on them."""

    # For each variable
    value: Array
    fixed_variables: Array  # the first `length` are the variables that were fixed, in order
    # For each factor
    dual_terms: Array
    computed_at: Array  # the length of the trail when its dual term was computed
    queue: WorkQueue
    # For each edge
    edge_state: Array
    status: Array  # one `_STATUS_DTYPE` record
    stop_flag: Array  # see `Limits.start_watchdog`


def create_trail(problem: IndexedProblem, stop_flag: Array) -> Trail:
    factor_count = len(problem.factors.family_index)
    return Trail(
        value=problem.fixed.copy(),
        fixed_variables=np.empty(len(problem.scores), np.int64),
        dual_terms=np.zeros(factor_count),
        computed_at=np.empty(factor_count, np.int32),
        queue=create_queue(factor_count),
        edge_state=problem.edge_state.copy(),
        status=np.zeros(1, _STATUS_DTYPE),
        stop_flag=stop_flag,
    )


@jit_inline
def is_past_deadline(stop_flag: Array) -> bool:
    return load_acquire(stop_flag, 0) != BEFORE_DEADLINE


@jit_inline
def should_stop(stop_flag: Array, progress: Any, status: Any) -> bool:
    """Whether to stop. Past the deadline, only a component without an incumbent continues."""
    flag, work_limit = load_acquire(stop_flag, 0), _MAX_GRACE_PASSES * progress.size
    if flag == PAST_GRACE_PERIOD:
        work_limit = _MIN_GRACE_PASSES * min(progress.size, _SMALL_COMPONENT_SIZE)
    return flag != BEFORE_DEADLINE and (progress.score > -np.inf or status.grace_work > work_limit)


@jit_inline
def has_large_factor(edges: Array, edge_factor: Array, cost: Array) -> bool:
    for edge in edges:  # noqa: SIM110
        if cost[edge_factor[edge]] > _MAX_EAGER_PROPAGATION_COST:
            return True
    return False


@jit_inline
def _can_defer_term(callbacks: Array, edge_state: Array) -> bool:
    """Whether a large factor's dual term can wait, past the deadline, until its scope is fixed.

    This holds for logic and linear factors: their propagation detects the conflicts, and there is
    no incumbent to prune against.
    """
    free_count = 0
    for literal_state in edge_state:
        free_count += literal_state == FREE
    return free_count > 0 and callbacks[PROJECT] != 0 and callbacks[PROPAGATE] != 0


@jit_inline
def _enqueue_factor(problem: IndexedProblem, trail: Trail, f: int) -> None:
    push_item(trail.queue, f, problem.cost[f] > _MAX_EAGER_PROPAGATION_COST)


@jit_inline
def reset_trail(problem: IndexedProblem, trail: Trail, component: int) -> None:
    """Empty the trail, and enqueue every factor of `component`."""
    while not is_empty(trail.queue):
        pop_item(trail.queue)
    status = trail.status[0]
    status.bound, status.length, status.component, status.grace_work = 0.0, 0, component, 0
    for f in get_factor_range(problem, component):
        trail.computed_at[f] = _OUTDATED
        _enqueue_factor(problem, trail, f)


@jit_inline
def fix_variable(
    problem: IndexedProblem, state: AdmmState, trail: Trail, v: int, value: int
) -> None:
    trail.value[v], trail.fixed_variables[trail.status[0].length] = value, v
    trail.status[0].length += 1
    for edge in problem.edges[get_incident_edge_slice(problem, v)]:
        trail.edge_state[edge] = value ^ (problem.factors.literals[edge] & 1)
        f = problem.edge_factor[edge]
        if state.choice[edge] != trail.edge_state[edge]:
            trail.computed_at[f] = _OUTDATED
        if trail.computed_at[f] == _OUTDATED or problem.cost[f] <= _MAX_EAGER_PROPAGATION_COST:
            _enqueue_factor(problem, trail, f)


@jit_inline
def release_variables(
    problem: IndexedProblem, trail: Trail, variables: Array, trail_length: int
) -> None:
    """Free `variables`, which were fixed after the trail had length `trail_length`."""
    for v in variables:
        trail.value[v] = FREE
        for edge in problem.edges[get_incident_edge_slice(problem, v)]:
            trail.edge_state[edge] = FREE
            if trail.computed_at[problem.edge_factor[edge]] > trail_length:
                trail.computed_at[problem.edge_factor[edge]] = _OUTDATED
                _enqueue_factor(problem, trail, problem.edge_factor[edge])


@jit_inline
def backtrack_trail(problem: IndexedProblem, trail: Trail, length: int) -> None:
    release_variables(
        problem, trail, trail.fixed_variables[length : trail.status[0].length], length
    )
    trail.status[0].length = length


@jit_inline
def propagate_to_fixpoint(problem: IndexedProblem, state: AdmmState, trail: Trail) -> float:
    """Propagate to a fixpoint. Return the dual bound, `-inf` on conflict or `inf` on timeout."""
    status = trail.status[0]
    while not is_empty(trail.queue):
        is_expired = is_past_deadline(trail.stop_flag)
        if is_expired and should_stop(trail.stop_flag, state.progress[status.component], status):
            return np.inf
        f = pop_item(trail.queue)
        status.work += problem.cost[f]
        dual_term = trail.dual_terms[f] if _propagate_factor(problem, state, trail, f) else -np.inf
        should_recompute = dual_term > -np.inf and trail.computed_at[f] == _OUTDATED
        if is_expired:
            status.grace_work += problem.cost[f]
            if should_recompute and problem.cost[f] > _MAX_EAGER_PROPAGATION_COST:
                edge_state = trail.edge_state[get_edge_slice(problem.factors, f)]
                callbacks = problem.callbacks[problem.factors.family_index[f]]
                should_recompute = not _can_defer_term(callbacks, edge_state)
        if should_recompute:
            dual_term = compute_dual_term(problem, state, f, trail.edge_state)
            trail.computed_at[f] = status.length
        if dual_term == -np.inf:
            trail.computed_at[f] = _OUTDATED
            _enqueue_factor(problem, trail, f)
            return -np.inf
        _replace_term(problem, state, trail, f, dual_term)
    return status.bound


@jit_inline
def _replace_term(
    problem: IndexedProblem, state: AdmmState, trail: Trail, f: int, dual_term: float
) -> None:
    """Replace factor `f`'s term in the bound. Re-sum all terms if cancellation is too large."""
    status, previous_term = trail.status[0], trail.dual_terms[f]
    progress = state.progress[status.component]
    status.bound += dual_term - previous_term
    trail.dual_terms[f] = dual_term
    scale = progress.magnitude + progress.step_size
    if dual_term != previous_term and abs(previous_term) > _CANCELLATION_RATIO * scale:
        status.bound = 0.0
        factors = get_factor_range(problem, status.component)
        status.grace_work += len(factors) * is_past_deadline(trail.stop_flag)
        for other in factors:
            status.bound += trail.dual_terms[other]
            status.work += 1


@jit_inline
def probe_variable(
    problem: IndexedProblem, state: AdmmState, trail: Trail, v: int, value: int
) -> float:
    """Return the dual bound with variable `v` fixed to `value`, and then undo the fixing."""
    length = trail.status[0].length
    fix_variable(problem, state, trail, v, value)
    bound = propagate_to_fixpoint(problem, state, trail)
    backtrack_trail(problem, trail, length)
    return bound


@jit_inline
def _propagate_factor(problem: IndexedProblem, state: AdmmState, trail: Trail, f: int) -> bool:
    propagate_address = problem.callbacks[problem.factors.family_index[f], PROPAGATE]
    if not propagate_address:
        return True
    edge_slice = get_edge_slice(problem.factors, f)
    implied = state.trial_states[edge_slice]
    for i, literal_state in enumerate(trail.edge_state[edge_slice]):
        implied[i] = literal_state
    if not call_propagate(propagate_address, (make_factor_view(problem.factors, f, implied),)):
        return False
    for i, literal in enumerate(problem.factors.literals[edge_slice]):
        if implied[i] != FREE and trail.value[literal >> 1] == FREE:
            fix_variable(problem, state, trail, literal >> 1, implied[i] ^ (literal & 1))
    return True
