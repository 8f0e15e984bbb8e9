"""Deterministic time sharing among the anytime methods of one component.

Work is counted in operations, and the methods exchange their results only between rounds. The
outcome therefore depends neither on the machine's load nor on the number of threads.
"""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from structpred.solvers.portfolio.incumbent import AnytimeMethod, Incumbent

_MIN_ROUND_WORK, _MAX_ROUND_WORK, _ROUND_GROWTH = 5e-4, 0.05, 0.25
_MIN_THREADED_WORK = 4e-3  # in a shorter round, starting threads costs more than it saves


class Allocation(NamedTuple):
    """A method, and how much of the portfolio's work it gets."""

    method: AnytimeMethod
    share: float | Callable[[], float]  # its work for each unit of the portfolio's clock
    start_time: float = 0.0  # on that clock; an easy component is solved before the costly set-ups


class Pause(float):
    """What a method yields instead of work, to let the others run for this long on the clock."""


class _Task:
    """A running method, with its own copy of the incumbent."""

    def __init__(self, allocation: Allocation, incumbent: Incumbent) -> None:
        self.incumbent = copy(incumbent)
        self.steps = allocation.method(self.incumbent)
        self.share, self.time = allocation.share, allocation.start_time
        self.is_finished = False

    def run_until(self, time: float) -> float:
        """Run steps until the task has had its share of `time`, and return their work."""
        total, incumbent = 0.0, self.incumbent
        while self.time < time and not incumbent.is_solved:
            if incumbent.limits.get_remaining_seconds() == 0:
                break
            work = next(self.steps, None)
            if work is None:
                self.is_finished = True
                break
            if isinstance(work, Pause):
                self.time += work
                continue
            share = self.share() if callable(self.share) else self.share
            total, self.time = total + work, self.time + work / share
        return total


def interleave_methods(incumbent: Incumbent, allocations: list[Allocation]) -> Iterator[float]:
    """Run the methods in rounds until `incumbent` is solved, and yield each round's work."""
    tasks, time = [_Task(allocation, incumbent) for allocation in allocations], 0.0
    while tasks and not incumbent.is_solved:
        duration = min(max(_ROUND_GROWTH * time, _MIN_ROUND_WORK), _MAX_ROUND_WORK)
        time = max(time, min(task.time for task in tasks)) + duration
        yield _run_round(incumbent, tasks, time, duration >= _MIN_THREADED_WORK)
        tasks = [task for task in tasks if not task.is_finished]


def _run_round(incumbent: Incumbent, tasks: list[_Task], time: float, use_threads: bool) -> float:
    for task in tasks:
        task.incumbent.merge_incumbent(incumbent)

    def run_task(task: _Task) -> float:
        return task.run_until(time)

    limits = incumbent.limits if use_threads else replace(incumbent.limits, threads=1)
    # On one thread `map` is lazy, and so skips the tasks after the first that finds a proof.
    works = (limits.map_items_in_threads if limits.threads > 1 else map)(run_task, tasks)
    total = 0.0
    for task, work in zip(tasks, works, strict=True):
        incumbent.merge_incumbent(task.incumbent)
        total += work
        if task.incumbent.is_solved:
            break
    return total
