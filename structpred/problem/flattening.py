"""Conversion of `FactorGraph` objects to one `Problem`."""

from collections.abc import Sequence

import numpy as np

from structpred.arrays import Array, compute_offsets
from structpred.factors.base import FREE, FactorGroup
from structpred.graph import FactorGraph
from structpred.jit.decorators import jit_kernel_without_allocation
from structpred.problem.expansion import expand_lazy_constraints
from structpred.problem.flat import CORE_FAMILIES, PAIR, FactorArrays, Problem, SubproblemOffsets

_CONCATENATED = np.arange(0)  # in place of the `value_starts` of a group that has none


def flatten_graphs(graphs: Sequence[FactorGraph]) -> Problem:
    """Concatenate `graphs` into one problem. It may share arrays with them, so do not modify it."""
    graphs = [expand_lazy_constraints(graph) for graph in graphs]
    first_variable = compute_offsets([graph.size for graph in graphs])
    groups: list[FactorGroup] = []
    first_group = [0]
    for graph in graphs:
        for record in graph.factor_records:
            groups += record.factor_groups
        first_group.append(len(groups))
    families, sizes = [group.family for group in groups], [group.sizes for group in groups]
    index_of = {family: i for i, family in enumerate(dict.fromkeys([*CORE_FAMILIES, *families]))}
    group_families = np.fromiter(map(index_of.__getitem__, families), np.int32, len(groups))
    counts = np.fromiter(map(len, sizes), np.int64, len(groups))
    group_offsets = compute_offsets(counts)
    start = np.concatenate([[0], *sizes], dtype=np.int64, casting="unsafe")
    np.add.accumulate(start, out=start)
    first_factor = group_offsets[first_group]
    literals = _concatenate_arrays([group.literals for group in groups], np.int32)
    if len(graphs) > 1:
        literals = literals.copy() if len(groups) == 1 else literals
        _shift_literals(literals, start[first_factor], first_variable)
    data_groups = [
        (groups[i], group_offsets[i]) for i, k in enumerate(group_families.tolist()) if k >= PAIR
    ]
    data = _concatenate_factor_data(data_groups, len(start) - 1)
    factors = FactorArrays(group_families.repeat(counts), start, literals, *data)
    scores = _concatenate_arrays(
        [entry.scores.values for graph in graphs for entry in graph.variable_records], float
    )
    fixed = np.full(len(scores), FREE, np.int8)
    return Problem(
        scores, fixed, factors, SubproblemOffsets(first_variable, first_factor), tuple(index_of)
    )


@jit_kernel_without_allocation
def _shift_literals(literals: Array, first_edge: Array, first_variable: Array) -> None:
    for subproblem in range(1, len(first_edge) - 1):
        graph_literals = literals[first_edge[subproblem] : first_edge[subproblem + 1]]
        shift = 2 * first_variable[subproblem]
        for i in range(len(graph_literals)):
            graph_literals[i] += shift


def _concatenate_factor_data(
    groups: list[tuple[FactorGroup, int]], factor_count: int
) -> tuple[Array, Array, Array]:
    """Return the spans, layout and values of all factors, given each group and its first factor."""
    spans = np.zeros((factor_count, 4), np.int64)
    layout_offset = value_offset = 0
    for group, first in groups:
        value_starts = _CONCATENATED if group.value_starts is None else group.value_starts
        columns = group.layout_starts, value_starts, group.value_counts, group.value_repeats
        _fill_spans(
            spans[first : first + len(group.sizes)],
            layout_offset,
            value_offset,
            *(np.ascontiguousarray(column, np.int64) for column in columns),
        )
        layout_offset += len(group.layout)
        value_offset += len(group.scores.values)
    layout = _concatenate_arrays([group.layout for group, _ in groups], np.int32)
    return spans, layout, _concatenate_arrays([group.scores.values for group, _ in groups], float)


@jit_kernel_without_allocation
def _fill_spans(
    spans: Array,
    layout_offset: int,
    value_offset: int,
    layout_starts: Array,
    value_starts: Array,
    value_counts: Array,
    value_repeats: Array,
) -> None:
    """Write the spans of one group. A scalar field of the group is an array with one entry."""
    end = value_offset
    for f in range(len(spans)):
        start = value_offset + value_starts[f] if len(value_starts) else end
        end = start + value_counts[min(f, len(value_counts) - 1)]
        spans[f, 0] = layout_offset + layout_starts[min(f, len(layout_starts) - 1)]
        spans[f, 1], spans[f, 2] = start, end
        spans[f, 3] = value_repeats[min(f, len(value_repeats) - 1)]


def _concatenate_arrays(arrays: Sequence[Array], dtype: type) -> Array:
    """A single array is not copied: the page faults of a copy can cost more than solving."""
    if len(arrays) == 1 and arrays[0].dtype == dtype and arrays[0].flags.carray:
        return arrays[0]
    return np.concatenate(arrays, dtype=dtype, casting="unsafe") if arrays else np.empty(0, dtype)
