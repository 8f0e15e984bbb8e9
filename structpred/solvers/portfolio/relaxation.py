"""AD³ and its rounding as one method of a portfolio, and the reduced costs that it leaves."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from structpred.factors.base import FREE
from structpred.problem.flat import Problem
from structpred.result import BY_SEARCH, create_result
from structpred.solvers.admm.state import CLOSED, RUNNING
from structpred.solvers.component_search import improve_incumbents, search_components
from structpred.solvers.component_solver import ComponentSolver
from structpred.solvers.portfolio.combilp import SolveComponents, run_combilp
from structpred.solvers.portfolio.incumbent import Incumbent
from structpred.solvers.portfolio.scheduler import Pause
from structpred.solvers.search.cpsat_rens import run_cpsat_rens
from structpred.solvers.search.depth_first import INTEGRAL_DISTANCE, SearchOptions

PROOF_OPTIONS = SearchOptions(20.0, 1e5, should_repair=True, should_prove=True)
_RINS_OPTIONS = SearchOptions(200.0, 1e5, should_repair=True, should_prove=False)

_FIRST_SLICE_ITERATIONS, _MAX_SLICE_WORK = 8, 0.02
_TIGHT_SHARE, _LOOSE_SHARE = 4.0, 0.5
_MAX_TIGHT_FRACTION = 0.1  # of the variables, that are fractional
_STEP_WORK = 1e-4  # of the calls around a kernel
_FIRST_ROUNDING_ITERATION, _ROUNDING_GROWTH = 96, 4
_MAX_RESTART_FRACTION = 0.6  # of the variables that reduced-cost fixing leaves free
_FIRST_FIXING_WORK = 0.05
_FIXING_WORK_RATIO = 10.0  # of the other work to that of reduced-cost fixing
_FIXING_GAP_DECAY = 0.7  # from one attempt to the next
_CPSAT_DELAY = 0.04  # branch and bound proves a small component before CP-SAT would have started


class Relaxation:
    """The relaxation of one component, given a solver that has only that component."""

    def __init__(
        self, solver: ComponentSolver, solve_components: SolveComponents, earlier_iterations: int
    ) -> None:
        self.solver, self._solve_components = solver, solve_components
        self.earlier_iterations = earlier_iterations
        self.progress = solver.progress.view(np.recarray)[0]
        self._fixing_gap, self._next_fixing_work = np.inf, _FIRST_FIXING_WORK

    @property
    def is_running(self) -> bool:
        limit = self.solver.limits.max_iterations
        return bool(self.progress.phase == RUNNING and self.progress.iterations < limit)

    def compute_share(self) -> float:
        """A relaxation that is integral almost everywhere is the shortest way to a proof."""
        fraction = np.mean(np.abs(self.solver.state.relaxed - 0.5) < INTEGRAL_DISTANCE)
        return _TIGHT_SHARE if fraction < _MAX_TIGHT_FRACTION else _LOOSE_SHARE

    def run_iterations(self, incumbent: Incumbent) -> Iterator[float]:
        """Resume AD³ with a rounding now and then, and finish with a search around its solution."""
        solver, component = self.solver, np.arange(1)
        count = min(_FIRST_SLICE_ITERATIONS, _MAX_SLICE_WORK / 8 / solver.estimate_pass_work()[0])
        rounding_iteration = _FIRST_ROUNDING_ITERATION
        while self.is_running:
            until = int(self.progress.iterations + max(count, 2))
            work = self._run_step(incumbent, partial(solver.run_iterations, component, until))
            count *= min(_MAX_SLICE_WORK / work, 1.5)
            yield work
            if until >= rounding_iteration:
                rounding_iteration *= _ROUNDING_GROWTH
                yield self._run_step(incumbent, partial(search_components, solver, PROOF_OPTIONS))
        yield from run_combilp(solver, self._solve_components, incumbent)
        yield self._run_step(incumbent, partial(search_components, solver, PROOF_OPTIONS))
        yield self._run_step(incumbent, partial(improve_incumbents, solver, _RINS_OPTIONS))
        if len(incumbent.tabulation.global_factors):
            incumbent.relaxed = solver.state.relaxed.clip(0.0, 1.0)
            if incumbent.assignment is not None:
                yield Pause(_CPSAT_DELAY)
            yield from run_cpsat_rens(incumbent)

    def try_fixing(self, incumbent: Incumbent, total_work: float) -> tuple[Problem | None, float]:
        """Return a much smaller problem with the same optimum, or None, and the work spent."""
        gap = self.progress.bound - incumbent.score
        if gap >= _FIXING_GAP_DECAY * self._fixing_gap or total_work < self._next_fixing_work:
            return None, 0.0
        # The margin keeps the incumbent feasible, so that it can start the smaller problem.
        cutoff = incumbent.score - incumbent.tolerance - np.spacing(abs(incumbent.score))
        previous_work = self.solver.measure_work()[0]
        fixed = self.solver.fix_by_reduced_cost(cutoff, total_work / 2)
        work = float(_STEP_WORK + self.solver.measure_work()[0] - previous_work)
        self._fixing_gap = gap
        self._next_fixing_work = total_work + _FIXING_WORK_RATIO * work
        if fixed is None:
            incumbent.tighten_bound(incumbent.score)
            return None, work
        problem = incumbent.problem
        is_smaller = (fixed == FREE).sum() <= _MAX_RESTART_FRACTION * (problem.fixed == FREE).sum()
        return (problem._replace(fixed=fixed) if is_smaller else None), work

    def export_results(self, incumbent: Incumbent) -> None:
        if self.progress.score > incumbent.score:
            incumbent.offer_assignment(self.solver.state.assignment > 0.5)
        incumbent.tighten_bound(self.progress.bound)
        if self.progress.phase == CLOSED:
            incumbent.mark_optimal()

    def _run_step(self, incumbent: Incumbent, run_kernel: Callable[[], None]) -> float:
        """Exchange results with `incumbent` around a call of the solver, and return the work."""
        if incumbent.score > self.progress.score:
            result = create_result(incumbent.assignment, incumbent.score, np.inf, converged=False)
            self.solver.merge_result(0, result, BY_SEARCH)
        previous_work = self.solver.measure_work()[0]
        run_kernel()
        self.export_results(incumbent)
        return float(_STEP_WORK + self.solver.measure_work()[0] - previous_work)
