"""Hybrid best-first search (Allouche et al., 2015): depth-first probes from the best open node."""

from collections.abc import Generator, Iterator
from heapq import heappop, heappush
from itertools import count

import numpy as np

from structpred.arrays import Array
from structpred.solvers.exact.soft_consistency.depth_first import ABANDONED
from structpred.solvers.exact.soft_consistency.tree_search import (
    NO_DECISIONS,
    UNLIMITED,
    TreeSearch,
)
from structpred.solvers.portfolio.incumbent import Incumbent

_FIRST_BACKTRACK_LIMIT = 4
_MIN_NODES_PER_DECISION = 10  # so that replaying the decisions of open nodes costs little
_MAX_STORED_DECISIONS = 1 << 20  # beyond these the search is depth first, which stores nothing
_PATH_OVERHEAD = 30  # the memory of a stored path's Python objects, in decisions
_RESTART_GAP_RATIO = 0.5
#: An optimistic cutoff turns large penalties into hard constraints, which propagate far better.
_ASPIRATION_RATIOS = 1 / 64, 1 / 8
_ASPIRATION_BACKTRACKS = 16


def run_branch_and_bound(incumbent: Incumbent) -> Iterator[float]:
    """Search the incumbent's tables until it is proved optimal, and tighten its bound meanwhile."""
    if len(incumbent.tabulation.global_factors):
        return
    search = TreeSearch(incumbent)
    is_open = yield from search.prepare_root()
    if is_open:
        # Easy models end here. For the others, a first cutoff tells dual ascent when to stop.
        search.report_bound(search.network.lower_bound)
        status = yield from search.explore_subtree(NO_DECISIONS, _FIRST_BACKTRACK_LIMIT)
        is_open = status == ABANDONED
    while is_open and (yield from search.strengthen_root()):
        is_open = yield from _search_best_first(search)
    search.report_bound()
    yield search.end_slice()


def _search_best_first(search: TreeSearch) -> Generator[float, None, bool]:
    """Return False when no node is open, or True when a much lower cutoff warrants a restart."""
    network, open_nodes, backtrack_limit = search.network, _OpenNodes(), _FIRST_BACKTRACK_LIMIT
    bound, decisions = network.lower_bound, NO_DECISIONS
    restart_cutoff = bound + _RESTART_GAP_RATIO * (network.cutoff - bound)
    for gap_ratio in _ASPIRATION_RATIOS:
        yield from search.probe_with_aspiration(gap_ratio, _ASPIRATION_BACKTRACKS)
    while bound < network.cutoff:
        search.report_bound(bound)
        if network.cutoff < restart_cutoff:
            return True
        min_node_count = network.node_count + _MIN_NODES_PER_DECISION * len(decisions)
        limit = UNLIMITED if open_nodes.stored_count > _MAX_STORED_DECISIONS else backtrack_limit
        if (yield from search.explore_subtree(decisions, limit)) == ABANDONED:
            frames = slice(1, network.depth)
            path = np.concatenate([decisions, network.decisions[frames]])
            open_nodes.add_path(path, np.maximum(network.frame_lower_bounds[frames], bound))
            if network.node_count < min_node_count:
                backtrack_limit *= 2
        bound, decisions = open_nodes.pop_best()
    return False


class _OpenNodes:
    """The unexplored branches of abandoned paths.

    Bounds grow along a path, so only the first unexplored branch of each needs to be in the heap.
    """

    def __init__(self) -> None:
        self.stored_count = 0
        self._heap: list[tuple[float, int, Array, Array, Array]] = []
        self._counter = count()

    def add_path(self, path: Array, bounds: Array) -> None:
        """Add the negation of each assignment among the last `len(bounds)` decisions of `path`."""
        start = len(path) - len(bounds)
        indices = np.flatnonzero(path[start:] & 1 == 0)
        self._push_first(path, start + indices, bounds[indices])

    def pop_best(self) -> tuple[float, Array]:
        """Return the lowest bound, or inf if no node is open, and the decisions of its node."""
        if not self._heap:
            return np.inf, NO_DECISIONS
        bound, _, path, indices, bounds = heappop(self._heap)
        self.stored_count -= len(path) + _PATH_OVERHEAD
        self._push_first(path, indices[1:], bounds[1:])
        decisions = path[: indices[0] + 1].copy()
        decisions[-1] += 1
        return bound, decisions

    def _push_first(self, path: Array, indices: Array, bounds: Array) -> None:
        if len(indices):
            self.stored_count += len(path) + _PATH_OVERHEAD
            heappush(self._heap, (float(bounds[0]), -next(self._counter), path, indices, bounds))
