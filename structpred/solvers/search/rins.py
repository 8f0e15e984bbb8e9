"""Relaxation-induced neighbourhood search (RINS; Danna, Rothberg and Le Pape, 2005)."""

from typing import Any

from structpred.arrays import Array
from structpred.factors.base import FREE
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation
from structpred.problem.flat import get_edge_slice
from structpred.result import BY_ROUNDING
from structpred.solvers.admm.state import (
    CLOSED,
    AdmmState,
    IndexedProblem,
    get_incident_edge_slice,
    get_variable_range,
    is_solved,
)
from structpred.solvers.search.depth_first import (
    INTEGRAL_DISTANCE,
    SearchOptions,
    SearchWorkspace,
    compute_work_limit,
    is_singleton,
    search_depth_first,
)
from structpred.solvers.search.trail import (
    Trail,
    backtrack_trail,
    fix_variable,
    is_past_deadline,
    release_variables,
    reset_trail,
)

# A variable is ineligible for a neighbourhood, differs from its relaxed value, or has degree 1.
_RINS_FIXED, _RINS_DISAGREEING, _RINS_SINGLETON = range(3)

_NEIGHBORHOOD_SIZES = (6, 16, 40, 100)  # in variables
_NEIGHBORHOOD_OVERLAP = 4  # the approximate number of neighbourhoods that contain a variable
_NEIGHBORHOOD_WORK_PER_EDGE = 150.0  # the work limit of one neighbourhood's search


@jit_kernel_without_allocation
def run_rins(
    problem: IndexedProblem,
    state: AdmmState,
    workspace: SearchWorkspace,
    components: Array,
    options: SearchOptions,
) -> None:
    """Search neighbourhoods of increasing size where the incumbent differs from the relaxation."""
    for component in components:
        if not is_past_deadline(workspace.trail.stop_flag):
            _run_component_rins(problem, state, workspace, component, options)


@jit_inline
def _run_component_rins(
    problem: IndexedProblem,
    state: AdmmState,
    workspace: SearchWorkspace,
    component: int,
    options: SearchOptions,
) -> None:
    trail, status = workspace.trail, workspace.trail.status[0]
    progress, level, skip_count = state.progress[component], 0, -1
    initial_score = progress.score
    max_work = status.work + compute_work_limit(options, progress.size)
    progress.work -= status.work
    reset_trail(problem, trail, component)
    offsets = problem.subproblems.variables
    _fix_to_incumbent(
        problem, state, trail, workspace.order[offsets[component] : offsets[component + 1]]
    )
    while level < len(_NEIGHBORHOOD_SIZES) and status.work < max_work and not is_solved(progress):
        previous_score, size = progress.score, _NEIGHBORHOOD_SIZES[level]
        for seed in get_variable_range(problem, component):
            max_work = 0.0 if is_past_deadline(trail.stop_flag) else max_work
            if (
                status.work < max_work
                and _classify_rins_variable(problem, state, trail, seed) == _RINS_DISAGREEING
            ):
                skip_count = (skip_count + 1) % (size // _NEIGHBORHOOD_OVERLAP)
                if skip_count == 0:
                    _search_neighborhood(problem, state, workspace, progress, seed, size)
        level += progress.score == previous_score
    progress.work += status.work
    if progress.score > initial_score:
        progress.step = BY_ROUNDING
    if is_solved(progress):
        progress.phase = CLOSED


@jit_inline
def _search_neighborhood(
    problem: IndexedProblem,
    state: AdmmState,
    workspace: SearchWorkspace,
    progress: Any,
    seed: int,
    size: int,
) -> None:
    count, edge_count = _release_neighborhood(problem, state, workspace, seed, size)
    work_limit = _NEIGHBORHOOD_WORK_PER_EDGE * edge_count
    search_depth_first(
        problem, state, workspace, progress, workspace.neighborhood[:count], work_limit
    )
    backtrack_trail(problem, workspace.trail, 0)
    _fix_to_incumbent(problem, state, workspace.trail, workspace.neighborhood[:count])


@jit_inline
def _fix_to_incumbent(
    problem: IndexedProblem, state: AdmmState, trail: Trail, variables: Array
) -> None:
    """Fix `variables` to their incumbent values, which `backtrack_trail` does not undo."""
    for v in variables:
        if trail.value[v] == FREE:
            fix_variable(problem, state, trail, v, int(state.assignment[v]))
    trail.status[0].length = 0


@jit_inline
def _classify_rins_variable(problem: IndexedProblem, state: AdmmState, trail: Trail, v: int) -> int:
    if problem.fixed[v] != FREE or trail.value[v] == FREE:
        return _RINS_FIXED
    if is_singleton(problem, v):
        return _RINS_SINGLETON
    is_disagreeing = abs(state.relaxed[v] - state.assignment[v]) > 0.5 - INTEGRAL_DISTANCE
    return _RINS_DISAGREEING if is_disagreeing else _RINS_FIXED


@jit_inline
def _release_neighborhood(
    problem: IndexedProblem, state: AdmmState, workspace: SearchWorkspace, seed: int, size: int
) -> tuple[int, int]:
    """Free up to `size` disagreeing variables, breadth first from `seed`, and adjacent singletons.

    Returns the number of freed variables, and the edge count of the disagreeing ones.
    """
    trail, count, edge_count = workspace.trail, 1, 0
    workspace.neighborhood[0], trail.value[seed] = seed, FREE
    for category in range(_RINS_DISAGREEING, _RINS_SINGLETON + 1):
        head = 0
        capacity = size if category == _RINS_DISAGREEING else len(workspace.neighborhood)
        while head < min(count, size):
            edge_slice = get_incident_edge_slice(problem, workspace.neighborhood[head])
            for edge in problem.edges[edge_slice]:
                f = problem.edge_factor[edge]
                edge_count += category == _RINS_DISAGREEING
                for literal in problem.factors.literals[get_edge_slice(problem.factors, f)]:
                    if count >= capacity:
                        break
                    trail.status[0].work += 1
                    v = literal >> 1
                    if _classify_rins_variable(problem, state, trail, v) == category:
                        workspace.neighborhood[count], trail.value[v] = v, FREE
                        count += 1
            head += 1
    release_variables(problem, trail, workspace.neighborhood[:count], -1)
    return count, edge_count
