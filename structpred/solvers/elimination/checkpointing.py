"""Schedules that visit a bucket tree in reverse within a memory limit, by recomputing messages.

In postorder, the live messages form a stack. Messages at even depth grow it from the start of an
array and the others from the end, so that a bucket's output never overlaps its inputs. Checkpoints
are spaced roughly as in Griewank's (1992) binomial schedule.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array, compute_offsets
from structpred.solvers.elimination.bucket_tree import NO_PARENT, BucketTree

_MAX_RECOMPUTATION = 6  # forward passes' worth


class Step(NamedTuple):
    buckets: Array
    starts: Array | None  # where a forward step writes the messages; None for a reverse step


class CheckpointSchedule(NamedTuple):
    """The messages of the roots are at the start of the array, and are never overwritten."""

    steps: list[Step]
    message_capacity: int
    gradient_starts: Array  # for each bucket
    gradient_capacity: int


def build_full_schedule(tree: BucketTree) -> CheckpointSchedule:
    """Return the schedule that stores every message."""
    is_root = tree.parents == NO_PARENT
    offsets = np.count_nonzero(is_root) + compute_offsets(np.where(is_root, 0, tree.message_sizes))
    buckets, starts = np.arange(len(is_root)), np.where(is_root, is_root.cumsum() - 1, offsets[:-1])
    steps = [Step(buckets, starts), Step(buckets[::-1].copy(), None)]
    return CheckpointSchedule(steps, int(offsets[-1]), starts, int(offsets[-1]))


def build_schedule(
    tree: BucketTree, max_cells: float, has_gradient: bool
) -> CheckpointSchedule | None:
    """Return a schedule that stores at most `max_cells` floats, or None if it finds none."""
    if tree.message_sizes.sum(dtype=float) * (1 + has_gradient) <= max_cells:
        return build_full_schedule(tree)
    if tree.message_sizes.max() > max_cells / (1 + has_gradient):
        return None
    is_root, bucket_cells = tree.parents == NO_PARENT, tree.bucket_cells.astype(float)
    root_count, root_starts = int(is_root.sum()), is_root.cumsum() - 1
    sizes = np.where(is_root, 0, tree.message_sizes)
    stack = _MessageStack(tree.parents, sizes, root_starts)
    peak = root_count + stack.compute_heights(0, len(sizes))[1]
    capacity = int(max_cells) - has_gradient * peak
    if capacity < peak:
        return None
    steps, forward_cells, max_forward_cells = [], 0.0, _MAX_RECOMPUTATION * bucket_cells.sum()
    for step in stack.iter_steps(0, len(sizes), root_count, capacity):
        steps.append(step)
        forward_cells += 0 if step.starts is None else bucket_cells[step.buckets].sum()
        if forward_cells > max_forward_cells:
            return None
    gradient_starts = np.empty_like(sizes)
    step, _, _ = stack.plan_forward_step(0, len(sizes), root_count, peak)
    gradient_starts[stack.buckets] = step.starts
    return CheckpointSchedule(steps, capacity, gradient_starts, peak)


def _sort_in_postorder(parents: Array, sizes: Array) -> tuple[Array, Array]:
    """Return each bucket's position and depth. The subtree with the largest message is first."""
    parent_list, largest, lengths = parents.tolist(), sizes.tolist(), [1] * len(sizes)
    for bucket, parent in enumerate(parent_list):
        if parent != NO_PARENT:
            largest[parent] = max(largest[parent], largest[bucket])
            lengths[parent] += lengths[bucket]
    # The last entry of each list stands for NO_PARENT.
    positions, depths, stops = (
        [0] * len(sizes),
        [0] * (len(sizes) + 1),
        [len(sizes)] * (len(sizes) + 1),
    )
    for bucket in np.lexsort(
        (largest, -np.where(parents == NO_PARENT, len(sizes), parents))
    ).tolist():
        parent = parent_list[bucket]
        positions[bucket] = stops[bucket] = stops[parent] - 1
        stops[parent] -= lengths[bucket]
        depths[bucket] = depths[parent] + 1
    return np.array(positions), np.array(depths[:-1])


class _MessageStack:
    """The buckets in postorder. Methods take a range of positions and a range of free cells."""

    def __init__(self, parents: Array, sizes: Array, root_starts: Array) -> None:
        positions, depths = _sort_in_postorder(parents, sizes)
        self.buckets = positions.argsort()
        self.parents = np.append(positions, len(sizes))[parents[self.buckets]]
        self.sizes, self.root_starts = sizes[self.buckets], root_starts[self.buckets]
        self.is_left = depths[self.buckets] % 2 == 0

    def compute_heights(
        self, start: int, stop: int, mask: Array | bool = True
    ) -> tuple[Array, int]:
        """Return the live cells before each position and at `stop`, and their peak."""
        sizes = self.sizes[start:stop] * mask
        parents = np.minimum(self.parents[start:stop], stop) - start
        freed = np.bincount(parents, sizes, stop - start + 1)[:-1].astype(np.int64)
        heights = compute_offsets(sizes - freed)
        return heights, int((heights[:-1] + sizes).max())

    def plan_forward_step(
        self, start: int, stop: int, low: int, high: int
    ) -> tuple[Step, int, int]:
        """Compute messages, keeping only the live ones. Also return the range that is then free."""
        is_left = self.is_left[start:stop]
        left, right = (self.compute_heights(start, stop, mask)[0] for mask in (is_left, ~is_left))
        starts = np.where(is_left, low + left[:-1], high - right[:-1] - self.sizes[start:stop])
        return self._create_forward_step(start, stop, starts), low + left[-1], high - right[-1]

    def iter_steps(self, start: int, stop: int, low: int, high: int) -> Iterator[Step]:
        while self.sizes[start:stop].sum() > high - low:
            middle = self._choose_checkpoint(start, stop, high - low)
            step, *free_range = self.plan_forward_step(start, middle, low, high)
            yield step
            yield from self.iter_steps(middle, stop, *free_range)
            stop = middle
        yield self._create_forward_step(
            start, stop, low + compute_offsets(self.sizes[start:stop])[:-1]
        )
        yield Step(self.buckets[start:stop][::-1].copy(), None)

    def _create_forward_step(self, start: int, stop: int, starts: Array) -> Step:
        is_root = self.sizes[start:stop] == 0
        return Step(
            self.buckets[start:stop], np.where(is_root, self.root_starts[start:stop], starts)
        )

    def _choose_checkpoint(self, start: int, stop: int, free_cells: int) -> int:
        heights, peak = self.compute_heights(start, stop)
        totals = compute_offsets(self.sizes[start:stop])
        heights, before, after = heights[1:-1], totals[1:-1], totals[-1] - totals[1:-1]
        # From here on, all the remaining messages fit. That holds at least for the last one.
        last = int((heights + after <= free_cells).argmax())
        spare_count = (free_cells - peak) / self.sizes[start:stop].max()
        target = max(3 / (spare_count + 3) * totals[-1], min(free_cells, totals[-1] / 2))
        costs = np.abs(before - target) / totals[-1] + heights / free_cells
        costs[heights + peak > free_cells] = np.inf
        best = int(costs[: last + 1].argmin())
        return start + 1 + (best if costs[best] < np.inf else last)
