"""Elimination orders: greedy heuristics with randomised restarts (Kask et al., 2011)."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.problem.categorical import CategoricalModel
from structpred.solvers.elimination import fill_graph
from structpred.solvers.elimination.slices import Sliced, iter_slice_limits, measure_slices

WORK_PER_CELL = 1.5e-9  # of a bucket, in the max semiring

_WORK_PER_OPERATION = 1e-8
_SETUP_WORK = 3e-5
_NO_NOISE = np.ones(1)
_NOISE_LEVELS = 0.1, 0.5, 1.5


class EliminationOrder(NamedTuple):
    variables: Array
    bucket_cells: Array  # for each step: the joint state count of its variable and separator

    @property
    def cell_count(self) -> float:
        return float(self.bucket_cells.sum())


def find_greedy_order(
    model: CategoricalModel,
    max_cells: float,
    max_message_cells: float,
    rule: int = fill_graph.MIN_FILL,
    noise: Array = _NO_NOISE,
) -> Sliced[EliminationOrder]:
    """Eliminate by one heuristic. The order is partial if a whole one would exceed a limit."""
    state_counts = model.state_counts
    edge_capacity = 2 * len(model.scope_variables) + 256
    while True:
        graph = fill_graph.create_fill_graph(state_counts, edge_capacity)
        counters, remaining_cells, operation_count = graph.counters, float(max_cells), 0
        for work_limit in iter_slice_limits():
            remaining_cells = fill_graph.eliminate_greedily(
                graph,
                model.scope_offsets,
                model.scope_variables,
                rule,
                noise,
                remaining_cells,
                max(1.0, min(max_cells, max_message_cells)),
                operation_count + work_limit / _WORK_PER_OPERATION,
            )
            previous_count = operation_count
            operation_count = int(counters[fill_graph.OPERATION_COUNT])
            yield _SETUP_WORK + (operation_count - previous_count) * _WORK_PER_OPERATION
            if counters[fill_graph.STATUS] != fill_graph.RUNNING:
                break
        if counters[fill_graph.STATUS] != fill_graph.OUT_OF_LINKS:
            length = counters[fill_graph.ELIMINATED_COUNT] - (remaining_cells < 0)
            return EliminationOrder(graph.order[:length], graph.bucket_cells[:length])
        edge_capacity *= 4


def _iter_heuristics() -> Iterator[tuple[int, Array]]:
    # On a lattice, a sweep has about half the width of a greedy order.
    for rule in fill_graph.MIN_FILL, fill_graph.BREADTH_FIRST, fill_graph.NATURAL:
        yield rule, _NO_NOISE
    generator = np.random.default_rng(0)
    for restart in count():
        level = _NOISE_LEVELS[restart % len(_NOISE_LEVELS)]
        yield fill_graph.MIN_FILL, 1 + level * generator.random(1021)


def find_order(
    model: CategoricalModel,
    max_cells: float,
    max_message_cells: float,
    max_work: float = 0.0,
    work_per_cell: float = WORK_PER_CELL,
) -> Sliced[EliminationOrder | None]:
    """Return the cheapest order found, or None if each exceeds a limit.

    `max_cells` limits the total of all buckets, and `max_message_cells` each message.

    The search ends once it has spent a quarter of the work of eliminating in the best order, or
    once it has spent `max_work` and tried the deterministic heuristics.
    """
    best, work = None, 0.0
    for rule, noise in _iter_heuristics():
        is_worthwhile = best is None or 4 * work < best.cell_count * work_per_cell
        if not is_worthwhile or (work >= max_work and noise is not _NO_NOISE):
            break
        attempt = find_greedy_order(model, max_cells, max_message_cells, rule, noise)
        order, attempt_work = yield from measure_slices(attempt)
        work += attempt_work
        if len(order.variables) == model.variable_count:
            best, max_cells = order, order.cell_count
    return best
