"""A cooling schedule for simulated annealing that knows neither a time limit nor a score scale.

It is a sequence of runs of growing length. Their temperatures come from the score gaps between the
current assignment and its neighbours, and their initial temperatures vary: a hot run is a restart,
and a cool one refines the assignment that it starts from.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array

_MIN_SLICE_SECONDS, _MAX_SLICE_SECONDS = 2e-4, 2e-2
_GAP_QUANTILES, _GAP_MULTIPLIERS = (0.05, 0.9), (0.1, 0.45)  # the lowest and highest temperature
_MIN_RELATIVE_GAP = 1e-9  # a smaller gap is a tie with a rounding error
_MIN_COOLING_RATIO = 3.0
# A run starts within this factor of the highest temperature, except for one in each period.
_HOT_RANGE, _COOL_RUN_PERIOD = 4.0, 4
# Where scores have several scales, most of a run is for the scale of its initial temperature.
_MAIN_COOLING_RATIO, _TAIL_FRACTION = 7.0, 0.3
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # its multiples modulo 1 are evenly spread


class CoolingSlice(NamedTuple):
    """A kernel call at the temperature `temperature × exp(-cooling_rate × work)`."""

    temperature: float
    cooling_rate: float
    work_limit: float


class CoolingSchedule:
    """Splits runs into slices, and counts their work in units of `seconds_per_work`.

    A run takes `run_fraction` of all the work before it, and at least `min_run_work`.
    """

    def __init__(self, min_run_work: float, run_fraction: float, seconds_per_work: float) -> None:
        self._min_run_work, self._run_fraction = min_run_work, run_fraction
        self._seconds_per_work = seconds_per_work
        self._total_work, self._run_count = 0.0, 0

    def add_work(self, work: float) -> float:
        """Count `work`, and return it in seconds."""
        self._total_work += work
        return work * self._seconds_per_work

    def iter_descent(self, work: float) -> Iterator[CoolingSlice]:
        """Yield slices at zero temperature."""
        return self._iter_slices(0.0, 0.0, work)

    def iter_run(self, gaps: Array) -> Iterator[CoolingSlice]:
        """Yield the slices of the next run, given a sample of finite score differences."""
        gaps = np.abs(gaps)
        gaps = gaps[gaps > _MIN_RELATIVE_GAP * gaps.max(initial=0.0)]
        if len(gaps) == 0:
            gaps = np.ones(1)
        lowest, highest = (np.quantile(gaps, _GAP_QUANTILES) * _GAP_MULTIPLIERS).tolist()
        ratio = _MIN_COOLING_RATIO * lowest / highest
        if self._run_count % _COOL_RUN_PERIOD < _COOL_RUN_PERIOD - 1:
            ratio = max(ratio, 1 / _HOT_RANGE)
        start = highest * ratio ** (self._run_count * _GOLDEN_RATIO % 1)
        middle = max(start / _MAIN_COOLING_RATIO, lowest)
        work = max(self._min_run_work, self._run_fraction * self._total_work)
        tail_work = work * _TAIL_FRACTION * min(math.log(middle / lowest), 1.0)
        self._run_count += 1
        yield from self._iter_slices(start, math.log(start / middle), work - tail_work)
        yield from self._iter_slices(middle, math.log(middle / lowest), tail_work)

    def _iter_slices(self, start: float, log_ratio: float, work: float) -> Iterator[CoolingSlice]:
        done = 0.0
        while work - done >= 1:
            seconds = self._total_work * self._seconds_per_work / 2
            seconds = min(max(seconds, _MIN_SLICE_SECONDS), _MAX_SLICE_SECONDS)
            work_limit = min(seconds / self._seconds_per_work, work - done)
            yield CoolingSlice(
                start * math.exp(-log_ratio * done / work), log_ratio / work, work_limit
            )
            done += work_limit
