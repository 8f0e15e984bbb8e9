"""Rounding by depth-first search, guided by the relaxation and pruned by the dual bound.

Variables are fixed in order of increasing fractionality, with propagation after each, so the first
dive is a rounding and backtracking revises the most fractional variables first. The search is exact
if it finishes within its work limit. Otherwise `run_rins` applies it to small neighbourhoods.
"""

from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation
from structpred.result import BY_ROUNDING, BY_SEARCH
from structpred.solvers.admm.state import (
    CLOSED,
    AdmmState,
    IndexedProblem,
    get_incident_edge_slice,
    get_variable_range,
    is_solved,
)
from structpred.solvers.search.trail import (
    Trail,
    backtrack_trail,
    create_trail,
    fix_variable,
    has_large_factor,
    is_past_deadline,
    probe_variable,
    propagate_to_fixpoint,
    reset_trail,
    should_stop,
)

MAX_WORK = 2e7  # per component and call: a few tenths of a second, to stay responsive to Ctrl-C

INTEGRAL_DISTANCE = 0.499  # a relaxed value this far from one half counts as integral
_PROBING_DISTANCE = 0.2  # within this distance of one half, both values are probed before branching
_FIRST_DIVE_EXTRA_WORK = 5 * MAX_WORK
_IMPROVEMENT_TOLERANCE = 1e-13  # of the magnitude: a smaller improvement is a rounding error


class SearchOptions(NamedTuple):
    """The work limit and the flags of a search."""

    pass_limit: float  # the work limit, in passes over the component's factors
    extra_work: float  # added to that limit, in edges
    should_repair: bool  # also branch on integral variables, even if fixing them is feasible
    should_prove: bool  # let an exhaustive search tighten the dual bound


class SearchWorkspace(NamedTuple):
    """Scratch space for one thread."""

    trail: Trail
    order: Array  # each component's variables, least fractional first and singletons last
    neighborhood: Array  # the variables of a neighbourhood
    decisions: Array  # for each depth: the index into `order`, and the previous trail length


def create_search_workspace(
    problem: IndexedProblem, state: AdmmState, components: Array, stop_flag: Array
) -> SearchWorkspace:
    """Allocate a workspace and the branching order for `components`, in increasing order."""
    offsets, variable_count = problem.subproblems.variables, len(problem.scores)
    sizes = offsets[1:] - offsets[:-1]
    is_selected = np.zeros(len(sizes), bool)
    is_selected[components] = True
    variables = np.flatnonzero(is_selected.repeat(sizes))
    has_one_edge = problem.edge_start[variables + 1] - problem.edge_start[variables] == 1
    sort_key = has_one_edge - np.abs(state.relaxed[variables] - 0.5).round(6)
    order, neighborhood = np.empty((2, variable_count), np.int64)
    order[variables] = variables[np.lexsort((sort_key, components.repeat(sizes[components])))]
    return SearchWorkspace(
        create_trail(problem, stop_flag),
        order,
        neighborhood,
        np.empty((variable_count, 2), np.int64),
    )


@jit_inline
def compute_work_limit(options: SearchOptions, size: Any) -> Any:
    return np.minimum(options.pass_limit * size + options.extra_work, MAX_WORK)


@jit_kernel_without_allocation
def run_search(
    problem: IndexedProblem,
    state: AdmmState,
    workspace: SearchWorkspace,
    components: Array,
    options: SearchOptions,
) -> None:
    """Search `components` for better incumbents, and close those that are solved."""
    for component in components:
        needs_incumbent = state.progress[component].score == -np.inf
        if needs_incumbent or not is_past_deadline(workspace.trail.stop_flag):
            _search_component(problem, state, workspace, component, options)


@jit_inline
def _search_component(
    problem: IndexedProblem,
    state: AdmmState,
    workspace: SearchWorkspace,
    component: int,
    options: SearchOptions,
) -> None:
    progress, trail = state.progress[component], workspace.trail
    offsets = problem.subproblems.variables
    order = workspace.order[offsets[component] : offsets[component + 1]]
    initial_score, work_limit = progress.score, compute_work_limit(options, progress.size)
    progress.work -= trail.status[0].work
    reset_trail(problem, trail, component)
    for v in get_variable_range(problem, component):
        is_integral = abs(state.relaxed[v] - 0.5) > INTEGRAL_DISTANCE
        if is_integral and not is_singleton(problem, v) and trail.value[v] == FREE:
            fix_variable(problem, state, trail, v, int(state.relaxed[v] > 0.5))
    for is_unrestricted in range(2):  # first with the integral variables fixed
        is_exhaustive = search_depth_first(problem, state, workspace, progress, order, work_limit)
        if is_exhaustive and is_unrestricted:
            progress.is_search_exhausted = True
        backtrack_trail(problem, trail, 0)
        if is_solved(progress) or (progress.score > -np.inf and not options.should_repair):
            break
    progress.work += trail.status[0].work
    if progress.score > initial_score:
        progress.step = BY_ROUNDING
    should_prove = options.should_prove or progress.score == -np.inf
    if progress.is_search_exhausted and not is_solved(progress) and should_prove:
        progress.bound = progress.score + _IMPROVEMENT_TOLERANCE * progress.magnitude
        progress.step = BY_SEARCH
    if is_solved(progress):
        progress.phase = CLOSED


@jit_inline
def search_depth_first(
    problem: IndexedProblem,
    state: AdmmState,
    workspace: SearchWorkspace,
    progress: Any,
    order: Array,
    work_limit: float,
) -> bool:
    """Branch on the free variables of `order`. Return whether the search was exhaustive.

    Past the deadline, a decision in a large factor fixes a batch of variables, which a conflict
    shrinks. The factor is then solved a logarithmic number of times, not once for each variable.
    """
    trail, status, index, depth = workspace.trail, workspace.trail.status[0], 0, 0
    # The first dive, including single-level backtracks, may exceed `work_limit` by `extra_work`.
    max_work, extra_work, has_backtracked = status.work + work_limit, _FIRST_DIVE_EXTRA_WORK, False
    batch_size, next_batch_size = 1, len(order)
    while status.work < max_work + extra_work:
        bound = propagate_to_fixpoint(problem, state, trail)
        if bound == np.inf or should_stop(trail.stop_flag, progress, status):
            break
        is_expired = is_past_deadline(trail.stop_flag)
        if bound > progress.score + _IMPROVEMENT_TOLERANCE * progress.magnitude:
            while index < len(order) and trail.value[order[index]] != FREE:
                index += 1
            if index < len(order):
                workspace.decisions[depth, 0], workspace.decisions[depth, 1] = index, status.length
                first, depth, has_backtracked, batch_size = order[index], depth + 1, False, 1
                if is_expired and has_large_factor(
                    problem.edges[get_incident_edge_slice(problem, first)],
                    problem.edge_factor,
                    problem.cost,
                ):
                    batch_size = min(next_batch_size, len(order) - index)
                    next_batch_size = 2 * batch_size
                may_probe = status.work < max_work + extra_work / 4 and not is_expired
                for v in order[index : index + batch_size]:
                    # Singletons wait until their factors' argmaxes are up to date.
                    is_same_class = is_singleton(problem, v) == is_singleton(problem, first)
                    if trail.value[v] == FREE and is_same_class:
                        value = _select_branch_value(problem, state, trail, v, may_probe)
                        fix_variable(problem, state, trail, v, value)
                continue
            extra_work, progress.score = 0.0, status.bound  # exact once all variables are fixed
            for v in order:
                state.assignment[v] = trail.value[v]
        if depth == 0 or is_solved(progress):
            return depth == 0 and not is_expired
        depth -= 1
        index = workspace.decisions[depth, 0]
        other_value = 1 - trail.value[order[index]]
        backtrack_trail(problem, trail, workspace.decisions[depth, 1])
        if batch_size > 1:
            next_batch_size, batch_size = max(batch_size // 4, 1), 1
        else:
            extra_work, has_backtracked = 0.0 if has_backtracked else extra_work, True
            fix_variable(problem, state, trail, order[index], other_value)
    return False


@jit_inline
def is_singleton(problem: IndexedProblem, v: int) -> bool:
    return problem.edge_start[v + 1] - problem.edge_start[v] == 1


@jit_inline
def _select_branch_value(
    problem: IndexedProblem, state: AdmmState, trail: Trail, v: int, may_probe: bool
) -> int:
    """Return the rounded relaxed value or, near one half, the value with the higher bound."""
    if is_singleton(problem, v):  # take the argmax of its only factor
        edge = problem.edges[problem.edge_start[v]]
        return int(state.choice[edge] == 1) ^ (problem.factors.literals[edge] & 1)
    best_bound, best_value = -np.inf, int(state.relaxed[v] > 0.5)
    should_probe = may_probe and abs(state.relaxed[v] - 0.5) <= _PROBING_DISTANCE
    for attempt in range(2 if should_probe else 0):
        value = int(state.relaxed[v] > 0.5) ^ attempt
        bound = probe_variable(problem, state, trail, v, value)
        if bound > best_bound:
            best_bound, best_value = bound, value
    return best_value
