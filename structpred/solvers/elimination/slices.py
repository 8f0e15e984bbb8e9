"""Long computations as generators that run in slices, and yield the work of each.

Work is a deterministic operation count, scaled to about seconds.
"""

from collections.abc import Generator, Iterator
from typing import TypeVar

from structpred.problem.limits import UNLIMITED, Limits

Result = TypeVar("Result")
Sliced = Generator[float, None, Result]

NEGLIGIBLE_WORK = 2e-3

_FIRST_SLICE_WORK, _MAX_SLICE_WORK = 3e-4, 1e-2


def iter_slice_limits() -> Iterator[float]:
    """Yield the work limits of successive slices."""
    work = _FIRST_SLICE_WORK
    while True:
        yield work
        work = min(2 * work, _MAX_SLICE_WORK)


def measure_slices(computation: Sliced[Result]) -> Sliced[tuple[Result, float]]:
    """Run `computation` slice by slice. Return its result and its total work."""
    total_work = 0.0
    while True:
        try:
            work = next(computation)
        except StopIteration as stop:
            return stop.value, total_work
        total_work += work
        yield work


def run_slices(computation: Sliced[Result], limits: Limits = UNLIMITED) -> Result:
    """Run `computation` to its end, and return its result.

    Raises `TimeLimitError` if `limits` expire, unless it needs at most `NEGLIGIBLE_WORK`.
    """
    work = 0.0
    try:
        while True:
            work += next(computation)
            if work > NEGLIGIBLE_WORK:
                limits.check_deadline()
    except StopIteration as stop:
        return stop.value
