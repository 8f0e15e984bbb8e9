"""Which methods a component gets, and their shares of the work."""

import numpy as np

from structpred.arrays import Array
from structpred.factors.table import TABLE
from structpred.problem.flat import BINARY_TABLE, EXACTLY_ONE, PAIR, Problem
from structpred.solvers.component_solver import FIRST_STAGE_ITERATIONS
from structpred.solvers.elimination.anytime import run_elimination
from structpred.solvers.exact import branch_and_bound, cpsat
from structpred.solvers.exact.knapsack import run_knapsack
from structpred.solvers.exact.soft_consistency import best_first
from structpred.solvers.exact.soft_consistency.neighborhoods import run_neighborhood_search
from structpred.solvers.exact.submodular import run_max_flow
from structpred.solvers.portfolio.cpsat_restarts import estimate_encoding_work, run_cpsat
from structpred.solvers.portfolio.incumbent import Incumbent
from structpred.solvers.portfolio.relaxation import Relaxation
from structpred.solvers.portfolio.scheduler import Allocation
from structpred.solvers.search.annealing import run_annealing
from structpred.solvers.search.constrained_annealing import (
    is_quadratic_assignment,
    run_constrained_annealing,
)
from structpred.solvers.search.expansion import run_expansion
from structpred.solvers.search.neighborhoods import run_region_elimination

MAX_TABLE_MODEL_VARIABLES = 30_000  # beyond these, AD³ goes before branch and bound

_HEAD_START_PASSES, _MAX_HEAD_START = 50, 0.3
_MAX_CPSAT_ENCODING_WORK = 0.25  # on tables; larger ones cost it hundreds of megabytes in vain


def select_methods(incumbent: Incumbent, relaxation: Relaxation) -> list[Allocation]:
    """At least one method is complete, so that a portfolio without a work limit ends in a proof."""
    has_global_factors = len(incumbent.tabulation.global_factors) > 0
    select = _select_for_global_factors if has_global_factors else _select_for_tables
    return [
        Allocation(run_max_flow, 4.0),
        Allocation(run_knapsack, 4.0),
        *select(incumbent, relaxation),
    ]


def mask_table_factors(problem: Problem) -> Array:
    """Mask the tables, the pairs, and the exactly-ones that categorical variables consist of."""
    is_table_family = np.zeros(len(problem.families) + 1, bool)
    is_table_family[[EXACTLY_ONE, PAIR, BINARY_TABLE, problem.get_family_index(TABLE)]] = True
    return is_table_family[problem.factors.family_index]


def _select_for_tables(incumbent: Incumbent, relaxation: Relaxation) -> list[Allocation]:
    problem = incumbent.problem
    # Branch and bound proves most table models in about the time of a few passes over them.
    was_deferred = relaxation.earlier_iterations < FIRST_STAGE_ITERATIONS
    pass_work = relaxation.solver.estimate_pass_work()[0] * was_deferred
    head_start = min(_HEAD_START_PASSES * pass_work + 3e-3, _MAX_HEAD_START)
    allocations = [
        Allocation(best_first.run_branch_and_bound, 1.0),
        Allocation(run_elimination, 0.5, head_start / 2),
        Allocation(relaxation.run_iterations, relaxation.compute_share, head_start),
        Allocation(run_annealing, 0.3, head_start + 1e-2),
        Allocation(run_neighborhood_search, 0.3, 0.1),
        Allocation(run_region_elimination, 0.15, 0.1),
        Allocation(run_expansion, 0.1, 0.1),
    ]
    if is_quadratic_assignment(problem):
        allocations.append(Allocation(run_constrained_annealing, 2.0, 1e-2))
    if cpsat.can_encode(problem) and estimate_encoding_work(problem) < _MAX_CPSAT_ENCODING_WORK:
        # Its LP and clause learning suit constraints, and seldom help on dense tables of scores.
        share, start_time = (0.2, 1.0) if mask_table_factors(problem).all() else (1.5, 0.1)
        allocations.append(Allocation(run_cpsat, share, start_time))
    return allocations


def _select_for_global_factors(incumbent: Incumbent, relaxation: Relaxation) -> list[Allocation]:
    problem, can_encode = incumbent.problem, cpsat.can_encode(incumbent.problem)
    allocations = [
        Allocation(relaxation.run_iterations, lambda: 2 * relaxation.compute_share()),
        Allocation(
            run_constrained_annealing, 4.0 if is_quadratic_assignment(problem) else 0.5, 2e-2
        ),
    ]
    # Trees and automata have large, weak encodings, but a few branches on AD³ usually suffice.
    has_projections = problem.get_family_mask("project")[problem.factors.family_index].all()
    share = 0.25 if can_encode and has_projections else 1.0
    allocations.append(Allocation(branch_and_bound.run_branch_and_bound, share, 2e-3))
    if can_encode:
        allocations.append(Allocation(run_cpsat, 1.5, 0.05 + estimate_encoding_work(problem)))
    return allocations
