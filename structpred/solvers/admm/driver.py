"""The ADMM driver of MAP and SparseMAP, parallel across components or within a large one."""

from functools import partial

import numba
import numpy as np

from structpred.arrays import Array
from structpred.problem.limits import TASKS_PER_THREAD, Limits
from structpred.solvers.admm import iteration
from structpred.solvers.admm.active_set import ActiveSetStorage
from structpred.solvers.admm.state import AdmmState, IndexedProblem
from structpred.solvers.admm.team import ThreadTeam, start_team

_WORK_BETWEEN_SIGNALS = 2_000_000  # edges: some tens of milliseconds
_MIN_THREAD_WORK = 1 << 14  # edges in an iteration; with fewer, synchronisation cancels the gain
# The cores that this process may use. A larger team would spend their time on polling.
_MAX_TEAM_SIZE = numba.config.NUMBA_DEFAULT_NUM_THREADS
_TEAM_EFFICIENCY = 0.8  # relative to threads that work on separate components


def run_parallel_iterations(
    problem: IndexedProblem,
    state: AdmmState,
    active_sets: ActiveSetStorage,
    components: Array,
    target_iteration: int,
    limits: Limits,
    allows_teams: bool,
) -> None:
    """Run `components` up to iteration `target_iteration`, or until `limits` expire.

    With `allows_teams`, several threads may work on one large component.
    """

    def iterate_components(pending: Array, team: ThreadTeam | None = None) -> None:
        work_limit = _WORK_BETWEEN_SIGNALS * (team.size if team else 1)
        while len(pending):
            finished_count = iteration.run_iterations(
                problem, state, active_sets, pending, target_iteration, work_limit, stop_flag, team
            )
            pending = pending[finished_count:]
            if limits.get_remaining_seconds() == 0:
                return

    if len(components) == 0:
        return
    costs = state.progress["size"][components]
    with limits.start_watchdog() as stop_flag:
        if allows_teams:
            team_sizes = choose_team_sizes(costs, min(limits.threads, _MAX_TEAM_SIZE))
            is_serial = team_sizes == 1
            worker_loop = partial(iteration.run_worker_loop, problem, state, active_sets)
            for i in np.flatnonzero(~is_serial):
                component, team_size = int(components[i]), int(team_sizes[i])
                with start_team(problem, state, component, team_size, worker_loop) as team:
                    iterate_components(components[i : i + 1], team)
            components, costs = components[is_serial], costs[is_serial]
        limits.map_slices(iterate_components, components, costs, TASKS_PER_THREAD)


def choose_team_sizes(costs: Array, thread_count: int) -> Array:
    """Return the thread count for each component that minimises the estimated time.

    The largest components run in sequence, each with a team. The others then run in parallel.
    """
    team_sizes = (costs // _MIN_THREAD_WORK).clip(1, thread_count)
    candidates = np.flatnonzero(team_sizes > 1)
    candidates = candidates[(-costs[candidates]).argsort()]
    # Entry `k` of each array is for the case that the first `k` candidates get a team.
    team_work = np.append(0, costs[candidates]).cumsum()
    team_time = np.append(0, costs[candidates] / team_sizes[candidates]).cumsum()
    largest_other = np.append(costs[candidates], costs[team_sizes == 1].max(initial=0))
    other_time = np.maximum(largest_other, (costs.sum() - team_work) / thread_count)
    team_sizes[candidates[(team_time / _TEAM_EFFICIENCY + other_time).argmin() :]] = 1
    return team_sizes
