"""CP-SAT as a method of the portfolio. It cannot be suspended, so it restarts with more work."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from structpred.problem.flat import Problem
from structpred.solvers.exact import cpsat
from structpred.solvers.portfolio.incumbent import Incumbent

_FIRST_WORK, _WORK_GROWTH = 0.25, 4.0
_MAX_BUDGET_FRACTION = 0.6  # of a finite work limit; local search needs the rest
_ENTRIES_PER_SPLIT = 4
_WORK_PER_ENTRY = 5e-6  # of encoding an edge or a score, and of loading it


def estimate_encoding_work(problem: Problem) -> float:
    _, low, high, repeats = problem.factors.spans.T
    sizes = np.diff(problem.factors.start)
    is_cubic = problem.get_family_mask("is_cubic")[problem.factors.family_index]
    cubic_count = _ENTRIES_PER_SPLIT * (sizes[is_cubic] ** 1.5).sum()
    return _WORK_PER_ENTRY * float(sizes.sum() + ((high - low) * repeats).sum() + cubic_count)


def run_cpsat(incumbent: Incumbent) -> Iterator[float]:
    """Each run takes the incumbent as its hint, and that incumbent's score as its cutoff."""
    encoding_work = estimate_encoding_work(incumbent.problem)
    work, budget = _FIRST_WORK + encoding_work, _MAX_BUDGET_FRACTION * incumbent.limits.work_limit
    # Several workers race, so their result within a work limit would not be reproducible.
    threads = incumbent.limits.threads if budget == np.inf else 1
    while budget > 2 * encoding_work + _FIRST_WORK:
        work = budget if budget < 2 * work else work
        limits = replace(incumbent.limits, work_limit=work - encoding_work, threads=threads)
        result = cpsat.maximize_score(incumbent.problem, limits, incumbent=incumbent.assignment)
        if result.score[0] > -np.inf:
            incumbent.offer_assignment(result.assignment)
        incumbent.tighten_bound(result.bound[0])
        if result.converged[0]:
            incumbent.mark_optimal()
        yield work
        work, budget = _WORK_GROWTH * work, budget - work
