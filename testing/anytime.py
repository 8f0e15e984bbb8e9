"""Drivers for the anytime methods of the portfolio, without its scheduler."""

from structpred.problem.flattening import flatten_graphs
from structpred.solvers.portfolio.incumbent import Incumbent


def create_incumbent(graph):
    return Incumbent(flatten_graphs([graph]))


def run_method(method, incumbent, work_limit, target=float("inf")):
    """Run `method` until it has spent `work_limit` or reached `target`. Return each step's work."""
    steps = []
    for work in method(incumbent):
        steps.append(work)
        work_limit -= work
        if work_limit <= 0 or incumbent.score >= target:
            break
    return steps
