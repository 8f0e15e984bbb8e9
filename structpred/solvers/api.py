"""`solve`: every solver behind one call."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal, overload

import numpy as np

from structpred.batched_solution import BatchedSolution
from structpred.graph import FactorGraph, list_graphs
from structpred.problem.limits import MAX_ITERATIONS, Limits, create_limits
from structpred.solution import Solution
from structpred.solvers.device.driver import resolve_device
from structpred.solvers.graph_list import GraphList
from structpred.solvers.initial import InitialValues, clamp_initial_values, keep_better_assignment
from structpred.solvers.portfolio.pipeline import AUTO
from structpred.solvers.registry import get_solver
from structpred.solvers.reporting import Callback, Reporter

_COMPLETION_WORK = 1.0  # for a partial initial assignment


@overload
def solve(
    graphs: FactorGraph, solver: str = ..., *, batched: Literal[False] = ..., **options: Any
) -> Solution: ...
@overload
def solve(
    graphs: Iterable[FactorGraph],
    solver: str = ...,
    *,
    batched: Literal[False] = ...,
    **options: Any,
) -> list[Solution]: ...
@overload
def solve(
    graphs: FactorGraph, solver: str = ..., *, batched: Literal[True], **options: Any
) -> BatchedSolution: ...
@overload
def solve(
    graphs: Iterable[FactorGraph], solver: str = ..., *, batched: Literal[True], **options: Any
) -> list[BatchedSolution]: ...
@overload
def solve(graphs: Any, solver: str = ..., *, batched: bool, **options: Any) -> Any: ...
def solve(  # type: ignore[misc]
    graphs: FactorGraph | Iterable[FactorGraph],
    solver: str = "auto",
    *,
    batched: bool = False,
    max_iterations: int = MAX_ITERATIONS,
    time_limit: float | None = None,
    threads: int = 1,
    warm_start: Solution | Sequence[Solution] | Sequence[BatchedSolution] | None = None,
    initial: InitialValues | Sequence[InitialValues] | None = None,
    device: Any = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> Any:
    """Find the best assignment of a graph, or of each graph of a list.

    Args:
        graphs: A graph, or a list of them.
        solver: `"auto"` searches until it has a proof or, without a `time_limit`, for about ten
            seconds a graph; `"exact"` has no such budget. `"lp"` solves the relaxation, and `"ad3"`
            also rounds it. `"cpsat"` hands the whole graph to CP-SAT, as an independent check.
        batched: Whether the first axis of all variables indexes independent examples, each of
            which gets its own status, score and bound.
        max_iterations: The limit on iterations of AD³, for each connected component.
        time_limit: Seconds for the whole call. The incumbent and the bound so far are returned,
            as they are when Ctrl-C stops `"exact"` or `"cpsat"`.
        threads: How many threads share the work.
        warm_start: An earlier solution for each graph, from before its scores or factors changed.
        initial: Values `{x: values}` to start from, for all or some variables, or a list with such
            a mapping for each graph. If they are feasible, the result scores at least as much.
        device: The torch device, such as `"cuda"`, that runs the iterations of AD³. None and
            `"cpu"` select the compiled CPU solver.
        callback: Called with a graph's solution whenever its score or bound improves. If it returns
            True, the call ends with the best solutions so far.
        progress: Whether a long solve shows a progress bar, if standard error is a terminal.

    Returns:
        A `Solution` or, with `batched`, a `BatchedSolution`; for a list, one for each graph.

    Raises:
        TypeError: If `graphs`, `warm_start` or `initial` holds another type.
        ValueError: If `solver` is unknown, a limit is out of range, or `device` is unusable or is
            given with `"cpsat"`; if `initial` has a wrong shape or state; with `batched`, if first
            axes differ or a factor joins examples.
    """
    method = get_solver(solver)
    limits = create_limits(max_iterations, time_limit, threads)
    if time_limit is None and method.work_limit < np.inf:
        limits = replace(limits, work_limit=method.work_limit)
    if device is not None:
        limits = replace(limits, device=resolve_device(device))
    if limits.device is not None and not method.supports_devices:
        raise ValueError(
            f'solver="{solver}" runs on the CPU, so device must be None, not {device!r}'
        )
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function of a solution, not {callback!r}")
    graph_list = list_graphs(graphs)
    cutoffs = [graph.score_cutoff for graph in graph_list]
    if batched and max(cutoffs, default=-np.inf) > -np.inf:
        raise ValueError("batched=True needs independent examples, but score_cutoff joins them")
    previous = [] if warm_start is None else _list_warm_starts(warm_start, len(graph_list))
    starts = [] if initial is None else _complete_initial(graph_list, initial, limits, batched)
    previous = _list_warm_starts(starts, len(starts)) if starts else previous
    reporter = Reporter(callback, progress, limits, cutoffs) if callback or progress else None
    with reporter or nullcontext():
        limits = replace(limits, observer=reporter) if reporter else limits
        solutions = GraphList(graph_list, previous, method, batched).solve_graphs(limits)
        solutions = list(map(keep_better_assignment, solutions, starts)) if starts else solutions
        if not batched:
            solutions = list(map(Solution.apply_cutoff, solutions, cutoffs))
        if reporter:
            reporter.report_solutions(enumerate(solutions))
    if limits.interrupted.is_set() and not (method.is_exact or (reporter and reporter.has_stopped)):
        raise KeyboardInterrupt
    return solutions[0] if isinstance(graphs, FactorGraph) else solutions


def _complete_initial(
    graphs: list[FactorGraph], initial: Any, limits: Limits, batched: bool
) -> list[Any]:
    """Solve each graph with its initial values clamped, within a small part of the limits."""
    limits = limits.tighten_deadline(limits.get_remaining_seconds() / 4)
    limits = replace(limits, work_limit=_COMPLETION_WORK, device=None)
    return GraphList(clamp_initial_values(graphs, initial), [], AUTO, batched).solve_graphs(limits)


def _list_warm_starts(warm_start: Any, graph_count: int) -> list[Solution]:
    is_single = isinstance(warm_start, Solution | BatchedSolution)
    items = [warm_start] if is_single or not isinstance(warm_start, Iterable) else warm_start
    previous = [
        item.merge_examples() if isinstance(item, BatchedSolution) else item for item in items
    ]
    if not all(isinstance(each, Solution) for each in previous):
        type_name = type(warm_start).__name__
        raise TypeError(f"warm_start must be a Solution or a list of them, not {type_name}")
    if len(previous) != graph_count:
        raise ValueError(f"warm_start has {len(previous)} solutions for {graph_count} graphs")
    return previous
