"""A parser's output, which callers read by sentence and writers by batch."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from inspect import GEN_CREATED, getgeneratorstate
from itertools import chain, islice, tee
from typing import Any

#: The graphs of consecutive sentences, by task.
TaskBatches = Mapping[str, Iterable[Any]]


class BatchStream(Iterator[dict[str, Any]]):
    """Yields each sentence's graphs by task. A writer may consume `batches` instead."""

    def __init__(self, batches: Generator[TaskBatches, None, None]) -> None:
        self.batches = batches
        self._rows = (row for batch in batches for row in iterate_rows(batch))

    def __next__(self) -> dict[str, Any]:
        return next(self._rows)

    def close(self) -> None:
        """Close the input, as a generator's `close` does."""
        self._rows.close()
        self.batches.close()

    @property
    def is_started(self) -> bool:
        return getgeneratorstate(self._rows) != GEN_CREATED


def iterate_rows(batch: TaskBatches) -> Iterator[dict[str, Any]]:
    """Yield each sentence's graphs by task."""
    tasks = list(batch)
    return (dict(zip(tasks, row, strict=True)) for row in zip(*batch.values(), strict=True))


def map_groups(
    transform: Callable[[Iterator[Any]], Iterator[Any]], groups: Iterable[Sequence[Any]]
) -> Iterator[list[Any]]:
    """Pass the items of all `groups` through one call of `transform`, and regroup its results.

    `transform` yields one result for each item, and may read ahead to form batches.
    """
    output_groups, input_groups = tee(groups)
    results = transform(chain.from_iterable(input_groups))
    return (list(islice(results, len(group))) for group in output_groups)
