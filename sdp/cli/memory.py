"""Process-wide memory settings, which only the commands may change, and out-of-memory errors."""

import gc
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from sdp.graphs.memory import pause_garbage_collection

_ALLOCATOR_FAILURE = re.compile("DefaultCPUAllocator|bad_alloc|out of memory")
#: The number of sentences between full garbage collections in a stream.
_COLLECTION_INTERVAL = 20_000

Item = TypeVar("Item")


def limit_onednn_caches() -> None:
    """Set defaults for the cache sizes that oneDNN reads at its first call.

    It caches code and buffers for every batch shape, over a gigabyte in an epoch. Smaller caches
    cost no measurable time.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "32")


@contextmanager
def collect_garbage_periodically(
    items: Iterator[Item], count_sentences: Callable[[Item], int]
) -> Iterator[Iterator[Item]]:
    """Pause automatic garbage collection, and yield an iterator over `items`.

    The iterator collects every `_COLLECTION_INTERVAL` sentences, which bounds a stream's memory.
    """

    def iterate_items() -> Iterator[Item]:
        pending_count = 0
        for item in items:
            if pending_count >= _COLLECTION_INTERVAL:
                gc.collect()
                pending_count = 0
            pending_count += count_sentences(item)
            yield item

    gc.freeze()  # the collections skip the objects of torch, Numba and the model
    try:
        with pause_garbage_collection():
            yield iterate_items()
    finally:
        gc.unfreeze()


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Convert torch's out-of-memory `RuntimeError` to `MemoryError`, which prints as one line."""
    try:
        yield
    except RuntimeError as error:
        if _ALLOCATOR_FAILURE.search(str(error)):
            raise MemoryError from error
        raise
