"""AD³: the alternating directions method of multipliers on the local polytope.

Martins, Figueiredo, Aguiar, Smith and Xing (2015), "AD³: Alternating Directions Dual Decomposition
for MAP Inference in Graphical Models". Each factor has a local marginal and a dual for each of its
variables. An iteration solves each factor's quadratic subproblem, averages the local marginals, and
updates the duals by the consensus residual.

The whole state is a `point` for each edge: the primal value plus the dual over the step size.
An iteration is then a map `T` on points, whose fixed point we seek by the reflected Halpern method
with restarts (Lu and Yang, 2024): `z ← (k (2 T(z) − z) + anchor) / (k + 1)`. That takes less than
half the iterations of `z ← T(z)`. Each component has its own step size, restarts and phase.
"""

from typing import Any

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import BEST, PROJECT, FactorView, call_project
from structpred.factors.pair import project_on_cells
from structpred.jit.atomics import load_acquire
from structpred.jit.decorators import cast_unsigned, jit_inline, jit_kernel_without_allocation
from structpred.problem.flat import (
    apply_polarity,
    apply_sign,
    get_edge_slice,
    get_factor_cells,
    get_variable,
    is_pairwise,
    make_factor_view,
)
from structpred.solvers.admm.active_set import ActiveSetStorage, call_active_set
from structpred.solvers.admm.bounds import (
    initialize_primal_and_step_size,
    run_worker_bound_phase,
    update_bounds,
)
from structpred.solvers.admm.state import (
    CLOSED,
    CONVERGED,
    RUNNING,
    STALE_DUAL_TERM,
    STALE_MARGINALS,
    STALE_ROUNDED,
    AdmmState,
    IndexedProblem,
    compute_gap_tolerance,
    get_edge_range,
    get_incident_edge_slice,
    is_solved,
)
from structpred.solvers.admm.team import (
    BY_FACTOR,
    BY_VARIABLE,
    IndexRange,
    ThreadTeam,
    process_chunks,
    run_phase,
    set_flags,
    wait_for_phase,
)

_ACTIVATION_THRESHOLD = 1e-13  # a smaller change does not activate the adjacent nodes
_RESIDUAL_TOLERANCE = 1e-6  # on the root-mean-square fixed-point residual
_FINE_RESIDUAL_TOLERANCE = 1e-12  # the same, when the duality gap is nearly closed
_NEAR_GAP = 1e4  # a gap is nearly closed within this multiple of the gap tolerance

_ORACLE_CALLS_PER_PROJECTION = 4  # of a factor's `best`, in a typical projection by the active set

_MIN_EPOCH_LENGTH = 5  # iterations between restarts
_MAX_EPOCH_FRACTION = 0.36  # of the total iteration count
_SUFFICIENT_DECAY, _NECESSARY_DECAY = 0.15, 0.8  # of the residual since the last restart
_MAX_STEP_CHANGE = 5.0
_MIN_STEP, _MAX_STEP = 1e-8, 1e5  # relative to the initial step size, to keep sums precise

# The phases of an iteration, as `run_phase` takes them. Those of `bounds.py` follow.
_LOCAL_PHASE, _DUAL_PHASE = (0, BY_FACTOR), (1, BY_VARIABLE)
_DISPLACEMENT_PHASE, _ANCHOR_PHASE = (2, BY_VARIABLE), (3, BY_FACTOR)


@jit_kernel_without_allocation
def run_iterations(
    problem: IndexedProblem,
    state: AdmmState,
    active_sets: ActiveSetStorage,
    components: Array,
    target_iteration: int,
    work_limit: int,
    stop_flag: Array,
    team: ThreadTeam | None,
) -> int:
    """Run `components` up to iteration `target_iteration`, and return how many have finished.

    Returns early after `work_limit` edges, or once `stop_flag` is set. A `team` has one component.
    MAP stops on the duality gap or the residual. A smoothed problem has no bounds, and stops on
    `problem.residual_tolerance` alone.
    """
    for finished_count, component in enumerate(components):
        progress = state.progress[component]
        while progress.phase == RUNNING:
            residual = np.inf
            if progress.bound < np.inf or problem.smoothing > 0:  # MAP starts with a bound
                if progress.iterations >= target_iteration:
                    break
                if work_limit <= 0 or load_acquire(stop_flag, 0):
                    return finished_count
                work, residual = _run_iteration(problem, state, active_sets, component, team)
                work_limit, progress.work = work_limit - work, progress.work + work
            if problem.smoothing > 0:
                # The dual residual grows with the step size.
                is_converged = residual * max(progress.step_size, 1.0) <= problem.residual_tolerance
                progress.phase = CONVERGED if is_converged else RUNNING
                continue
            is_last = (
                progress.iterations == target_iteration
                or _determine_phase(progress, residual) != RUNNING
            )
            if is_last or is_checkpoint(progress.iterations):
                update_bounds(problem, state, component, progress, team)
                if progress.iterations == 0 and progress.bound > -np.inf:
                    initialize_primal_and_step_size(problem, state, component, progress)
                progress.phase = _determine_phase(progress, residual)
    return len(components)


@jit_kernel_without_allocation
def run_worker_loop(
    problem: IndexedProblem,
    state: AdmmState,
    active_sets: ActiveSetStorage,
    team: ThreadTeam,
    rank: int,
) -> None:
    """Process chunks of the phases that `run_iterations` publishes, until `team` is closed."""
    ticket, phase_id = wait_for_phase(team, 0)
    while ticket > 0:
        if phase_id == _LOCAL_PHASE[0]:
            process_chunks(
                _solve_local_subproblems,
                _LOCAL_PHASE[1],
                problem,
                state,
                active_sets,
                team,
                rank,
                ticket,
            )
        elif phase_id == _DUAL_PHASE[0]:
            process_chunks(
                _update_primal_and_duals,
                _DUAL_PHASE[1],
                problem,
                state,
                active_sets,
                team,
                rank,
                ticket,
            )
        elif phase_id == _DISPLACEMENT_PHASE[0]:
            process_chunks(
                _sum_displacements,
                _DISPLACEMENT_PHASE[1],
                problem,
                state,
                active_sets,
                team,
                rank,
                ticket,
            )
        elif phase_id == _ANCHOR_PHASE[0]:
            process_chunks(
                _set_anchors, _ANCHOR_PHASE[1], problem, state, active_sets, team, rank, ticket
            )
        else:
            run_worker_bound_phase(phase_id, problem, state, team, rank, ticket)
        ticket, phase_id = wait_for_phase(team, ticket)


@jit_inline
def is_checkpoint(iteration: int) -> bool:
    """Whether to update the bounds. That costs an iteration, so the interval grows with time."""
    interval = 2 if iteration < 8 else 4 if iteration < 24 else 8 if iteration < 96 else 16
    return iteration % interval == 0


@jit_inline
def _determine_phase(progress: Any, residual: float) -> int:
    if is_solved(progress):
        return CLOSED
    gap = progress.bound - progress.score
    is_nearly_closed = gap <= _NEAR_GAP * compute_gap_tolerance(progress.magnitude)
    tolerance = _FINE_RESIDUAL_TOLERANCE if is_nearly_closed else _RESIDUAL_TOLERANCE
    return CONVERGED if residual < tolerance else RUNNING


@jit_inline
def _run_iteration(
    problem: IndexedProblem,
    state: AdmmState,
    active_sets: ActiveSetStorage,
    component: int,
    team: ThreadTeam | None,
) -> tuple[int, float]:
    progress = state.progress[component]
    if progress.epoch == 0:
        _restart_halpern(problem, state, active_sets, component, progress, team)
    progress.iterations += 1
    progress.epoch += 1
    work, _ = run_phase(
        _solve_local_subproblems, _LOCAL_PHASE, problem, state, active_sets, component, team
    )
    squared_sum, _ = run_phase(
        _update_primal_and_duals, _DUAL_PHASE, problem, state, active_sets, component, team
    )
    residual = np.sqrt(squared_sum / len(get_edge_range(problem, component)))
    if progress.epoch == 1:
        progress.first_residual = residual
    elif progress.epoch >= _MIN_EPOCH_LENGTH and _should_restart(progress, residual):
        progress.epoch = 0
    progress.last_residual = residual
    return int(work), residual


@jit_inline
def _should_restart(progress: Any, residual: float) -> bool:
    """Apply the decay and epoch-length restart criteria of Applegate et al. (2021)."""
    decay = _NECESSARY_DECAY if residual > progress.last_residual else _SUFFICIENT_DECAY
    return (
        residual < decay * progress.first_residual
        or progress.epoch >= _MAX_EPOCH_FRACTION * progress.iterations
    )


@jit_inline
def _restart_halpern(
    problem: IndexedProblem,
    state: AdmmState,
    active_sets: ActiveSetStorage,
    component: int,
    progress: Any,
    team: ThreadTeam | None,
) -> None:
    """Rebalance the step size, and move the Halpern anchor to the current primal and duals."""
    if progress.iterations == 0:
        progress.initial_step_size = progress.step_size
    else:
        # Take the geometric mean with the step size that equalises the two displacements.
        primal_distance, dual_distance = run_phase(
            _sum_displacements, _DISPLACEMENT_PHASE, problem, state, active_sets, component, team
        )
        epsilon = _FINE_RESIDUAL_TOLERANCE**2
        ratio = (max(dual_distance, 0.0) + epsilon) / (primal_distance + epsilon)
        change = min(max(np.sqrt(np.sqrt(ratio)), 1 / _MAX_STEP_CHANGE), _MAX_STEP_CHANGE)
        step_size = progress.step_size * change
        min_step_size = max(_MIN_STEP * progress.initial_step_size, problem.smoothing)
        progress.step_size = max(
            min(step_size, _MAX_STEP * progress.initial_step_size), min_step_size
        )
    run_phase(_set_anchors, _ANCHOR_PHASE, problem, state, active_sets, component, team)


@jit_inline
def _set_anchors(
    problem: IndexedProblem,
    state: AdmmState,
    active_sets: ActiveSetStorage,
    component: int,
    factors: IndexRange,
    team: ThreadTeam | None,
) -> tuple[float, float]:
    step_size = state.progress[component].step_size
    start = problem.factors.start
    for edge in range(cast_unsigned(start[factors[0]]), start[factors[1]]):
        literal = problem.factors.literals[edge]
        value = apply_polarity(state.relaxed[get_variable(literal)], literal)
        state.point[edge] = state.anchor[edge] = value + state.duals[edge] / step_size
    return 0.0, 0.0


@jit_inline
def _sum_displacements(
    problem: IndexedProblem,
    state: AdmmState,
    active_sets: ActiveSetStorage,
    component: int,
    variables: IndexRange,
    team: ThreadTeam | None,
) -> tuple[float, float]:
    """Return the squared distances of the primal and of the scaled duals from the anchor."""
    primal_distance, dual_distance, step_size = 0.0, 0.0, state.progress[component].step_size
    for v in range(*variables):
        edges, total, squared_sum = problem.edges[get_incident_edge_slice(problem, v)], 0.0, 0.0
        for edge in edges:
            literal = problem.factors.literals[edge]
            anchor = apply_polarity(state.anchor[edge], literal)
            delta = state.relaxed[v] + apply_sign(state.duals[edge], literal) / step_size - anchor
            total, squared_sum = total + delta, squared_sum + delta * delta
        primal_distance += total * total / len(edges)
        dual_distance += squared_sum - total * total / len(edges)
    return primal_distance, dual_distance


@jit_inline
def _solve_local_subproblems(
    problem: IndexedProblem,
    state: AdmmState,
    active_sets: ActiveSetStorage,
    component: int,
    factors: IndexRange,
    team: ThreadTeam | None,
) -> tuple[float, float]:
    """Solve the quadratic subproblem of each factor whose point changed. Return the work."""
    work, step_size = 0, state.progress[component].step_size
    for f in range(cast_unsigned(factors[0]), cast_unsigned(factors[1])):
        work += 1
        if not state.stale_flags[f] & STALE_MARGINALS:
            continue
        has_projection = problem.callbacks[problem.factors.family_index[f], PROJECT] != 0
        work += problem.cost[f] * (1 if has_projection else _ORACLE_CALLS_PER_PROJECTION)
        if has_projection and is_pairwise(problem.factors, f):
            _project_pairwise_factor(problem, state, f, step_size, team)
            continue
        edge_slice = get_edge_slice(problem.factors, f)
        factor = make_factor_view(problem.factors, f, problem.edge_state[edge_slice])
        out, marginals = state.choice[edge_slice], state.local_marginals[edge_slice]
        if project_factor(problem, active_sets, f, factor, state.point[edge_slice], step_size, out):
            state.stale_flags[f] &= ~STALE_MARGINALS
        for i, literal in enumerate(problem.factors.literals[edge_slice]):
            has_changed = abs(out[i] - marginals[i]) > _ACTIVATION_THRESHOLD
            set_flags(state.is_active, get_variable(literal), has_changed, team)
            marginals[i] = out[i]
    return float(work), 0.0


@jit_inline
def _project_pairwise_factor(
    problem: IndexedProblem, state: AdmmState, f: int, step_size: float, team: ThreadTeam | None
) -> None:
    """Update the local marginals without slices or a callback, which would double the time."""
    start = problem.factors.start[f]
    a, b = cast_unsigned(start), cast_unsigned(start + 1)
    cells = get_factor_cells(problem.factors, f)
    x, y = project_on_cells(cells, state.point[a], state.point[b], step_size)
    state.stale_flags[f] &= ~STALE_MARGINALS
    for edge, marginal in (a, x), (b, y):
        has_changed = abs(marginal - state.local_marginals[edge]) > _ACTIVATION_THRESHOLD
        set_flags(state.is_active, get_variable(problem.factors.literals[edge]), has_changed, team)
        state.local_marginals[edge] = marginal


@jit_inline
def project_factor(
    problem: IndexedProblem,
    active_sets: ActiveSetStorage,
    f: int,
    factor: FactorView,
    point: Array,
    step_size: float,
    out: Array,
) -> bool:
    """Call the family's `project`, or else the active-set solver. Return whether `out` is exact."""
    callbacks = problem.callbacks[problem.factors.family_index[f]]
    if callbacks[PROJECT]:
        call_project(callbacks[PROJECT], (factor, point, step_size, out))
        return True
    words = active_sets.words[active_sets.start[f, 0] :]
    floats = active_sets.floats[active_sets.start[f, 1] :]
    return call_active_set(
        active_sets.project_address, (callbacks[BEST], factor, words, floats, point, step_size, out)
    )


@jit_inline
def _update_primal_and_duals(
    problem: IndexedProblem,
    state: AdmmState,
    active_sets: ActiveSetStorage,
    component: int,
    variables: IndexRange,
    team: ThreadTeam | None,
) -> tuple[float, float]:
    """Apply the consensus, dual and Halpern updates. Return `|T(z) − z|²`."""
    progress = state.progress[component]
    residual, step_size, weight = 0.0, progress.step_size, progress.epoch / (progress.epoch + 1)
    for v in range(cast_unsigned(variables[0]), cast_unsigned(variables[1])):
        if not state.is_active[v]:
            continue
        edges = problem.edges[get_incident_edge_slice(problem, v)]
        marginal_sum = point_sum = 0.0
        for edge in edges:
            literal = problem.factors.literals[edge]
            marginal_sum += apply_polarity(state.local_marginals[edge], literal)
            point_sum += apply_polarity(state.point[edge], literal)
        mean = marginal_sum / len(edges)
        has_flipped, state.relaxed[v] = (mean > 0.5) != (state.relaxed[v] > 0.5), mean
        numerator = step_size * (2 * marginal_sum - point_sum) + problem.scores[v]
        target = numerator / (step_size * len(edges) + problem.smoothing)
        max_change = 0.0
        for edge in edges:
            literal = problem.factors.literals[edge]
            point, anchor = state.point[edge], state.anchor[edge]
            delta = apply_polarity(target, literal) - state.local_marginals[edge]
            state.duals[edge] = step_size * (point + delta - apply_polarity(mean, literal))
            state.point[edge] = anchor + weight * (point + 2 * delta - anchor)
            residual += delta * delta
            max_change = max(max_change, abs(delta) + abs(point - anchor))
        is_active = state.is_active[v] = max_change > _ACTIVATION_THRESHOLD
        stale_mask = STALE_DUAL_TERM | STALE_ROUNDED * has_flipped | STALE_MARGINALS * is_active
        for edge in edges:
            set_flags(state.stale_flags, problem.edge_factor[edge], stale_mask, team)
    return residual, 0.0
