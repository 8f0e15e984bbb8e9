"""Belief propagation on growing mini-buckets, with bounds on the log-partition.

One run settles in one mode of the distribution. Restarts look for a second, and if it has weight,
the assignments are split on a variable that tells the modes apart.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.encoding import TimeLimitError
from structpred.inference.sum_product import bounds
from structpred.inference.sum_product.importance import refine_by_sampling
from structpred.inference.sum_product.junction_tree import MAX_STORED_CELLS
from structpred.inference.sum_product.propagation import (
    MAX_ITERATIONS,
    BeliefPropagation,
    MiniBuckets,
)
from structpred.inference.sum_product.regions import Beliefs, RegionModel, mix_beliefs
from structpred.problem.categorical import CategoricalModel
from structpred.problem.limits import UNLIMITED, Limits
from structpred.solvers.elimination.consistency import find_supported_states
from structpred.solvers.elimination.ordering import find_greedy_order
from structpred.solvers.elimination.restriction import restrict_model
from structpred.solvers.elimination.slices import run_slices

_FIRST_BUCKET_CELLS, _BUCKET_GROWTH = 64, 8
_MAX_ORDERED_MESSAGE_CELLS = 2.0**30  # past this width, a greedy order is slow and gains little
_MIN_ITERATIONS = 25  # a further run starts only if this many iterations fit
_ACCEPTED_RESIDUAL = 1e-3
_RESTART_COUNT, _RESTART_SHARE = 6, 0.25
_RESTART_SCORE = 3.0  # the scale of the log-beliefs that a restart begins with
_MAX_MODE_GAP = 5.0  # in log-partition
_MIN_MODE_DISTANCE = 0.7  # in some marginal
_PROPAGATION_SHARE = 0.7  # of the time and the work; bounds and sampling get the rest


class Estimate(NamedTuple):
    beliefs: Beliefs
    lower_bound: float  # on the log-partition
    upper_bound: float


class _Run(NamedTuple):
    beliefs: Beliefs
    log_beliefs: Array  # for the restricted states
    residual: float


def approximate_beliefs(
    model: RegionModel,
    is_kept: Array | None,
    max_work: float,
    limits: Limits,
    has_bounds: bool,
    initial: Beliefs | None = None,
) -> Estimate:
    """Estimate the beliefs within the arc-consistent states `is_kept`, or None if there are none.

    It stays within `max_work` and `limits`, but never skips a first run of linear cost. Given the
    `initial` beliefs of a mode, it looks for no other.
    """
    if is_kept is None:
        return Estimate(model.create_empty_beliefs(), -np.inf, -np.inf)
    search = _Search(model, is_kept, max_work, limits)
    best = search.run_first(initial)
    if initial is None and best.beliefs.log_partition > -np.inf:
        best, second = search.find_modes(best)
        if second is not None:
            modes = best.beliefs, second.beliefs
            return _split_modes(
                model, is_kept, (1 - _RESTART_SHARE) * max_work, limits, has_bounds, modes
            )
    best = search.grow_buckets(best)
    if best.beliefs.log_partition == -np.inf:
        return Estimate(best.beliefs, -np.inf, -np.inf)
    if has_bounds and not model.regions and limits.get_remaining_seconds() > 0:
        return search.bound_and_refine(best, limits)
    return Estimate(best.beliefs, -np.inf, np.inf)


def _split_modes(
    model: RegionModel,
    is_kept: Array,
    max_work: float,
    limits: Limits,
    has_bounds: bool,
    modes: tuple[Beliefs, Beliefs],
) -> Estimate:
    """Mix the estimates with and without the state that most favours the first mode."""
    tables, state = model.tables, (modes[0].unary - modes[1].unary).argmax()
    variable = tables.state_offsets.searchsorted(state, "right") - 1
    masks = np.array([is_kept, is_kept])
    masks[0, tables.state_offsets[variable] : tables.state_offsets[variable + 1]] = False
    masks[:, state] = True, False
    shares = limits.tighten_deadline(limits.get_remaining_seconds() / 2), limits
    first, second = (
        approximate_beliefs(
            model, find_supported_states(tables, mask), max_work / 2, share, has_bounds, mode
        )
        for mask, share, mode in zip(masks, shares, modes, strict=True)
    )
    return Estimate(
        mix_beliefs(first.beliefs, second.beliefs), *np.logaddexp(first[1:], second[1:])
    )


class _Search:
    """Runs of belief propagation that share an elimination order and a budget."""

    def __init__(self, model: RegionModel, is_kept: Array, max_work: float, limits: Limits) -> None:
        self._model, self._is_kept = model, is_kept
        self._spare_work = _PROPAGATION_SHARE * max_work
        self._sampling_work = (1 - _PROPAGATION_SHARE) * max_work
        self._restriction = restrict_model(model.tables, is_kept, should_share=True)
        self._is_free = self._restriction.list_state_indices(is_kept) >= 0
        self._tables, seconds = self._restriction.model, limits.get_remaining_seconds()
        self._limits = limits.tighten_deadline(_PROPAGATION_SHARE * seconds)
        self._order = _find_complete_order(self._tables, limits.tighten_deadline(seconds / 4))
        self.buckets = MiniBuckets(self._tables, self._order, _FIRST_BUCKET_CELLS)

    def run_first(self, initial: Beliefs | None) -> _Run:
        log_beliefs = None
        if initial is not None:
            log_beliefs = np.log(initial.unary[self._is_free].clip(min=1e-9))
        propagation = self._create_propagation(self.buckets, log_beliefs)
        iteration_count = np.clip(
            self._spare_work / propagation.work, _MIN_ITERATIONS, MAX_ITERATIONS
        )
        try:
            return self._run_propagation(propagation, int(iteration_count), self._limits)
        except TimeLimitError:
            return self._run_propagation(propagation, 1, UNLIMITED)

    def find_modes(self, first: _Run) -> tuple[_Run, _Run | None]:
        """Restart from the opposite beliefs, then from random ones. Return the two best modes."""
        runs, generator = [first], np.random.default_rng(0)
        spare_work = _RESTART_SHARE * self._get_remaining_work()
        with suppress(TimeLimitError):
            for restart in self._limits.iterate_until_deadline(range(_RESTART_COUNT)):
                start = (
                    generator.normal(size=self._is_free.sum())
                    if restart
                    else -first.beliefs.unary[self._is_free]
                )
                propagation = self._create_propagation(self.buckets, _RESTART_SCORE * start)
                if spare_work < MAX_ITERATIONS * propagation.work:
                    break
                runs.append(self._run_propagation(propagation, MAX_ITERATIONS, self._limits))
                spare_work -= propagation.iteration_count * propagation.work
        runs = [run for run in runs if run.residual <= _ACCEPTED_RESIDUAL] or [first]
        best, *others = sorted(runs, key=lambda run: -run.beliefs.log_partition)
        for run in others:
            is_distinct = (best.beliefs.unary - run.beliefs.unary).max() > _MIN_MODE_DISTANCE
            if (
                is_distinct
                and run.beliefs.log_partition > best.beliefs.log_partition - _MAX_MODE_GAP
            ):
                return best, run
        return best, None

    def grow_buckets(self, best: _Run) -> _Run:
        """Return the run on the largest affordable mini-buckets that converges as well as any."""
        max_cells = _FIRST_BUCKET_CELLS
        with suppress(TimeLimitError):
            while (
                best.beliefs.log_partition > -np.inf and self.buckets.copy_counts.max(initial=0) > 1
            ):
                self._limits.check_deadline()
                max_cells *= _BUCKET_GROWTH
                buckets = MiniBuckets(self._tables, self._order, max_cells)
                propagation = self._create_propagation(buckets, best.log_beliefs)
                iteration_count = min(self._get_remaining_work() / propagation.work, MAX_ITERATIONS)
                if iteration_count < _MIN_ITERATIONS or buckets.stored_cells > MAX_STORED_CELLS:
                    break
                run = self._run_propagation(propagation, int(iteration_count), self._limits)
                self.buckets = buckets
                best = run if run.residual <= max(best.residual, _ACCEPTED_RESIDUAL) else best
        return best

    def bound_and_refine(self, run: _Run, limits: Limits) -> Estimate:
        """Bound the log-partition, and correct it and the unary marginals by sampling."""
        buckets, beliefs, lower = self.buckets, run.beliefs, -np.inf
        with suppress(TimeLimitError):
            lower = bounds.compute_lower_bound(buckets, run.log_beliefs, limits)
        upper, unary_scores = bounds.compute_upper_bound(buckets, limits)
        if buckets.copy_counts.max(initial=0) <= 1:
            return Estimate(beliefs, lower, upper)
        max_work = min(self._sampling_work + self._spare_work, limits.get_remaining_seconds())
        estimate, unary = (
            (beliefs.log_partition, beliefs.unary[self._is_free]),
            beliefs.unary.copy(),
        )
        total, unary[self._is_free] = refine_by_sampling(
            buckets, unary_scores, estimate, max_work, limits
        )
        return Estimate(beliefs._replace(log_partition=total, unary=unary), lower, upper)

    def _get_remaining_work(self) -> float:
        return min(self._spare_work, self._limits.get_remaining_seconds())

    def _create_propagation(
        self, buckets: MiniBuckets, log_beliefs: Array | None
    ) -> BeliefPropagation:
        return BeliefPropagation(
            self._model, self._is_kept, self._restriction, buckets, log_beliefs
        )

    def _run_propagation(
        self, propagation: BeliefPropagation, iteration_count: int, limits: Limits
    ) -> _Run:
        beliefs = propagation.run_iterations(iteration_count, limits)
        self._spare_work -= propagation.iteration_count * propagation.work
        return _Run(beliefs, propagation.compute_log_beliefs(), propagation.residual)


def _find_complete_order(tables: CategoricalModel, limits: Limits) -> Array:
    """Return a min-fill order as far as it is narrow, and then the natural order."""
    order = np.arange(0)
    with suppress(TimeLimitError):
        search = find_greedy_order(tables, np.inf, _MAX_ORDERED_MESSAGE_CELLS)
        order = run_slices(search, limits).variables
    return np.concatenate([order, np.setdiff1d(np.arange(tables.variable_count), order)])
