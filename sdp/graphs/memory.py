"""Interning of repeated values, and control of the garbage collector for the commands."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_MAX_CACHE_SIZE, _MAX_KEY_LENGTH = 1 << 17, 200
_DISABLED_THRESHOLD = 1 << 30


class BoundedCache(dict[Any, Any]):
    """Memoises `factory(key)`, and is cleared when full. Corpora repeat words, labels and arcs."""

    def __init__(self, factory: Callable[[Any], Any]) -> None:
        self.factory = factory

    def __missing__(self, key: Any) -> Any:
        if len(self) >= _MAX_CACHE_SIZE:
            self.clear()
        value = self.factory(key)
        if len(key) <= _MAX_KEY_LENGTH:
            self[key] = value
        return value


#: Returns the canonical instance of a string.
intern_string = BoundedCache(str).__getitem__


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Suspend collection of the older generations, which would rescan a growing corpus.

    The youngest generation is still collected. That is cheap, as it is in the CPU cache, and it
    untracks tuples of strings. The thresholds are process-wide, so only a command's `main` may use
    this.
    """
    thresholds = gc.get_threshold()
    if thresholds[1] == _DISABLED_THRESHOLD:  # an outer call or another thread restores them
        yield
        return
    gc.set_threshold(thresholds[0], _DISABLED_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
