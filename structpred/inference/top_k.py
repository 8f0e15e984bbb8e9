"""The k best assignments of a graph."""

from typing import Any, Literal, overload

import numpy as np

from structpred.graph import FactorGraph, check_one_graph
from structpred.inference.batched_top_k import BatchedRanking, rank_examples
from structpred.inference.lawler import rank_assignments
from structpred.jit.timer import read_clock
from structpred.solution import Solution
from structpred.solvers.registry import get_solver
from structpred.solvers.structure_solver import rank_structures, wrap_result


@overload
def top_k(
    graph: FactorGraph, k: int, solver: str = ..., *, batched: Literal[True], **options: Any
) -> BatchedRanking: ...
@overload
def top_k(graph: FactorGraph, k: int, solver: str = ..., **options: Any) -> list[Solution]: ...
def top_k(
    graph: FactorGraph,
    k: int,
    solver: str = "exact",
    *,
    batched: bool = False,
    time_limit: float | None = None,
    **options: Any,
) -> Any:
    """Find the `k` best assignments.

    If each example is a single structure, and there is no limit or option, its dynamic program
    lists them. Otherwise `solver` searches a partition of the assignments (Lawler, 1972).

    Args:
        graph: The graph to solve.
        k: The number of assignments.
        solver: As for `solve`, but not `"lp"`.
        batched: Whether the first axis of all variables indexes independent examples, each of
            which gets its own list.
        time_limit: Seconds for the whole call. A list that a limit cut short comes with a warning.
        **options: Other arguments of `solve`.

    Returns:
        Solutions, best first; fewer than `k` if there are no more. The bound of each holds for all
        assignments but those before it, so the status `"optimal"` proves its rank. With `batched`,
        a `BatchedRanking` of such lists.

    Raises:
        ValueError: If `k` is not an integer of at least 0, or `solver` returns no assignments.
    """
    check_one_graph("top_k", graph)
    if not isinstance(k, int | np.integer) or k < 0:
        raise ValueError(f"k must be an integer of at least 0, not {k!r}")
    method, started = get_solver(solver), read_clock()
    if not method.returns_assignment:
        raise ValueError(
            f"top_k needs assignments, which solver={solver!r} may not give; use 'ad3'"
        )
    is_direct = method.uses_dynamic_programs and k > 0 and time_limit is None and not options
    if not is_direct or (results := rank_structures(graph, int(k), batched)) is None:
        rank = rank_examples if batched else rank_assignments
        return rank(graph, k, solver, time_limit, options)
    seconds = (read_clock() - started) / max(len(results), 1)
    ranks: list[Any] = [wrap_result(graph, each, solver, batched, seconds) for each in results]
    return BatchedRanking(ranks, graph.inputs[0].target.shape[0]) if batched else ranks
