"""Reuse of the duals of AD³ in a later solve, across changes to scores and factors."""

from collections.abc import Sequence

import numpy as np

from structpred.arrays import Array, compute_offsets
from structpred.graph import FactorGraph
from structpred.solution import Solution
from structpred.solvers.admm.state import WarmStart


def build_warm_start(graphs: Sequence[FactorGraph], solutions: Sequence[Solution]) -> WarmStart:
    """Build a warm start for the flattened `graphs`. New factors and variables start cold."""
    duals, relaxed = [np.empty(0)], []
    for graph, solution in zip(graphs, solutions, strict=True):
        duals_by_factor, previous_relaxed = _group_duals_by_factor(solution), solution.relaxed.array
        duals += [duals_by_factor.get(key, np.zeros(key[1])) for key in graph.factor_keys]
        relaxed.append(np.full(graph.size, 0.5))
        if previous_relaxed is not None:
            relaxed[-1][: len(previous_relaxed)] = previous_relaxed[: graph.size]
    return WarmStart(np.concatenate(duals), np.concatenate(relaxed))


def _group_duals_by_factor(solution: Solution) -> dict[tuple[int, int], Array]:
    result = solution.extract_result()
    offsets = compute_offsets([edge_count for _, edge_count in solution.factor_keys])
    duals = np.zeros(offsets[-1])
    duals[result.dual_edges] = result.duals
    return dict(zip(solution.factor_keys, np.split(duals, offsets[1:]), strict=False))
