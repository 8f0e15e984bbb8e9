"""Intermediate solutions of a long solve, for the user's callback and the progress bar."""

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from structpred.batched_solution import BatchedSolution
from structpred.jit.timer import read_clock
from structpred.problem.limits import Limits
from structpred.solution import Solution

Callback = Callable[[Any], object]
IndexedSolutions = Iterable[tuple[int, Solution | BatchedSolution]]  # by the graphs' list indices

_SOLVING_RATIO = 10.0  # the least time of solving, for each unit spent on collecting solutions
_BAR_DELAY_SECONDS = 1.0
_RELATIVE_ROUNDING_ERROR = 1e-14  # between two evaluations of one assignment


class Reporter(AbstractContextManager["Reporter"]):
    """The observer of one call of `solve`. It passes on each graph's improvements."""

    def __init__(
        self, callback: Callback | None, shows_bar: bool, limits: Limits, cutoffs: list[float]
    ) -> None:
        self.has_stopped = False  # whether the callback asked for that
        self._callback, self._limits, self._cutoffs = callback, limits, cutoffs
        self._bar = _ProgressBar(limits) if shows_bar else None
        self._latest: dict[int, tuple[Any, Any]] = {}
        self._next_time, self._lock = 0.0, threading.Lock()

    def __call__(self, collect_solutions: Callable[[], IndexedSolutions]) -> None:
        with self._lock:
            if (started := read_clock()) >= self._next_time:
                solutions = collect_solutions()
                self._next_time = started + _SOLVING_RATIO * (read_clock() - started)
                self.report_solutions(solutions)

    def report_solutions(self, solutions: IndexedSolutions) -> None:
        for index, found in solutions:
            solution = (
                found.apply_cutoff(self._cutoffs[index]) if isinstance(found, Solution) else found
            )
            if self._bar:
                self._bar.show_solution(solution)
            should_call = self._record_improvement(index, solution) and not self.has_stopped
            if should_call and self._callback and self._callback(solution):
                self.has_stopped = True
                self._limits.interrupted.set()

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.close_display()

    def _record_improvement(self, index: int, solution: Solution | BatchedSolution) -> bool:
        """Rescaling solves several problems in turn, so a later result is not always better."""
        score, bound = _get_score_and_bound(solution)
        best_score, best_bound = self._latest.get(index, (-np.inf, np.inf))
        is_no_worse = score >= best_score - _RELATIVE_ROUNDING_ERROR * np.abs(best_score)
        is_better = np.all(is_no_worse) and np.any((score > best_score) | (bound < best_bound))
        if is_better:
            self._latest[index] = score, bound
        return bool(is_better)


class _ProgressBar:
    """The score and the bound on standard error, if that is a terminal and the solve is long."""

    def __init__(self, limits: Limits) -> None:
        self._started, self._display = read_clock(), None
        seconds = min(limits.get_remaining_seconds(), limits.work_limit)
        self._total_seconds = seconds if seconds < np.inf else None

    def show_solution(self, solution: Solution | BatchedSolution) -> None:
        if (seconds := read_clock() - self._started) < _BAR_DELAY_SECONDS:
            return
        self._display = display = self._display or self._open_display()
        score, bound = map(np.sum, _get_score_and_bound(solution))
        text = f"{seconds:.0f} s, score {score:.8g}, bound {bound:.8g}"
        display.update(display.task_ids[0], completed=seconds, description=text)

    def close_display(self) -> None:
        if self._display:
            self._display.stop()

    def _open_display(self) -> Any:
        from rich.console import Console  # slow to load
        from rich.progress import BarColumn, Progress

        console = Console(stderr=True)
        columns = "Solving", BarColumn(), "{task.description}"
        display = Progress(
            *columns,
            console=console,
            transient=True,
            disable=not console.is_terminal,
            redirect_stdout=False,
        )
        display.add_task("", total=self._total_seconds)
        display.start()
        return display


def _get_score_and_bound(solution: Solution | BatchedSolution) -> tuple[Any, Any]:
    if isinstance(solution, BatchedSolution):
        return solution.scores, solution.bounds
    return solution.score, solution.bound
