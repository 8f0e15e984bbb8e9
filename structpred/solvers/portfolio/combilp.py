"""CombiLP (Savchynskyy et al., 2013): exact search only where the relaxation is fractional.

The factors of that core are solved together, with the duals of the other factors subtracted from
the scores. Their optimum plus the others' dual terms is a bound. It meets the incumbent once the
core's solution agrees with the relaxation at the boundary; until then the core grows.
"""

from collections.abc import Callable, Iterator

import numpy as np

from structpred.arrays import Array
from structpred.problem.flat import Problem
from structpred.solvers.component_solver import ComponentSolver
from structpred.solvers.portfolio.incumbent import Incumbent
from structpred.solvers.search.depth_first import INTEGRAL_DISTANCE

SolveComponents = Callable[[ComponentSolver], Iterator[float]]  # yields work, as a method does

_MAX_CORE_FRACTION = 0.5  # of the edges; the other methods already search the whole
_WORK_PER_EDGE = 1e-7  # of building a core and its solver


def run_combilp(
    relaxation: ComponentSolver,
    solve_components: SolveComponents,
    incumbent: Incumbent,
) -> Iterator[float]:
    """`relaxation` has one component, on which AD³ has finished."""
    problem, state = relaxation.problem, relaxation.state
    variables, edge_factor = problem.factors.literals >> 1, relaxation.indexed_problem.edge_factor
    rounded, is_seed = state.relaxed > 0.5, np.abs(state.relaxed - 0.5) < INTEGRAL_DISTANCE
    is_core, work = np.zeros(len(state.dual_terms), bool), _WORK_PER_EDGE * len(variables)
    while True:
        previous_count = np.count_nonzero(is_core)
        is_core[edge_factor[is_seed[variables]]] = True
        is_core_edge = is_core[edge_factor]
        if is_core_edge.mean() > _MAX_CORE_FRACTION or np.count_nonzero(is_core) == previous_count:
            return
        core = _build_core(problem, state.duals, is_core, is_core_edge)
        solver, outer_bound = (
            ComponentSolver(core, incumbent.limits),
            state.dual_terms[~is_core].sum(),
        )
        yield from solve_components(solver)
        result, is_inner = solver.collect_result(), np.zeros(len(rounded), bool)
        incumbent.tighten_bound(outer_bound + result.bound[0])
        if result.score[0] == -np.inf:
            return
        is_inner[variables[is_core_edge]] = True
        is_changed = is_inner & (result.assignment != rounded)
        incumbent.offer_assignment(rounded ^ is_changed)
        yield work
        # The next core takes in every factor next to one that has a changed variable.
        is_touched = np.zeros(len(is_core), bool)
        is_touched[edge_factor[is_changed[variables]]] = True
        is_seed[variables[(is_touched & ~is_core)[edge_factor]]] = True


def _build_core(problem: Problem, duals: Array, is_core: Array, is_core_edge: Array) -> Problem:
    literals = problem.factors.literals[~is_core_edge]
    signed_duals = duals[~is_core_edge] * (1 - 2 * (literals & 1))
    scores = problem.scores - np.bincount(literals >> 1, signed_duals, len(problem.scores))
    return problem.extract_subproblem(0, np.flatnonzero(is_core))._replace(scores=scores)
