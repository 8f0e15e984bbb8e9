"""`batched=True`: a flat problem with a subproblem for each row of the variables' first axis."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array, compute_offsets, format_index
from structpred.batched_solution import NO_EXAMPLE, BatchAxis
from structpred.flat_form import FactorRecord
from structpred.graph import FactorGraph
from structpred.jit.decorators import jit_kernel_without_allocation
from structpred.problem.evaluation import evaluate_assignment
from structpred.problem.expansion import expand_lazy_constraints
from structpred.problem.flat import (
    FactorArrays,
    Problem,
    SubproblemOffsets,
    get_edge_slice,
    get_variable,
)
from structpred.problem.flattening import flatten_graphs


class ExampleSplit(NamedTuple):
    """Some graphs' examples as subproblems, with indices into `flatten_graphs(graphs)`.

    Variables and factors keep their order within an example. If a graph has padding, each of its
    examples ends with a copy of the padding variable.
    """

    problem: Problem
    original: Problem  # `flatten_graphs(graphs)`, whose `layout` and `values` are shared
    batch_axes: list[BatchAxis]  # for each graph
    example_offsets: Array  # graph `g` has the subproblems `example_offsets[g : g + 2]`
    variable_origin: Array
    factor_origin: Array
    edge_origin: Array


def find_batch_axis(graph: FactorGraph) -> BatchAxis:
    """Assign variables to examples. Raises `ValueError` if the arrays' first axes differ."""
    records = [record for record in graph.variable_records if record.scores.sources]
    lengths = {record.variables.shape[:1] for record in records}
    if len(lengths) != 1 or () in lengths:
        shapes = {record.name: record.variables.shape for record in records}
        raise ValueError(f"batched=True needs variables with the same first axis, not {shapes}")
    ((example_count,),) = lengths
    variable_example = np.full(graph.size, NO_EXAMPLE, np.int32)
    for _, variables, first_index, (values, _, positions) in records:
        examples = np.arange(example_count, dtype=np.int32).repeat(prod(variables.shape[1:]))
        selected = examples if positions is None else examples[positions]
        variable_example[first_index : first_index + len(values)] = selected
    return BatchAxis(example_count, variable_example, tuple(record.variables for record in records))


def split_by_example(graphs: Sequence[FactorGraph]) -> ExampleSplit:
    """Flatten one or more graphs by example. Raises `ValueError` if a factor joins examples."""
    graphs = [expand_lazy_constraints(graph) for graph in graphs]
    original, axes = flatten_graphs(graphs), [find_batch_axis(graph) for graph in graphs]
    example_offsets = compute_offsets([axis.example_count for axis in axes])
    factor_example = np.concatenate(
        [
            _assign_factors(original, i, graph, axes[i]) + example_offsets[i]
            for i, graph in enumerate(graphs)
        ]
    )
    variable_origin, variable_offsets = _order_variables(graphs, axes)
    new_index = np.empty(len(original.scores), np.int32)
    new_index[variable_origin] = np.arange(len(variable_origin), dtype=np.int32)
    new_index[np.concatenate([axis.variable_example for axis in axes]) == NO_EXAMPLE] = -1
    factor_origin, old = factor_example.argsort(kind="stable"), original.factors
    factors = old._replace(
        family_index=old.family_index[factor_origin],
        start=compute_offsets(np.diff(old.start)[factor_origin]),
        literals=np.empty_like(old.literals),
        spans=old.spans.take(factor_origin, axis=0),
    )
    factor_offsets = compute_offsets(np.bincount(factor_example, minlength=example_offsets[-1]))
    subproblems = SubproblemOffsets(variable_offsets, factor_offsets)
    edge_origin = np.empty(len(old.literals), np.int32)
    _gather_literals(old, factor_origin, new_index, subproblems, factors.literals, edge_origin)
    problem = original._replace(
        scores=original.scores[variable_origin],
        fixed=original.fixed[variable_origin],
        factors=factors,
        subproblems=subproblems,
    )
    return ExampleSplit(
        problem, original, axes, example_offsets, variable_origin, factor_origin, edge_origin
    )


def _order_variables(graphs: Sequence[FactorGraph], axes: list[BatchAxis]) -> tuple[Array, Array]:
    """Return the flat variable indices by example, and the offset of each example among them."""
    origins, sizes, first_index = [], [], 0
    for graph, (example_count, examples, _) in zip(graphs, axes, strict=True):
        is_padded = graph.num_variables < graph.size
        if is_padded:
            examples = np.append(examples, np.arange(example_count, dtype=np.int32))
        order = examples.argsort(kind="stable")
        boundaries = examples[order].searchsorted(np.arange(example_count + 1, dtype=np.int32))
        order[boundaries[1:] - 1 if is_padded else []] = graph.graph_identity.padding_index
        origins.append(order[boundaries[0] :] + first_index)
        sizes.append(np.diff(boundaries))
        first_index += graph.size
    return np.concatenate(origins), compute_offsets(np.concatenate(sizes))


def _assign_factors(problem: Problem, index: int, graph: FactorGraph, axis: BatchAxis) -> Array:
    """Return the example of each factor of `graph`, which is subproblem `index` of `problem`."""
    first, end = problem.subproblems.factors[index : index + 2]
    lowest, highest = np.empty((2, end - first), np.int32)
    first_variable = problem.subproblems.variables[index]
    find_example_ranges(
        problem.factors, first, axis.variable_example, first_variable, lowest, highest
    )
    if np.array_equal(lowest, highest):
        return highest
    for record, factors, source_indices in _iter_records(graph):
        if len(crossing := np.flatnonzero(lowest[factors] < highest[factors])):
            f = factors.start + crossing[0]
            name = format_index(record.name, source_indices[crossing[0]], record.factor.shape)
            raise ValueError(
                "batched=True needs independent examples, but a factor joins examples "
                f"{lowest[f]} and {highest[f]}: {name}"
            )
        examples = highest[factors]
        _infer_from_shape(examples, source_indices, record.factor.shape, axis.example_count)
        if len(unknown := np.flatnonzero(examples == NO_EXAMPLE)):
            constants = problem.extract_subproblem(index, first + factors.start + unknown)
            if not axis.example_count or evaluate_assignment(constants, np.zeros(graph.size, bool)):
                raise ValueError(
                    f"batched=True cannot tell the example of a factor of {record.name} that has "
                    "no variables; give its scopes as rows with where=, not by groups="
                )
            examples[unknown] = 0
    return highest


def _iter_records(graph: FactorGraph) -> Iterator[tuple[FactorRecord, slice, Array]]:
    """Yield each record, the slice of its factors among the graph's, and their source indices."""
    first = 0
    for record in graph.factor_records:
        indices = [np.arange(0), *(group.source_indices for group in record.factor_groups)]
        source_indices = np.concatenate(indices)
        yield record, slice(first, first + len(source_indices)), source_indices
        first += len(source_indices)


def _infer_from_shape(
    examples: Array, source_indices: Array, shape: tuple[int, ...], example_count: int
) -> None:
    """Fill in the examples of empty scopes from the axis of `shape` that explains the others."""
    is_known = examples != NO_EXAMPLE
    for axis, length in enumerate(shape if example_count and not is_known.all() else ()):
        if length % example_count == 0:
            rows = np.unravel_index(source_indices, shape)[axis] // (length // example_count)
            if np.array_equal(rows[is_known], examples[is_known]):
                examples[:] = rows
                return


@jit_kernel_without_allocation
def find_example_ranges(
    factors: FactorArrays,
    first_factor: int,
    variable_example: Array,
    first_variable: int,
    lowest: Array,
    highest: Array,
) -> None:
    """Without a variable but padding, a factor's highest example is below its lowest."""
    for i in range(len(lowest)):
        low, high = 1 << 30, NO_EXAMPLE
        for literal in factors.literals[get_edge_slice(factors, first_factor + i)]:
            example = variable_example[get_variable(literal - 2 * first_variable)]
            if example != NO_EXAMPLE:
                low, high = min(low, example), max(high, example)
        lowest[i], highest[i] = low, high


@jit_kernel_without_allocation
def _gather_literals(
    old: FactorArrays,
    factor_origin: Array,
    new_index: Array,
    subproblems: SubproblemOffsets,
    literals: Array,
    edge_origin: Array,
) -> None:
    """Renumber the scopes. A negative `new_index` stands for the example's padding variable."""
    edge = 0
    for example in range(len(subproblems.factors) - 1):
        padding_index = subproblems.variables[example + 1] - 1
        for f in factor_origin[subproblems.factors[example] : subproblems.factors[example + 1]]:
            for old_edge in range(old.start[f], old.start[f + 1]):
                literal = old.literals[old_edge]
                v = new_index[get_variable(literal)]
                literals[edge] = 2 * (v if v >= 0 else padding_index) + (literal & 1)
                edge_origin[edge] = old_edge
                edge += 1
