"""A complete search for one component, by whichever method accepts its factors."""

from structpred.problem.flat import Problem
from structpred.problem.limits import Limits
from structpred.result import UNKNOWN_RESULT, SolveResult
from structpred.solvers.exact import cpsat
from structpred.solvers.exact.branch_and_bound import run_branch_and_bound
from structpred.solvers.portfolio.incumbent import Incumbent


def run_complete_search(problem: Problem, limits: Limits, any_point: bool = False) -> SolveResult:
    """Search by CP-SAT or, if a factor has no encoding, by branch and bound on AD³."""
    if limits.get_remaining_seconds() == 0:
        return UNKNOWN_RESULT
    if cpsat.can_encode(problem):
        return cpsat.maximize_score(problem, limits, any_point)
    incumbent, total_work = Incumbent(problem, limits), 0.0
    for work in run_branch_and_bound(incumbent):
        total_work += work
        is_stopped = total_work >= limits.work_limit or limits.get_remaining_seconds() == 0
        if is_stopped or (any_point and incumbent.assignment is not None):
            break
    return incumbent.build_result()
