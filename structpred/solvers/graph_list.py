"""A list of graphs: joined into batches, shared among threads, and routed by what each needs."""

from dataclasses import replace
from itertools import pairwise
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import compute_offsets
from structpred.graph import FactorGraph
from structpred.problem.expansion import get_lazy_constraints
from structpred.problem.limits import Limits
from structpred.solution import Solution
from structpred.solvers.base import Solver
from structpred.solvers.batch import solve_batch, solve_examples
from structpred.solvers.row_generation import solve_by_row_generation
from structpred.solvers.structure_solver import solve_structures

# Graphs are joined up to this size, which still fits a processor cache
_MAX_BATCH_VARIABLES = 1 << 19
_MAX_DEVICE_BATCH_VARIABLES = 1 << 24


class GraphList(NamedTuple):
    """The graphs of one call, and how to solve them. The observer gets solutions by list index."""

    graphs: list[FactorGraph]
    previous: list[Solution]  # empty, or a warm start for each graph
    solver: Solver
    batched: bool

    def solve_graphs(self, limits: Limits) -> list[Any]:
        """Join the graphs into batches, and share the threads among those."""
        threads = limits.threads
        if limits.device is None:
            batches = self._split_into_batches(threads, _MAX_BATCH_VARIABLES)
            batch_threads = max(threads // (len(batches) or 1), 1)
            list_limits = limits
            batch_limits = limits if threads == 1 else replace(limits, threads=batch_threads)
        else:  # the device takes one batch at a time, and the threads share the host's search
            batches = self._split_into_batches(1, _MAX_DEVICE_BATCH_VARIABLES)
            list_limits, batch_limits = replace(limits, threads=1), limits
        solved = list_limits.map_items_in_threads(
            lambda batch: self._solve_interruptibly(batch, batch_limits), batches
        )
        return [solution for batch in solved for solution in batch]

    def _split_into_batches(self, threads: int, variable_count: int) -> list[range]:
        if len(self.graphs) <= 1 or not self.solver.supports_batching:
            return [range(i, i + 1) for i in range(len(self.graphs))]
        offsets = compute_offsets([graph.size + 1 for graph in self.graphs])
        count = threads * ceil(offsets[-1] / (threads * variable_count))  # as many for each thread
        batch_indices = offsets[:-1] * count // offsets[-1]
        boundaries = [0, *(np.flatnonzero(np.diff(batch_indices)) + 1).tolist(), len(self.graphs)]
        return [range(a, b) for a, b in pairwise(boundaries)]

    def _solve_interruptibly(self, batch: range, limits: Limits) -> list[Any]:
        """If Ctrl-C comes before there is anything to return, do only what is never skipped."""
        try:
            return self._route_graphs(batch, limits)
        except KeyboardInterrupt:
            if not self.solver.is_exact or limits.interrupted.is_set():
                raise
            limits.interrupted.set()
            return self._route_graphs(batch, limits)

    def _route_graphs(self, batch: range, limits: Limits) -> list[Any]:
        """Solve independent structures directly, then the explicit graphs, then the lazy ones."""
        solutions: dict[int, Any] = {}
        explicit: list[int] = []
        lazy: list[int] = []
        for i in batch:
            solutions[i] = solve_structures(self.graphs[i], self.solver, limits, self.batched)
            if solutions[i] is None:
                (lazy if get_lazy_constraints(self.graphs[i]) else explicit).append(i)
        if explicit:
            seconds = limits.get_remaining_seconds() * len(explicit) / (len(explicit) + len(lazy))
            explicit_limits = limits.tighten_deadline(seconds) if lazy else limits
            solve_explicit = solve_examples if self.batched else solve_batch
            solved = solve_explicit(*self._select_arguments(explicit, explicit_limits))
            solutions.update(zip(explicit, solved, strict=True))
        if lazy:
            generated = solve_by_row_generation(*self._select_arguments(lazy, limits), self.batched)
            solutions.update(zip(lazy, generated, strict=True))
        return list(solutions.values())

    def _select_arguments(
        self, indices: list[int], limits: Limits
    ) -> tuple[list[FactorGraph], list[Solution], Solver, Limits]:
        graphs = [self.graphs[i] for i in indices]
        previous = [self.previous[i] for i in indices] if self.previous else []
        limits = limits.map_observed_results(lambda solved: zip(indices, solved, strict=True))
        return graphs, previous, self.solver, limits
