"""Iteration, time and thread limits of a solve, and the thread pool that observes them."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from structpred.arrays import Array
from structpred.factors.encoding import TimeLimitError
from structpred.jit.timer import read_clock

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_ITERATIONS = 2000
TASKS_PER_THREAD = 4  # for load balancing, where costs predict times only roughly

# The values of a stop flag
BEFORE_DEADLINE, PAST_DEADLINE, PAST_GRACE_PERIOD = range(3)

_POLL_SECONDS = 0.05
_DISTANT_SECONDS = 2.0


@dataclass(frozen=True)
class Limits:
    max_iterations: int
    deadline: float = float("inf")  # by `read_clock`
    threads: int = 1
    device: str | None = None  # the torch device that runs AD³; None for the compiled CPU solver
    work_limit: float = float("inf")  # for each subproblem: deterministic work, in about seconds
    # Gets, between the steps of a long solve, a function that returns the best result so far
    observer: Callable[[Callable[[], Any]], None] | None = None
    interrupted: threading.Event = field(default_factory=threading.Event)

    def get_remaining_seconds(self) -> float:
        return 0.0 if self.interrupted.is_set() else max(self.deadline - read_clock(), 0.0)

    def tighten_deadline(self, seconds: float) -> "Limits":
        return replace(self, deadline=min(self.deadline, read_clock() + seconds))

    def drop_distant_deadline(self) -> "Limits":
        """Return limits for a kernel so brief that starting a watchdog would be costly."""
        is_distant = _DISTANT_SECONDS < self.get_remaining_seconds() < np.inf
        return replace(self, deadline=np.inf) if is_distant else self

    def map_observed_results(self, transform: Callable[[Any], Any]) -> "Limits":
        """Return limits for an inner solve, whose results `transform` maps to those of this one."""
        observer = self.observer
        if observer is None:
            return self
        return replace(self, observer=lambda collect: observer(lambda: transform(collect())))

    def check_deadline(self) -> None:
        """Raise `TimeLimitError` if no time remains."""
        if self.get_remaining_seconds() == 0:
            raise TimeLimitError

    def iterate_until_deadline(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield `items`, and raise `TimeLimitError` if no time remains before one of them."""
        for item in items:
            self.check_deadline()
            yield item

    @contextmanager
    def start_watchdog(self, grace_seconds: float = 0.0) -> Iterator[Array]:
        """Yield a one-byte stop flag for kernels to poll.

        It becomes `PAST_DEADLINE` once no time remains, and `PAST_GRACE_PERIOD` `grace_seconds`
        later. Kernels cannot call `read_clock`, and their work counts predict time poorly.
        """
        is_expired = self.get_remaining_seconds() == 0
        stop_flag = np.array([PAST_DEADLINE if is_expired else BEFORE_DEADLINE], np.int8)
        if (grace_seconds == 0) if is_expired else (self.deadline == np.inf):
            yield stop_flag
            return
        finished = threading.Event()

        def wait_until_expired(limits: Limits) -> bool:
            while (seconds := limits.get_remaining_seconds()) > 0:
                if finished.wait(min(seconds, _POLL_SECONDS)):
                    return False
            return True

        def update_stop_flag() -> None:
            if wait_until_expired(self):
                stop_flag[0] = PAST_DEADLINE
                if wait_until_expired(Limits(0).tighten_deadline(grace_seconds)):
                    stop_flag[0] = PAST_GRACE_PERIOD

        watchdog = threading.Thread(target=update_stop_flag, daemon=True)
        try:
            watchdog.start()
            yield stop_flag
        finally:
            finished.set()
        watchdog.join()

    def wait_for_future(self, future: Future[Any]) -> bool:
        """Wait for `future`. Return False within `_POLL_SECONDS` of an interrupt."""
        try:
            while not wait([future], _POLL_SECONDS).done:
                if self.interrupted.is_set():
                    return False
        except KeyboardInterrupt:
            self.interrupted.set()
        return future.done()

    def map_items_in_threads(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Apply `function` to `items` on up to `threads` threads. Ctrl-C sets `interrupted`."""
        if self.threads == 1 or len(items) <= 1:
            return [function(item) for item in items]
        with ThreadPoolExecutor(self.threads) as executor:
            futures = [executor.submit(function, item) for item in items]
            for future in futures:
                self.wait_for_future(future)
            return [future.result() for future in futures]

    def map_slices(
        self,
        function: Callable[[Array], Result],
        items: Array,
        costs: Array,
        slices_per_thread: int,
    ) -> list[Result]:
        """Like `map_items_in_threads`, over non-empty slices of `items` of about equal total cost.

        Consecutive items go to one thread, which limits false sharing.
        """
        if self.threads == 1 or len(items) <= 1:
            return [function(items)] if len(items) else []
        slice_count, totals = slices_per_thread * self.threads, costs.cumsum()
        midpoints = totals - costs / 2
        boundaries = midpoints.searchsorted(totals[-1] / slice_count * np.arange(1, slice_count))
        slices = [chunk for chunk in np.split(items, boundaries) if len(chunk)]
        return self.map_items_in_threads(function, slices)


UNLIMITED = Limits(MAX_ITERATIONS)


def create_limits(max_iterations: int, time_limit: float | None, threads: int) -> Limits:
    """Validate the options of `solve`, and start the time limit. Raises `ValueError` if invalid."""
    for name, value, minimum in ("max_iterations", max_iterations, 0), ("threads", threads, 1):
        if not isinstance(value, (int, np.integer)) or value < minimum:
            raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    if time_limit is not None and not (isinstance(time_limit, Real) and float(time_limit) >= 0):
        raise ValueError(f"time_limit must be a number of seconds or None, not {time_limit!r}")
    limits = Limits(int(max_iterations), threads=int(threads))
    return limits if time_limit is None else limits.tighten_deadline(time_limit)
