"""A FIFO queue of small integers without duplicates.

A deferred item is popped only after all undeferred items. Large factors are deferred, because a
long chain of implications would otherwise propagate them once for each implication.
"""

from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import cast_unsigned, jit_inline


class WorkQueue(NamedTuple):
    """Two linked lists in one array: each item's successor, then each list's tail and head."""

    links: Array


_ABSENT, _END = -1, -2
_HEAD, _DEFERRED_HEAD = -1, -3


def create_queue(size: int) -> WorkQueue:
    """Create an empty queue for the items `range(size)`."""
    return WorkQueue(np.full(size + 4, _ABSENT, np.int32))


@jit_inline
def has_undeferred_items(queue: WorkQueue) -> bool:
    return queue.links[_HEAD] >= 0


@jit_inline
def is_empty(queue: WorkQueue) -> bool:
    return queue.links[_HEAD] < 0 and queue.links[_DEFERRED_HEAD] < 0


@jit_inline
def push_item(queue: WorkQueue, item: int, deferred: bool = False) -> None:
    links, head = queue.links, _DEFERRED_HEAD if deferred else _HEAD
    if links[cast_unsigned(item)] == _ABSENT:
        links[head if links[head] < 0 else links[head - 1]] = item
        links[cast_unsigned(item)], links[head - 1] = _END, item


@jit_inline
def pop_item(queue: WorkQueue) -> Any:
    links, head = queue.links, _HEAD if has_undeferred_items(queue) else _DEFERRED_HEAD
    item = cast_unsigned(links[head])
    links[head], links[item] = links[item], _ABSENT
    return item
