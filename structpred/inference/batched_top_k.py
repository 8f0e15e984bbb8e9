"""The k best assignments of each example of a batch."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from structpred.arrays import Array, compute_offsets
from structpred.batched_solution import BatchedSolution
from structpred.graph import FactorGraph
from structpred.inference.lawler import run_lawler
from structpred.jit.timer import read_clock
from structpred.problem.examples import find_batch_axis
from structpred.result import create_unknown_result
from structpred.solution import BatchInfo, Solution, VariableValues, decode_states
from structpred.variables import Variables


class BatchedRanking(Sequence[list[Solution]]):
    """The result of `top_k` with `batched=True`.

    `ranking[i]` lists the solutions of example `i`, best first. `ranking[x]` has the axes
    `[rank, example, ...]`, and reads as padding where `ranking.scores[rank, example]` is `-inf`.

    Args:
        ranks: The solutions of each rank.
        example_count: The size of the batch.
    """

    def __init__(self, ranks: list[BatchedSolution], example_count: int) -> None:
        self.ranks, self.example_count = ranks, example_count

    @property
    def scores(self) -> Array:
        """The scores, of shape `[rank, example]`."""
        return np.reshape([rank.scores for rank in self.ranks], (len(self.ranks), len(self)))

    def __len__(self) -> int:
        return self.example_count

    @overload
    def __getitem__(self, key: int) -> list[Solution]: ...
    @overload
    def __getitem__(self, key: slice) -> list[list[Solution]]: ...
    @overload
    def __getitem__(self, key: Variables) -> Array: ...
    def __getitem__(self, key: int | slice | Variables) -> Any:
        if isinstance(key, Variables):
            values = [
                VariableValues(rank.graph_identity, rank.result.assignment, "")[key]
                for rank in self.ranks
            ]
            return decode_states(key, np.array(values, bool).reshape(len(values), *key.shape))
        if isinstance(indices := range(len(self))[key], range):
            return [self[index] for index in indices]
        return [rank[indices] for rank in self.ranks if rank[indices].has_assignment]

    def __repr__(self) -> str:
        return f"BatchedRanking(examples={len(self)}, ranks={len(self.ranks)})"


def build_ranking(
    graph: FactorGraph,
    assignments: Array,
    scores: Array,
    bounds: Array,
    tolerances: Array,
    solver: str,
    seconds: float,
) -> BatchedRanking:
    """Wrap `assignments[rank, variable]` and the arrays `[rank, example]` that describe them."""
    axis, keys = find_batch_axis(graph), graph.factor_keys[:]
    offsets = compute_offsets([graph.size]), compute_offsets([sum(count for _, count in keys)])
    info = BatchInfo(solver, False, seconds / max(len(scores), 1) / (graph.size + 1), *offsets)
    ranks = []
    for assignment, score, bound, tolerance in zip(
        assignments, scores, bounds, tolerances, strict=True
    ):
        result = create_unknown_result(graph.size, axis.example_count)._replace(
            assignment=assignment,
            score=score,
            bound=bound,
            converged=bound <= score + tolerance,
            tolerance=tolerance,
        )
        ranks.append(BatchedSolution(result, info, axis, graph.graph_identity, keys))
    return BatchedRanking(ranks, axis.example_count)


def rank_examples(
    graph: FactorGraph, k: int, solver: str, time_limit: float | None, options: dict[str, Any]
) -> BatchedRanking:
    """Find the `k` best assignments of each example of any graph."""
    started = read_clock()
    searches = run_lawler(graph, k, solver, time_limit, options | {"batched": True})
    shape = max((len(search.ranked) for search in searches), default=0), len(searches)
    assignments = np.zeros((shape[0], graph.size), bool)
    scores, bounds, tolerances = np.full(shape, -np.inf), np.empty(shape), np.zeros(shape)
    for example, search in enumerate(searches):
        bounds[:, example] = search.compute_unranked_bound()
        for rank, (solution, bound) in enumerate(search.list_ranked()):
            assignments[rank, search.variables] = search.get_values(solution)
            scores[rank, example], bounds[rank, example] = solution.score, bound
            tolerances[rank, example] = solution.tolerance
    seconds = read_clock() - started
    return build_ranking(graph, assignments, scores, bounds, tolerances, solver, seconds)
