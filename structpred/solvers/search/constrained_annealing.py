"""Simulated annealing for problems with global factors, by moves that keep their constraints."""

from collections.abc import Iterable, Iterator
from itertools import cycle

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, ON
from structpred.factors.counting import AT_MOST_ONE, EXACTLY_ONE
from structpred.factors.matching import MATCHING
from structpred.factors.pair import PAIR
from structpred.factors.table import TABLE
from structpred.problem.flat import Problem
from structpred.solvers.portfolio.incumbent import Incumbent
from structpred.solvers.search.cooling import CoolingSchedule, CoolingSlice
from structpred.solvers.search.ejection_chains import run_moves
from structpred.solvers.search.flip_state import create_state, reset_state
from structpred.solvers.search.linear_rows import find_factors
from structpred.solvers.search.quadratic_model import QuadraticModel, build_quadratic_model
from structpred.solvers.search.swaps import find_assignment_grid, run_swaps

# Work is in nanoseconds.
_SECONDS_PER_WORK = 1.2e-9
_CALL_WORK, _RESET_WORK, _SETUP_WORK = 3e4, 2e5, 3e6  # in Python
_VARIABLE_WORK, _ENTRY_WORK, _EDGE_WORK = 200, 30, 8
_MIN_RUN_PASSES, _RUN_FRACTION = 10, 0.3
_GAP_GROUP_SIZE = 24  # most random moves are poor, so the best of several sets the temperatures
_OFFER_WORK_RATIO = 5  # of the search to the exact evaluation of its results
_MIN_COUPLINGS_PER_VARIABLE = 16


def run_constrained_annealing(incumbent: Incumbent) -> Iterator[float]:
    """Improve `incumbent` without end. It may have no assignment, and any factors."""
    model = build_quadratic_model(incumbent.problem)
    entry_count = len(model.couplings.indices) + 5 * len(model.columns.indices)
    yield (_SETUP_WORK + _ENTRY_WORK * entry_count) * _SECONDS_PER_WORK
    if len(model.free_variables):
        yield from _ConstrainedAnnealer(incumbent, model).run_forever()


def is_quadratic_assignment(problem: Problem) -> bool:
    """Whether `problem` couples each variable to many others, under matching constraints.

    Its relaxation is then large and loose, so local search should run before presolve and AD³.
    """
    size, (_, start, _, spans, _, _) = len(problem.scores), problem.factors
    if len(problem.factors.literals) < 2 * size:
        return False
    tables = spans[find_factors(problem, TABLE)]
    coupling_count = len(find_factors(problem, PAIR)) + (tables[:, 2] - tables[:, 1]).sum()
    if coupling_count < _MIN_COUPLINGS_PER_VARIABLE * size:
        return False
    set_count = 0.0  # the mean number of at-most-one sets that contain a variable
    for family, sets_per_edge in (EXACTLY_ONE, 1), (AT_MOST_ONE, 1), (MATCHING, 2):
        factors = find_factors(problem, family)
        set_count += sets_per_edge * (start[factors + 1] - start[factors]).sum() / size
    return bool(set_count > 1.5)


class _ConstrainedAnnealer:
    def __init__(self, incumbent: Incumbent, model: QuadraticModel) -> None:
        generator = np.random.default_rng(0)
        self.incumbent, self.model = incumbent, model
        self.state = create_state(model, generator)
        self.grid = find_assignment_grid(model, generator)
        self.status = self.state.status[0]
        oracle_work = int(model.oracle_works.sum())
        self.entry_work = _ENTRY_WORK * len(model.columns.indices)
        self.pass_work = _VARIABLE_WORK * len(model.fixed) + self.entry_work + oracle_work
        self.offer_work = _EDGE_WORK * len(model.factors.literals) + oracle_work + _CALL_WORK
        min_run_work = _MIN_RUN_PASSES * (self.pass_work + _RESET_WORK)
        self.schedule = CoolingSchedule(min_run_work, _RUN_FRACTION, _SECONDS_PER_WORK)
        self.penalty = _compute_penalty(model)
        self.offered_score, self.unoffered_work = 0.0, 0.0

    def run_forever(self) -> Iterator[float]:
        schedule = self.schedule
        yield self._restart_search(is_rounded=True)
        for is_rounded in cycle([False, True]):
            yield from self._run_slices(schedule.iter_descent(self.pass_work))
            gaps = self._sample_gaps()
            yield schedule.add_work(self._offer_best_values())
            yield self._restart_search(is_rounded)
            yield from self._run_slices(schedule.iter_run(gaps))

    def _restart_search(self, is_rounded: bool) -> float:
        """Start from the incumbent or, without one, from the rounded relaxation or from zeros.

        Zeros are the easier to repair where rounding leaves many inconsistent fragments.
        """
        state, fixed = self.state, self.model.fixed
        values, relaxed = self.incumbent.assignment, self.incumbent.relaxed
        self.offered_score = -np.inf if values is None else 0.0
        if values is None:
            is_on = relaxed > 0.5 if is_rounded and relaxed is not None else False
            values = np.where(fixed == FREE, is_on, fixed == ON)
        state.penalties[:] = self.penalty
        reset_state(self.model, state, values)
        work = run_moves(self.model, state, self.penalty, 0.0, 0.0, 0.0)
        return self.schedule.add_work(work + _RESET_WORK + 2 * self.entry_work)

    def _sample_gaps(self) -> Array:
        """Return recent score changes or, if no move was feasible, the variables' fields."""
        gaps = self.state.gaps[: self.status["gap_count"]]
        if len(gaps) == 0:
            return self.state.fields[self.model.free_variables]
        group_size = 1 if self.grid else min(_GAP_GROUP_SIZE, 1 + len(gaps) // 8)
        return np.minimum.reduceat(gaps, np.arange(0, len(gaps), group_size))

    def _run_slices(self, slices: Iterable[CoolingSlice]) -> Iterator[float]:
        for cooling_slice in slices:
            if self.grid and self.status["violated_count"] == 0:
                work = _CALL_WORK + run_swaps(self.grid, self.state, *cooling_slice)
            else:
                work = _CALL_WORK + run_moves(self.model, self.state, self.penalty, *cooling_slice)
            self.unoffered_work += work
            is_due = self.unoffered_work >= _OFFER_WORK_RATIO * self.offer_work
            if is_due or self.incumbent.assignment is None:
                work += self._offer_best_values()
            yield self.schedule.add_work(work)

    def _offer_best_values(self) -> float:
        """Offer the best assignment of this run if it is new, and return the work."""
        if self.status["best_score"] <= self.offered_score:
            return 0.0
        self.incumbent.offer_assignment(self.state.best_values)
        self.offered_score, self.unoffered_work = self.status["best_score"], 0.0
        return self.offer_work


def _compute_penalty(model: QuadraticModel) -> float:
    """A penalty that outweighs most flips. As a power of two, it keeps sums of equal ones equal."""
    factor_values = model.factors.values if len(model.opaque_factors) else np.empty(0)
    scores = np.concatenate([model.unary_scores, factor_values])
    largest = np.abs(scores[np.isfinite(scores)]).max(initial=0.0)
    offsets, _, couplings = model.couplings
    largest += np.abs(couplings).max(initial=0.0) * np.sqrt(np.diff(offsets).max())
    return float(2.0 ** np.ceil(np.log2(largest or 1.0) + 1))
