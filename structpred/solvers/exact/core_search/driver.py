"""Runs the core search on the components of a presolved problem that have its structure."""

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE
from structpred.jit.atomics import load_acquire
from structpred.jit.decorators import jit_kernel_without_allocation
from structpred.problem.flat import AT_MOST_ONE, OR_OUT, PAIR, Problem
from structpred.solvers.component_solver import ComponentSolver
from structpred.solvers.exact.batch_search import (
    INFEASIBLE,
    OPTIMAL,
    STOPPED,
    SearchBatch,
    count_component_edges,
    count_component_factors,
    run_batch_search,
)
from structpred.solvers.exact.core_search.depth_first import search_core
from structpred.solvers.exact.core_search.elimination import build_core, restore_states, select_core
from structpred.solvers.exact.core_search.grouping import find_groups, list_terms
from structpred.solvers.exact.core_search.workspace import NO_INDEX, CoreWorkspace, create_workspace

_MIN_EDGES, _MAX_EDGES = 64, 1 << 15  # of a component; the general search suits a smaller one
_WORK_PER_EDGE = 4000  # an iteration of AD³ costs about 20


def search_cores(solver: ComponentSolver, components: Array) -> None:
    """Search those of `components` that consist mostly of implications."""
    problem = solver.problem
    edge_counts = count_component_edges(problem)[components]
    is_candidate = (edge_counts >= _MIN_EDGES) & (edge_counts <= _MAX_EDGES)
    if is_candidate.any():
        is_candidate &= _has_mostly_implications(problem)[components]
    if is_candidate.any():
        components = components[is_candidate]
        max_variables = np.diff(problem.subproblems.variables)[components].max()
        workspace = create_workspace(problem, max_variables, 2 * edge_counts[is_candidate].max())
        run_batch_search(solver, components, _WORK_PER_EDGE, _search_components, workspace)


def _has_mostly_implications(problem: Problem) -> Array:
    """Mask those components, if they have no fixed variable and only families that fit."""
    families, offsets = problem.factors.family_index, problem.subproblems
    is_implication = (families == AT_MOST_ONE) & (np.diff(problem.factors.start) == 2)
    is_candidate = 2 * count_component_factors(problem, is_implication) > np.diff(offsets.factors)
    if is_candidate.any():
        is_other = (families == OR_OUT) | (families > PAIR)
        is_candidate &= count_component_factors(problem, is_other) == 0
        is_candidate &= ~np.logical_or.reduceat(problem.fixed != FREE, offsets.variables[:-1])
    return is_candidate


@jit_kernel_without_allocation
def _search_components(batch: SearchBatch, workspace: CoreWorkspace, components: Array) -> None:
    for component in components:
        if load_acquire(batch.stop_flag, 0):
            return
        offsets, factors = batch.offsets, batch.factors
        variables = range(offsets.variables[component], offsets.variables[component + 1])
        indices = range(offsets.factors[component], offsets.factors[component + 1])
        group_count = find_groups(batch.scores, factors, variables, indices, workspace)
        term_count = list_terms(factors, indices, workspace)
        if term_count == NO_INDEX:
            continue
        groups, terms = workspace.groups[:group_count], workspace.terms[:term_count]
        core_count = select_core(groups, terms, workspace.core_offsets)
        if core_count <= 0 or 2 * core_count > group_count:
            continue
        build_core(groups, terms, core_count, workspace)
        score, is_complete = search_core(
            core_count, batch.tolerances[component], batch.work_limits[component], workspace
        )
        if score == -np.inf:
            batch.outcomes[component] = INFEASIBLE if is_complete else STOPPED
            continue
        batch.outcomes[component] = OPTIMAL if is_complete else STOPPED
        restore_states(groups, workspace)
        for v in variables:
            state = groups[workspace.variable_groups[v]].state
            batch.assignment[v] = workspace.on_masks[v] >> state & 1
