"""Some subproblems as a problem of their own, and the merging of such problems' results."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array, compute_offsets, concatenate_ranges
from structpred.problem.flat import FactorArrays, Problem, SubproblemOffsets
from structpred.result import SUBPROBLEM_FIELDS, SolveResult, create_unknown_result


class Selection(NamedTuple):
    """A problem, with the indices of its parts in the problem that it was selected from."""

    problem: Problem
    subproblem_origin: Array
    variable_origin: Array
    edge_origin: Array


def select_subproblems(problem: Problem, indices: Array) -> Selection:
    """Copy the subproblems `indices`, in time proportional to their size."""
    old = problem.factors
    variable_origin, variable_offsets = _select_ranges(problem.subproblems.variables, indices)
    factor_origin, factor_offsets = _select_ranges(problem.subproblems.factors, indices)
    edge_origin, start = _select_ranges(old.start, factor_origin)
    shifts = problem.subproblems.variables[indices] - variable_offsets[:-1]
    literals = old.literals[edge_origin] - 2 * shifts.repeat(np.diff(start[factor_offsets]))
    spans, values = _compact_values(old.spans[factor_origin], old.values)
    factors = FactorArrays(
        old.family_index[factor_origin], start, literals.astype(np.int32), spans, old.layout, values
    )
    selected = problem._replace(
        scores=problem.scores[variable_origin],
        fixed=problem.fixed[variable_origin],
        factors=factors,
        subproblems=SubproblemOffsets(variable_offsets, factor_offsets),
    )
    return Selection(selected, indices, variable_origin, edge_origin)


def merge_results(problem: Problem, parts: Sequence[tuple[Selection, SolveResult]]) -> SolveResult:
    """The result for `problem`. Nothing is known of the subproblems that are in no part."""
    merged = create_unknown_result(len(problem.scores), problem.subproblem_count)
    relaxed, duals = [(merged.relaxed_indices, merged.relaxed)], [(merged.dual_edges, merged.duals)]
    for selection, result in parts:
        for name in SUBPROBLEM_FIELDS:
            if len(values := getattr(result, name)):  # a solver leaves `tolerance` to its caller
                getattr(merged, name)[selection.subproblem_origin] = values
        if len(result.assignment):
            merged.assignment[selection.variable_origin] = result.assignment
        relaxed.append((selection.variable_origin[result.relaxed_indices], result.relaxed))
        duals.append((selection.edge_origin[result.dual_edges], result.duals))
    relaxed_indices, relaxed_values = _join_sparse_vectors(relaxed)
    dual_edges, dual_values = _join_sparse_vectors(duals)
    return merged._replace(
        relaxed_indices=relaxed_indices,
        relaxed=relaxed_values,
        dual_edges=dual_edges,
        duals=dual_values,
    )


def _select_ranges(offsets: Array, indices: Array) -> tuple[Array, Array]:
    """Return the items of the ranges `indices`, and those ranges' new offsets."""
    sizes = offsets[indices + 1] - offsets[indices]
    return concatenate_ranges(offsets[indices], sizes), compute_offsets(sizes)


def _compact_values(spans: Array, values: Array) -> tuple[Array, Array]:
    """Keep only the values that `spans` refer to. Factors go on sharing theirs."""
    order = spans[:, 1].argsort(kind="stable")
    lows, ends = spans[order, 1], np.maximum.accumulate(spans[order, 2])
    lows[1:] = np.maximum(lows[1:], ends[:-1])
    used = concatenate_ranges(lows, ends - lows)
    spans[:, 1:3] = used.searchsorted(spans[:, 1:3])
    return spans, values[used]


def _join_sparse_vectors(vectors: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    indices, values = map(np.concatenate, zip(*vectors, strict=True))
    order = indices.argsort(kind="stable")
    return indices[order], values[order]
