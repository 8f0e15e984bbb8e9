"""Exact solution of submodular binary pairwise problems as minimum cuts."""

from collections.abc import Iterator

import numpy as np

from structpred.problem.evaluation import evaluate_assignment
from structpred.problem.flat import Problem
from structpred.problem.limits import Limits
from structpred.result import SolveResult
from structpred.solvers.exact.cut_problem import build_cut_problem
from structpred.solvers.exact.max_flow import compute_cut_capacity, iterate_flow
from structpred.solvers.portfolio.incumbent import Incumbent

_SECONDS_PER_FACTOR = 2e-8  # to build the network, or to evaluate an assignment
# Augmenting paths take quadratic time on long chains, which presolve eliminates in linear time.
_MAX_SECONDS_PER_FACTOR = 3e-6


def solve_submodular(problem: Problem, limits: Limits) -> SolveResult | None:
    """Solve `problem` by maximum flow. At the deadline, return the current cut and a bound.

    Returns None if it is not submodular and pairwise, is infeasible, or takes too much work.
    """
    if (cut := build_cut_problem(problem)) is None:
        return None
    budget = _MAX_SECONDS_PER_FACTOR * len(problem.factors.family_index)
    for work in iterate_flow(cut.network):
        budget -= work
        if cut.network.is_flow_maximal or limits.get_remaining_seconds() == 0:
            break
        if budget < 0:
            return None
    assignment = cut.extract_assignment()
    scores = evaluate_assignment(problem, assignment)
    if scores.min(initial=0.0) == -np.inf:
        return None
    is_maximal, zeros = cut.network.is_flow_maximal, np.zeros(len(scores), int)
    bounds = scores if is_maximal else scores + compute_cut_capacity(cut.network)
    converged = np.full(len(scores), is_maximal)
    return SolveResult(assignment, scores, bounds, converged, step=zeros, iterations=zeros)


def run_max_flow(incumbent: Incumbent) -> Iterator[float]:
    """An anytime method that solves a submodular pairwise problem, or proves it infeasible."""
    if (cut := build_cut_problem(incumbent.problem)) is None:
        return
    pass_work = _SECONDS_PER_FACTOR * len(incumbent.problem.factors.family_index)
    yield pass_work
    yield from iterate_flow(cut.network)
    incumbent.offer_assignment(cut.extract_assignment())
    incumbent.tighten_bound(incumbent.score)
    yield pass_work
