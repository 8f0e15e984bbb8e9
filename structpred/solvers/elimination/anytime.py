"""Elimination as a method of the portfolio."""

from collections.abc import Iterator

import numpy as np

from structpred.solvers.elimination.maximization import maximize_in_slices
from structpred.solvers.portfolio.incumbent import Incumbent

_MAX_CELLS = 2e10
_MAX_ORDERING_WORK = 0.1


def run_elimination(incumbent: Incumbent) -> Iterator[float]:
    """Solve the problem exactly if its treewidth is low. Global factors make the result a bound."""
    model, _, global_factors = incumbent.tabulation
    problem = incumbent.problem
    has_scores = problem.get_family_mask("get_score_indices")
    if has_scores[problem.factors.family_index[global_factors]].any():
        return
    maximum = yield from maximize_in_slices(model, _MAX_CELLS, _MAX_ORDERING_WORK)
    if maximum is not None:
        if maximum.score > -np.inf:
            incumbent.offer_states(maximum.states)
        incumbent.tighten_bound(maximum.score)
        if not len(global_factors) and incumbent.score > -np.inf:
            incumbent.mark_optimal()
