"""Sequences on a device: a chain has the same relaxation as a table for each of its steps."""

from itertools import pairwise

import numpy as np

from structpred.arrays import Array, compute_offsets, concatenate_ranges
from structpred.factors.one_hot import get_state_counts
from structpred.factors.sequence import NO_BUDGET, SEQUENCE, get_budget, get_transition_matrices
from structpred.factors.table import TABLE, build_dense_layout
from structpred.problem.flat import FactorArrays, Problem

# One table of a chain. Its edges and values are counted from the chain's first.
_STEP_DTYPE = np.dtype([(name, int) for name in ("edge", "size", "layout", "value", "cell_count")])


def split_chains(problem: Problem, max_cell_count: int) -> tuple[Problem, Array | None]:
    """Replace each sequence by tables, unless it has a budget or a step of too many cells.

    Returns:
        The new problem, and for each of its edges the original edge; None if there is no sequence.
    """
    if SEQUENCE not in problem.families:
        return problem, None
    old, families = problem.factors, tuple(dict.fromkeys([*problem.families, TABLE]))
    chains = np.flatnonzero(old.family_index == families.index(SEQUENCE))
    layout_starts, layout_indices = np.unique(old.spans[chains, 0], return_inverse=True)
    layout, steps, step_counts = _list_steps(old.layout, layout_starts, max_cell_count)

    table_counts = np.zeros(len(old.family_index), np.int64)
    table_counts[chains] = step_counts[layout_indices]
    steps = steps[
        concatenate_ranges(compute_offsets(step_counts)[layout_indices], table_counts[chains])
    ]
    piece_counts = table_counts.clip(1)
    origins = np.arange(len(old.family_index)).repeat(piece_counts)
    is_table = table_counts[origins] > 0
    kinds, spans = old.family_index[origins], old.spans[origins]
    first_edges, sizes = old.start[origins], np.diff(old.start)[origins]
    kinds[is_table], sizes[is_table] = families.index(TABLE), steps["size"]
    first_edges[is_table] += steps["edge"]
    low = spans[is_table, 1] + steps["value"]
    spans[is_table] = np.c_[steps["layout"], low, low + steps["cell_count"], np.ones_like(low)]

    edges = concatenate_ranges(first_edges, sizes)
    factors = FactorArrays(
        kinds, compute_offsets(sizes), old.literals[edges], spans, layout, old.values
    )
    parts = problem.subproblems._replace(
        factors=compute_offsets(piece_counts)[problem.subproblems.factors]
    )
    return problem._replace(factors=factors, subproblems=parts, families=families), edges


def _list_steps(layout: Array, starts: Array, max_cell_count: int) -> tuple[Array, Array, Array]:
    """Return `layout` plus the tables' layouts, all chains' `_STEP_DTYPE`s,
    and each chain's count."""
    table_starts: dict[tuple[int, ...], int] = {}
    pieces, steps, step_counts = [layout], [], np.zeros(len(starts), np.int64)
    for index, start in enumerate(starts.tolist()):
        counts = get_state_counts(layout[start:])
        cell_counts = [rows * columns for rows, columns in pairwise(counts)]
        if get_budget(layout[start:]) != NO_BUDGET or max(cell_counts, default=0) > max_cell_count:
            continue
        matrices = get_transition_matrices(layout[start:], np.arange(sum(cell_counts)))
        for edge, value_indices in zip(compute_offsets(counts).tolist(), matrices, strict=False):
            if (shape := value_indices.shape) not in table_starts:
                table_starts[shape] = sum(map(len, pieces))
                pieces.append(build_dense_layout(shape))
            steps.append(
                (edge, sum(shape), table_starts[shape], value_indices[0, 0], value_indices.size)
            )
        step_counts[index] = len(matrices)
    return np.concatenate(pieces), np.array(steps, _STEP_DTYPE), step_counts
