"""The best and the k best non-projective trees, from the factor family's Chu-Liu-Edmonds."""

import heapq
import itertools

import numpy as np

from structpred.arrays import Array
from structpred.factors.arborescence import TREE, build_tree_layout
from structpred.factors.base import BEST, FREE, OFF, FactorView, call_best
from structpred.jit.decorators import jit_kernel_without_allocation


def find_best(
    size: int, is_single_root: bool, inputs: Array, lengths: Array, totals: Array, gradients: Array
) -> None:
    """Write each row's best score, and the indicators of its best tree."""
    endpoints = np.indices((size, size)).reshape(2, -1).T
    layout = build_tree_layout(size, endpoints, is_single_root, projective=False)
    factor = FactorView(layout, np.empty(0), np.empty(size * size, np.int8))
    _find_best(TREE.addresses[BEST], factor, size, inputs, lengths, totals, gradients)


@jit_kernel_without_allocation
def _find_best(
    address: int,
    factor: FactorView,
    size: int,
    inputs: Array,
    lengths: Array,
    totals: Array,
    gradients: Array,
) -> None:
    for row, length in enumerate(lengths):
        scores, tree, is_valid = inputs[row][: size * size], gradients[row][: size * size], True
        factor.layout[0] = length
        for head in range(size):
            for dependent in range(size):
                is_arc = head < length and 0 < dependent < length and head != dependent
                factor.state[head * size + dependent] = FREE if is_arc else OFF
                is_valid &= not is_arc or scores[head * size + dependent] < np.inf
        total = call_best(address, (factor, scores, tree)) if is_valid else np.nan
        for arc in range(len(tree)):
            tree[arc] = tree[arc] if total > -np.inf else 0.0
            total += scores[arc] if tree[arc] else 0.0
        totals[row] = total


def find_k_best(
    size: int, is_single_root: bool, inputs: Array, length: int, totals: Array, gradients: Array
) -> None:
    """Write one row's `len(totals)` best trees, by partitioning (Lawler, 1972).

    A region is the tuple of its required arcs and that of its forbidden ones.
    """
    heap: list[tuple[float, int, tuple[tuple[int, ...], tuple[int, ...]], Array]] = []
    regions: list[tuple[tuple[int, ...], tuple[int, ...]]] = [((), ())]
    serials = itertools.count()
    for rank in range(len(totals)):
        scores = np.tile(inputs[: size * size], (len(regions), 1))
        for region_scores, (required, forbidden) in zip(scores, regions, strict=True):
            arcs = np.array(required, int)
            region_scores.reshape(size, size)[:, arcs % size] = -np.inf
            region_scores[arcs], region_scores[list(forbidden)] = inputs[arcs], -np.inf
        best_scores, trees = np.empty(len(regions)), np.zeros_like(scores)
        find_best(size, is_single_root, scores, np.full(len(regions), length), best_scores, trees)
        for region, score, tree in zip(regions, best_scores, trees, strict=True):
            if score > -np.inf:
                heapq.heappush(heap, (-score, next(serials), region, tree.nonzero()[0]))
        if not heap:
            break
        cost, _, (required, forbidden), arcs = heapq.heappop(heap)
        totals[rank], gradients[rank, arcs] = -cost, 1.0
        free = sorted(set(arcs.tolist()) - set(required))
        regions = [((*required, *free[:i]), (*forbidden, arc)) for i, arc in enumerate(free)]
