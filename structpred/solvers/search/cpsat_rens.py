"""Relaxation-enforced neighbourhood search (RENS; Berthold, 2014), with CP-SAT as the solver.

It suits flows, which a dive rounds into dead ends and local moves cannot reroute: long before AD³
converges, its support holds a good path.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from structpred.factors.base import FREE
from structpred.solvers.exact import cpsat
from structpred.solvers.portfolio.cpsat_restarts import estimate_encoding_work
from structpred.solvers.portfolio.incumbent import Incumbent
from structpred.solvers.search.depth_first import INTEGRAL_DISTANCE

_SEARCH_WORK_RATIO = 5.0  # to the work of the encoding
_MAX_SEARCH_WORK, _MAX_ENCODING_WORK = 1.0, 2.0


def run_cpsat_rens(incumbent: Incumbent) -> Iterator[float]:
    """In one step, fix what `incumbent.relaxed` leaves integral, and optimise the rest."""
    problem, relaxed = incumbent.problem, incumbent.relaxed
    encoding_work = estimate_encoding_work(problem)
    # The other families, such as trees and automata, have encodings far larger than that estimate.
    is_compact = problem.get_family_mask("project") | problem.get_family_mask("is_one_hot")
    is_affordable = encoding_work <= _MAX_ENCODING_WORK
    if relaxed is None or not (is_affordable and is_compact[problem.factors.family_index].all()):
        return
    is_integral = (np.abs(relaxed - 0.5) > INTEGRAL_DISTANCE) & (problem.fixed == FREE)
    restricted = problem._replace(fixed=np.where(is_integral, relaxed > 0.5, problem.fixed))
    work = min(_SEARCH_WORK_RATIO * encoding_work, _MAX_SEARCH_WORK)
    result = cpsat.maximize_score(restricted, replace(incumbent.limits, work_limit=work, threads=1))
    if result.score[0] > -np.inf:  # its bound holds only for the restriction
        incumbent.offer_assignment(result.assignment)
    yield encoding_work + work
