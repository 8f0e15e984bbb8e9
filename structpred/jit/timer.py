"""The clock of time limits and reported times, which excludes compilation and lazy imports."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from numba.core import event


class _PauseTimer(event.Listener):
    """Accumulates the time during which at least one thread has paused the clock."""

    depth, start_time, paused_seconds = 0, 0.0, 0.0
    lock = threading.Lock()

    def on_start(self, _: Any) -> None:
        with self.lock:
            if self.depth == 0:
                self.start_time = time.perf_counter()
            self.depth += 1

    def on_end(self, _: Any) -> None:
        with self.lock:
            if self.depth == 1:
                self.paused_seconds += time.perf_counter() - self.start_time
            self.depth -= 1


_PAUSE_TIMER = _PauseTimer()
# Numba holds this lock both to compile and to load from its cache.
event.register("numba:compiler_lock", _PAUSE_TIMER)


def read_clock() -> float:
    """Return seconds on a monotonic clock that stops during compilation and `pause_clock`."""
    now = _PAUSE_TIMER.start_time if _PAUSE_TIMER.depth else time.perf_counter()
    return now - _PAUSE_TIMER.paused_seconds


@contextmanager
def pause_clock() -> Iterator[None]:
    """Stop `read_clock`, for all threads, during the `with` block. Pauses may nest or overlap."""
    _PAUSE_TIMER.on_start(None)
    try:
        yield
    finally:
        _PAUSE_TIMER.on_end(None)


@cache
def import_untimed(name: str) -> ModuleType:
    """Import the module `name` with the clock paused."""
    with pause_clock():
        return import_module(name)
