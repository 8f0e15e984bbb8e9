"""Relaxation-enforced neighbourhood search (RENS; Berthold, 2014): fix the integral variables.

In a large component the fractional variables are few and disconnected. The resulting components
backtrack independently, and can run on separate threads.
"""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array, concatenate_ranges
from structpred.factors.base import FREE
from structpred.problem.flat import Problem
from structpred.solvers.admm.state import AdmmState, IndexedProblem, WarmStart
from structpred.solvers.search.depth_first import INTEGRAL_DISTANCE

_MAX_FACTOR_FRACTION = 0.5  # a restriction that keeps more is likely to stay connected


class RensSubproblem(NamedTuple):
    problem: Problem  # the component's variables, mostly fixed, and the factors of the free ones
    warm_start: WarmStart  # the component's duals and relaxation
    incumbent: Array  # the component's assignment, if it has one


def restrict_component(
    problem: Problem,
    indexed_problem: IndexedProblem,
    state: AdmmState,
    component: int,
    is_widened: bool,
    is_rins: bool,
) -> RensSubproblem | None:
    """Fix the integral variables of `component`. Return None if too many factors remain.

    `is_widened` also frees the variables that share a factor with a fractional one. `is_rins` also
    frees those on which the incumbent differs from the relaxation.
    """
    variables = slice(*indexed_problem.subproblems.variables[component : component + 2])
    first, last = indexed_problem.subproblems.factors[component : component + 2]
    relaxed, incumbent = state.relaxed[variables], state.assignment[variables]
    is_free = np.abs(relaxed - 0.5) <= INTEGRAL_DISTANCE
    if is_rins:
        is_free |= (relaxed > 0.5) != incumbent
    was_free = problem.fixed[variables] == FREE
    factors, edges = _find_factors(
        indexed_problem, variables.start + np.flatnonzero(is_free & was_free)
    )
    if is_widened:
        is_free[(indexed_problem.factors.literals[edges] >> 1) - variables.start] = True
        factors, edges = _find_factors(
            indexed_problem, variables.start + np.flatnonzero(is_free & was_free)
        )
    if len(factors) > _MAX_FACTOR_FRACTION * (last - first):
        return None
    scope_variables = indexed_problem.factors.literals[edges] >> 1
    edge_start = indexed_problem.edge_start
    singletons = scope_variables[edge_start[scope_variables + 1] - edge_start[scope_variables] == 1]
    is_free[singletons - variables.start] = True
    fixed = np.where(was_free & ~is_free, relaxed > 0.5, problem.fixed[variables])
    restricted = problem.extract_subproblem(component, factors)._replace(fixed=fixed)
    return RensSubproblem(restricted, WarmStart(state.duals[edges], relaxed), incumbent)


def _find_factors(problem: IndexedProblem, variables: Array) -> tuple[Array, Array]:
    """Return the factors incident to `variables`, in increasing order, and their edges."""
    is_found = np.zeros(len(problem.factors.family_index), bool)
    incident_edges = problem.edges[_expand_ranges(problem.edge_start, variables)]
    is_found[problem.edge_factor[incident_edges]] = True
    factors = np.flatnonzero(is_found)
    return factors, _expand_ranges(problem.factors.start, factors)


def _expand_ranges(starts: Array, indices: Array) -> Array:
    return concatenate_ranges(starts[indices], starts[indices + 1] - starts[indices])
