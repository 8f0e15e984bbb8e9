"""Running a specialised search on many small components at once, before AD³.

A training batch has dozens of components that each take microseconds to search, which is less
than a portfolio needs to start.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import ON
from structpred.problem.evaluation import evaluate_assignment
from structpred.problem.flat import FactorArrays, Problem, SubproblemOffsets
from structpred.result import BY_SEARCH
from structpred.solvers.admm.state import CLOSED
from structpred.solvers.component_solver import ComponentSolver

#: A component's outcome. `OPTIMAL` counts only if evaluation finds its assignment feasible.
SKIPPED, STOPPED, OPTIMAL, INFEASIBLE = range(4)

#: A counter that starts at the literal 0 makes Numba compile the functions that take it twice.
FIRST_INDEX: Any = np.int64(0)

_MAX_CHUNK_WORK = 1 << 27  # Ctrl-C is noticed between chunks
_TIE_TOLERANCE = 1e-13  # of the magnitude; rounding errors would otherwise hide ties


class SearchBatch(NamedTuple):
    """What a search kernel reads, followed by what it writes."""

    scores: Array
    fixed: Array
    factors: FactorArrays
    offsets: SubproblemOffsets
    tolerances: Array  # for each component: an improvement this small is a tie
    work_limits: Array  # for each component, in additions
    stop_flag: Array
    assignment: Array
    outcomes: Array


def count_component_edges(problem: Problem) -> Array:
    return np.diff(problem.factors.start[problem.subproblems.factors])


def count_component_factors(problem: Problem, is_counted: Array) -> Array:
    """Count each component's factors for which `is_counted` is True."""
    return np.add.reduceat(is_counted, problem.subproblems.factors[:-1], dtype=np.int64)


def run_batch_search(
    solver: ComponentSolver,
    components: Array,
    work_per_edge: int,
    kernel: Callable[[SearchBatch, Any, Array], None],
    workspace: Any,
) -> None:
    """Close the `components` whose search completes, and give the others its incumbent."""
    problem, work_limits = solver.problem, work_per_edge * count_component_edges(solver.problem)
    assignment, outcomes = problem.fixed == ON, np.full(len(work_limits), SKIPPED)
    arrays = problem.scores, problem.fixed, problem.factors, problem.subproblems
    tolerances = _TIE_TOLERANCE * solver.progress["magnitude"]
    chunk_indices = work_limits[components].cumsum() // _MAX_CHUNK_WORK
    with solver.limits.start_watchdog() as stop_flag:
        batch = SearchBatch(*arrays, tolerances, work_limits, stop_flag, assignment, outcomes)
        for chunk in np.split(components, np.flatnonzero(np.diff(chunk_indices)) + 1):
            kernel(batch, workspace, chunk)
    if (outcomes != SKIPPED).any():
        _merge_outcomes(solver, assignment, outcomes)


def _merge_outcomes(solver: ComponentSolver, assignment: Array, outcomes: Array) -> None:
    progress, state = solver.progress, solver.state
    scores = np.where(outcomes == SKIPPED, -np.inf, evaluate_assignment(solver.problem, assignment))
    is_better = scores > progress["score"]
    is_closed = (outcomes == INFEASIBLE) | ((outcomes == OPTIMAL) & (scores > -np.inf))
    variable_counts = np.diff(solver.problem.subproblems.variables)
    np.copyto(state.assignment, assignment, where=is_better.repeat(variable_counts))
    np.copyto(state.relaxed, state.assignment, where=is_closed.repeat(variable_counts))
    progress["score"][is_better] = scores[is_better]
    progress["step"][is_better | is_closed] = BY_SEARCH
    progress["bound"][is_closed] = progress["score"][is_closed]
    progress["phase"][is_closed] = CLOSED
