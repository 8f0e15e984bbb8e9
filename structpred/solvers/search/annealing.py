"""Simulated annealing over tables (Kirkpatrick, Gelatt and Vecchi, 1983), with crossover.

Each run starts from the elite assignment, and hands back those connected regions of its result
that are better. On a sparse graph, many short runs therefore add up to much more than the best.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from structpred.arrays import Array
from structpred.solvers.portfolio.incumbent import Incumbent
from structpred.solvers.search import table_moves
from structpred.solvers.search.cooling import CoolingSchedule, CoolingSlice

_SECONDS_PER_WORK = 1.5e-9
_PYTHON_WORK = 10_000  # of one kernel call, or a few NumPy calls
_EDGE_WORK = 10  # of evaluating an assignment on the problem
_RUN_FRACTION = 0.15
# In passes over the model
_MIN_RUN_PASSES, _DESCENT_PASSES, _CROSSOVER_PASSES, _INDEXING_PASSES = 20, 2, 50, 10
# After a run that ends infeasible: the growth of all penalties, and of the violated tables' besides
_PENALTY_GROWTH, _VIOLATED_PENALTY_GROWTH, _MAX_PENALTY_GROWTH = 1.25, 2.0, 1e5


def run_annealing(incumbent: Incumbent) -> Iterator[float]:
    """Improve `incumbent` without end, unless its problem has global factors or no tables."""
    model, _, global_factors = incumbent.tabulation
    if len(global_factors) == 0 and len(model.table_starts) > 0:
        yield from _TableAnnealer(incumbent).run_forever()


class _TableAnnealer:
    """A Markov chain, and the elite: the best assignment so far, which may be infeasible."""

    def __init__(self, incumbent: Incumbent) -> None:
        self.incumbent, self.model = incumbent, incumbent.tabulation.model
        self.index = table_moves.index_tables(self.model)
        self.chain = table_moves.create_chain(self.model, np.random.default_rng(0))
        self.pass_work = table_moves.estimate_pass_work(self.model)
        min_run_work = _MIN_RUN_PASSES * (self.pass_work + _PYTHON_WORK)
        self.schedule = CoolingSchedule(min_run_work, _RUN_FRACTION, _SECONDS_PER_WORK)
        ranges = self.index.max_scores - self.index.min_scores
        scales = np.append(ranges, np.abs(self.model.unary_scores))
        scales = scales[(scales > 0) & (scales < np.inf)]
        self.initial_penalty = 2 * scales.mean() if len(scales) else 1.0
        self.penalties = np.full(len(ranges), self.initial_penalty)
        self.elite = _find_best_states(self.model.unary_scores, self.model.state_offsets)
        self.merged_score = -np.inf  # the incumbent's, when the elite last took it in

    def run_forever(self) -> Iterator[float]:
        schedule, descent_work = self.schedule, _DESCENT_PASSES * self.pass_work
        yield schedule.add_work(_INDEXING_PASSES * (self.pass_work + _PYTHON_WORK))
        yield self._restart_from_elite()
        yield from self._run_slices(schedule.iter_descent(descent_work))
        while True:
            yield self._restart_from_elite()
            run = schedule.iter_run(self._compute_gaps())
            yield from self._run_slices(itertools.chain(run, schedule.iter_descent(descent_work)))
            self._raise_penalties()

    def _restart_from_elite(self) -> float:
        if self.incumbent.score > self.merged_score:
            states, self.merged_score = self.incumbent.states, self.incumbent.score
            assert states is not None
            self.elite, previous_elite = states, self.elite
            self._cross_with_elite(previous_elite)
        self.chain.states[:] = self.elite
        self.chain.floors[:] = self.index.min_scores - self.penalties
        table_moves.reset_chain(self.model, self.index, self.chain)
        return self.schedule.add_work(3 * self.pass_work + 15 * _PYTHON_WORK)

    def _compute_gaps(self) -> Array:
        """For each variable, the least non-zero change in score that another state would make."""
        scores, starts = self.chain.state_scores, self.model.state_offsets[:-1]
        current_scores = scores[starts + self.chain.states].repeat(self.model.state_counts)
        with np.errstate(invalid="ignore"):  # a variable may have only forbidden states
            gaps = np.abs(current_scores - scores)
        gaps = np.minimum.reduceat(np.where(gaps > 0, gaps, np.inf), starts)
        return np.append(gaps[gaps < np.inf], self.initial_penalty)

    def _run_slices(self, slices: Iterable[CoolingSlice]) -> Iterator[float]:
        uncrossed_work = 0
        for cooling_slice in slices:
            work = table_moves.run_sweeps(self.model, self.index, self.chain, *cooling_slice)
            uncrossed_work += work
            if uncrossed_work > _CROSSOVER_PASSES * (self.pass_work + _PYTHON_WORK):
                work, uncrossed_work = work + self._cross_with_elite(self.chain.states), 0
            yield self.schedule.add_work(work + _PYTHON_WORK)
        yield self.schedule.add_work(self._cross_with_elite(self.chain.best_states))

    def _cross_with_elite(self, donor: Array) -> int:
        """Improve the elite with parts of `donor`, and offer it. Return the work."""
        scratch = np.zeros((3, max(len(self.elite), len(self.penalties))), np.int32)
        gain, work = table_moves.cross_assignments(
            self.model, self.index, donor, self.elite, scratch
        )
        if gain > 0 or self.incumbent.score == -np.inf:
            if self.incumbent.offer_states(self.elite):
                self.merged_score = self.incumbent.score
            work += _EDGE_WORK * len(self.incumbent.problem.factors.literals) + 3 * _PYTHON_WORK
        return work

    def _raise_penalties(self) -> None:
        is_violated = self.model.table_scores[self.chain.cells] == -np.inf
        if is_violated.any():
            self.penalties *= _PENALTY_GROWTH * np.where(is_violated, _VIOLATED_PENALTY_GROWTH, 1)
            self.penalties = self.penalties.clip(max=_MAX_PENALTY_GROWTH * self.initial_penalty)


def _find_best_states(scores: Array, state_offsets: Array) -> Array:
    starts = state_offsets[:-1]
    maxima = np.maximum.reduceat(scores, starts).repeat(np.diff(state_offsets))
    best_indices = np.flatnonzero(scores == maxima)
    return best_indices[best_indices.searchsorted(starts)] - starts
