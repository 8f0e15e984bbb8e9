"""A score for each joint state of a few variables."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from structpred.arrays import (
    Array,
    Scores,
    broadcast_named_shapes,
    compute_offsets,
    convert_to_integers,
    gather_scores,
    get_shape,
    make_flat_indices,
    raise_if_invalid,
)
from structpred.factors.base import FREE, OFF, Factor, FactorGroup, FactorView, Family
from structpred.factors.encoding import Model
from structpred.factors.one_hot import (
    build_one_hot_layout,
    fill_zeros,
    get_state_counts,
    mask_unary_scores,
    propagate_one_hot,
    split_states,
)
from structpred.factors.pair import BINARY_TABLE
from structpred.jit.decorators import cast_unsigned, jit_callback, jit_inline
from structpred.variables import Categorical, Variables, get_graph_identity, get_state_literals

MAX_CELLS = 1 << 24
_MAX_LAYOUT_SIZE = 1 << 27  # cells × variables, each of which takes four bytes
_MAX_SCANNED_ROWS = 16  # up to this row count, a linear scan is faster than a search by runs
_SUPPORTED = FREE | 1  # marks, during propagation, a free state that some allowed row uses


class Table(Factor):
    """Add the score of the variables' joint state; `-inf` forbids it.

    Args:
        variables: A list of arrays that broadcast, one for each member of the scope; or one array
            whose last axis of variables is the scope. A binary variable's states are off and on.
        scores: An array whose last axes are the members' states, in order. With `states`, its last
            axis has a score for each row.
        states: For a sparse table: integers of shape `[row, member]` that list the allowed joint
            states. All others are forbidden.

    Raises:
        ValueError: If a shape does not match, a score is invalid, `states` repeats a row or is out
            of range, or the table has more than 2²⁴ cells.
    """

    def __init__(
        self, variables: Variables | Sequence[Variables], scores: Any = 0.0, *, states: Any = None
    ) -> None:
        members = _split_scope_variables(variables)
        graph_identity = get_graph_identity("Table", *members)
        state_counts = tuple(x.shape[-1] if isinstance(x, Categorical) else 2 for x in members)
        rows, order = (None, None) if states is None else _sort_rows(states, state_counts)
        cell_shape = state_counts if rows is None else (len(rows),)
        if prod(cell_shape) > get_cell_limit(len(state_counts)):
            limit = get_cell_limit(len(state_counts))
            raise ValueError(f"Table: {prod(cell_shape):,} cells are over the limit of {limit:,}")
        if rows is None and get_shape(scores)[-len(cell_shape) :] != cell_shape:
            raise ValueError(f"Table: scores of shape {get_shape(scores)} must end in {cell_shape}")
        if rows is not None and get_shape(scores)[-1:] not in ((), (1,), cell_shape):
            raise ValueError(f"Table: scores of shape {get_shape(scores)} need one a row of states")
        is_binary_table = rows is None and state_counts == (2, 2)
        columns = [_get_scope_literals(member, is_binary_table) for member in members]
        shapes = {f"variables[{i}]": column.shape[:-1] for i, column in enumerate(columns)}
        shapes["the leading axes of scores"] = get_shape(scores)[: -len(cell_shape)]
        shape = broadcast_named_shapes("Table", shapes)
        scopes, source_indices = _concatenate_columns(columns, shape), np.arange(prod(shape))
        if graph_identity.padding_index >= 0:
            is_kept = np.ones(shape, bool)
            for member in members:
                is_kept &= graph_identity.has_non_padding(get_state_literals(member))
            scopes, source_indices = scopes[is_kept.ravel()], source_indices[is_kept.ravel()]
        table_scores, starts = _gather_table_scores(
            scores, shape, cell_shape, source_indices, order
        )
        factor_group = build_table_group(scopes, state_counts, table_scores, source_indices, rows)
        super().__init__(graph_identity, shape, factor_group._replace(value_starts=starts))


def _get_scope_literals(member: Variables, is_binary_table: bool) -> Array:
    """Return the literals `[..., state]` of a member. A 2 × 2 table has only those of state 1."""
    if not is_binary_table:
        return get_state_literals(member)
    return (
        member.literals[..., 1:] if isinstance(member, Categorical) else member.literals[..., None]
    )


def _concatenate_columns(columns: list[Array], shape: tuple[int, ...]) -> Array:
    """Broadcast `columns` to `shape`, and return a row of literals for each table."""
    offsets = compute_offsets([column.shape[-1] for column in columns])
    scopes = np.empty((*shape, offsets[-1]), np.int32)
    for column, (start, stop) in zip(columns, pairwise(offsets), strict=True):
        scopes[..., start:stop] = column
    return scopes.reshape(prod(shape), offsets[-1])


def _gather_table_scores(
    scores: Any,
    shape: tuple[int, ...],
    cell_shape: tuple[int, ...],
    source_indices: Array,
    order: Array | None,
) -> tuple[Scores, Array | None]:
    """Gather the scores of each used table once, and the factors' `value_starts`."""
    batch_shape, cell_count = get_shape(scores)[: -len(cell_shape)], prod(cell_shape)
    is_shared, is_unpadded = prod(batch_shape) == 1, len(source_indices) == prod(shape) > 0
    if order is None and is_unpadded and (is_shared or batch_shape == shape):
        return gather_scores(None, {"Table: scores": scores}), np.zeros(
            len(source_indices), int
        ) if is_shared else None
    table_indices = np.broadcast_to(
        np.arange(prod(batch_shape)).reshape(batch_shape), shape
    ).ravel()[source_indices]
    is_used = np.bincount(table_indices, minlength=prod(batch_shape)) > 0
    tables = np.broadcast_to(make_flat_indices(scores), batch_shape + cell_shape).reshape(
        prod(batch_shape), cell_count
    )[is_used]
    positions = tables if order is None else tables[:, order]
    starts = (is_used.cumsum() - 1)[table_indices] * cell_count
    return gather_scores(positions.ravel(), {"Table: scores": scores}), starts


def get_cell_limit(arity: Any) -> Any:
    return np.minimum(MAX_CELLS, _MAX_LAYOUT_SIZE // np.maximum(arity, 1))


def _split_scope_variables(variables: Variables | Sequence[Variables]) -> list[Variables]:
    """Return one array of variables for each member of the scope."""
    if not isinstance(variables, Variables):
        return list(variables)
    state_axis = (slice(None),) if isinstance(variables, Categorical) else ()
    if variables.ndim == len(state_axis):
        return [variables]
    return [variables[(..., j, *state_axis)] for j in range(variables.shape[-1 - len(state_axis)])]


def _sort_rows(states: Any, state_counts: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the rows of `states` in lexicographic order, and their original indices."""
    rows = convert_to_integers(states, "Table: states")
    rows = rows if rows.size else rows.reshape(0, len(state_counts))
    if rows.ndim != 2 or rows.shape[1] != len(state_counts):
        raise ValueError(
            f"Table: states must have shape (rows, {len(state_counts)}), not {rows.shape}"
        )
    raise_if_invalid(
        (rows < 0) | (rows >= state_counts),
        rows,
        "Table: states",
        f"the state counts are {state_counts}",
    )
    unique_rows, order = np.unique(rows, axis=0, return_index=True)
    if len(unique_rows) < len(rows):
        raise ValueError("Table: states lists a joint state twice")
    return unique_rows, order


def build_table_group(
    scopes: Array,
    state_counts: tuple[int, ...],
    scores: Scores,
    source_indices: Array,
    rows: Array | None = None,
) -> FactorGroup:
    """Tables of one shape, with a row of `scopes` each. Each variable must have one state on.

    The rows of dense 2 × 2 tables may omit the literals of state 0.
    """
    if rows is None and state_counts == (2, 2):
        literals = (scopes if scopes.shape[1] == 2 else scopes[:, 1::2]).ravel()
        return FactorGroup(
            BINARY_TABLE, np.full(len(scopes), 2), literals, source_indices, scores, 4
        )
    layout = (
        build_dense_layout(state_counts)
        if rows is None
        else _build_sparse_layout(state_counts, rows)
    )
    sizes, cell_count = np.full(len(scopes), sum(state_counts)), int(layout[1 + len(state_counts)])
    return FactorGroup(TABLE, sizes, scopes.ravel(), source_indices, scores, cell_count, layout)


def _build_sparse_layout(state_counts: tuple[int, ...], rows: Array) -> Array:
    """Lay out the state counts, the row count, then the sorted rows as indices in the scope."""
    return build_one_hot_layout(
        state_counts, [len(rows)], (rows + np.cumsum((0, *state_counts))[:-1]).ravel()
    )


@lru_cache(maxsize=16)
def build_dense_layout(state_counts: tuple[int, ...]) -> Array:
    layout = np.empty(2 + len(state_counts) * (1 + prod(state_counts)), np.int32)
    layout[: 2 + len(state_counts)] = len(state_counts), *state_counts, prod(state_counts)
    offset, prefix_count = 0, 1
    for column, count in enumerate(state_counts):
        literal_indices = get_table_rows(layout).reshape(
            prefix_count, count, -1, len(state_counts)
        )[..., column]
        literal_indices[:] = np.arange(offset, offset + count)[:, None]
        offset, prefix_count = offset + count, prefix_count * count
    return layout


def get_table_rows(layout: Array) -> Array:
    """Return the scope indices of the literals that each row turns on, as `[row, member]`."""
    arity, count = int(layout[0]), int(layout[1 + layout[0]])
    return layout[2 + arity : 2 + arity + count * arity].reshape(count, arity)


@jit_inline
def _find_first_row(
    factor: FactorView, low: int, high: int, column: int, literal_index: int
) -> int:
    """Binary-search rows with equal prefixes for the first with `column` ≥ `literal_index`."""
    arity = factor.layout[0]
    while low < high:
        middle = (low + high) // 2
        is_before = factor.layout[2 + arity + middle * arity + column] < literal_index
        low, high = (middle + 1, high) if is_before else (low, middle)
    return low


@jit_inline
def _find_candidate_runs(factor: FactorView, run_length: int) -> range:
    """The first row of each run that agrees with the leading variables that are fixed."""
    low, high, offset = 0, len(factor.values), 0
    for column, count in enumerate(factor.layout[1 : 1 + factor.layout[0]]):
        literal_index = offset
        while literal_index < offset + count and factor.state[literal_index] == OFF:
            literal_index += 1
        if literal_index == offset + count or factor.state[literal_index] == FREE:
            break
        low = _find_first_row(factor, low, high, column, literal_index)
        high, offset = _find_first_row(factor, low, high, column, literal_index + 1), offset + count
    return range(low - low % run_length, high, run_length)


@jit_inline
def _compute_run_length(factor: FactorView) -> int:
    """Return the number of consecutive rows that differ only in the last variable; 1 if sparse."""
    cell_count = 1.0
    for count in factor.layout[1 : 1 + factor.layout[0]]:
        cell_count *= count
    return factor.layout[factor.layout[0]] if cell_count == len(factor.values) else 1


@jit_inline
def _find_best_row_by_scan(factor: FactorView, unary_scores: Array) -> int:
    arity = cast_unsigned(factor.layout[0])
    best_total, best_row, layout_index = -np.inf, -1, 2 + arity
    for row, total in enumerate(factor.values):
        for _ in range(arity):
            total = total + unary_scores[cast_unsigned(factor.layout[cast_unsigned(layout_index)])]
            layout_index = layout_index + 1
        if total > best_total:
            best_total, best_row = total, row
    return best_row


@jit_inline
def _find_best_row_by_runs(factor: FactorView, unary_scores: Array) -> int:
    """Find the best run, summing its prefix's unary scores once, and then its best row."""
    arity, run_length = factor.layout[0], _compute_run_length(factor)
    rows = factor.layout[2 + arity :]
    best_total, best_row = -np.inf, -1
    for first_row in _find_candidate_runs(factor, run_length):
        last, total = (first_row + 1) * arity - 1, -np.inf
        literal_index = cast_unsigned(rows[cast_unsigned(last)])
        for i in range(cast_unsigned(run_length)):
            total = max(
                total, factor.values[cast_unsigned(first_row) + i] + unary_scores[literal_index + i]
            )
        for layout_index in range(cast_unsigned(first_row * arity), cast_unsigned(last)):
            total += unary_scores[cast_unsigned(rows[layout_index])]
        if total > best_total:
            best_total, best_row = total, first_row
    best_total = -np.inf
    for row in range(best_row, best_row + run_length * (best_row >= 0)):
        total = factor.values[row] + unary_scores[rows[(row + 1) * arity - 1]]
        if total > best_total:
            best_total, best_row = total, row
    return best_row


@jit_callback
def _maximize_table(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    if len(unary_scores) == 0:  # a table of no variables is a constant
        return factor.values[0] if len(factor.values) else -np.inf
    mask_unary_scores(factor, unary_scores, choice)
    arity, should_scan = factor.layout[0], len(factor.values) <= _MAX_SCANNED_ROWS
    row = (
        _find_best_row_by_scan(factor, choice)
        if should_scan
        else _find_best_row_by_runs(factor, choice)
    )
    if row < 0:
        return -np.inf
    fill_zeros(choice)
    for literal_index in factor.layout[2 + arity + row * arity : 2 + arity + (row + 1) * arity]:
        choice[literal_index] = 1.0
    return factor.values[row]


@jit_inline
def _mark_supported_states(factor: FactorView) -> bool:
    """Mark the free states of every allowed row, and say whether there is such a row."""
    state, arity = factor.state, factor.layout[0]
    run_length, is_satisfiable = _compute_run_length(factor), False
    for first_row in _find_candidate_runs(factor, run_length):
        literal_indices = factor.layout[
            2 + arity + first_row * arity : 2 + arity + (first_row + 1) * arity
        ]
        is_prefix_allowed, is_used = True, False
        for literal_index in literal_indices[:-1]:
            is_prefix_allowed &= state[cast_unsigned(literal_index)] != OFF
        for i in range(cast_unsigned(run_length * is_prefix_allowed)):
            literal_index = cast_unsigned(literal_indices[-1]) + i
            is_allowed = (factor.values[cast_unsigned(first_row) + i] > -np.inf) & (
                state[literal_index] != OFF
            )
            state[literal_index] |= is_allowed  # FREE becomes _SUPPORTED, and ON stays
            is_used |= is_allowed
        for literal_index in literal_indices[:-1]:
            state[cast_unsigned(literal_index)] |= is_used
        is_satisfiable |= is_used
    return is_satisfiable


@jit_inline
def _is_unconstrained(factor: FactorView) -> bool:
    """Whether nothing is fixed, and every combination of several states each has a score."""
    is_unconstrained = _compute_run_length(factor) > 1
    for count in factor.layout[1 : 1 + factor.layout[0]]:
        is_unconstrained &= count > 1
    for value in factor.state:
        is_unconstrained &= value == FREE
    for row in range(cast_unsigned(len(factor.values) * is_unconstrained)):
        is_unconstrained &= factor.values[row] > -np.inf
    return is_unconstrained


@jit_callback
def _propagate_table(factor: FactorView) -> bool:
    """Turn off the states that no allowed row uses: generalised arc consistency."""
    if len(factor.state) == 0 or _is_unconstrained(factor):
        return True
    if not propagate_one_hot(factor):
        return False
    state, is_satisfiable = factor.state, _mark_supported_states(factor)
    for i, value in enumerate(state):
        state[i] = FREE if value == _SUPPORTED else OFF if value == FREE else value
    return is_satisfiable and propagate_one_hot(factor)


def _encode_table(model: Model, literals: list[int], layout: Array, values: Array) -> None:
    for states in split_states(literals, layout):
        model.exactly_one(states)
    rows, is_allowed = get_table_rows(layout), values > -np.inf
    is_dense = len(values) == prod(get_state_counts(layout))
    if is_dense and (~is_allowed).sum() == 1 and len(np.unique(values[is_allowed])) == 1:
        # It is a clause, which needs no variable for each of its other rows.
        model.at_least_one([~literals[literal_index] for literal_index in rows[~is_allowed][0]])
        model.at_least_one(model.booleans([values.max()]))
    else:
        model.table(literals, rows, values)


def build_dense_scores(layout: Array, values: Array) -> Array:
    """Return the scores of a dense or sparse table, with an axis for each variable."""
    state_counts = get_state_counts(layout)
    if prod(state_counts) > MAX_CELLS:
        raise ValueError(
            f"a dense table of {prod(state_counts):,} cells is over the limit of {MAX_CELLS:,}"
        )
    dense = np.full(prod(state_counts), -np.inf)
    strides = prod(state_counts) // np.cumprod(state_counts, dtype=np.int64)
    dense[(get_table_rows(layout) - np.cumsum([0, *state_counts])[:-1]) @ strides] = values
    return dense.reshape(state_counts)


def _get_score_indices(layout: Array, choice: Array) -> Array:
    return np.flatnonzero(choice[get_table_rows(layout)].all(1))


TABLE = Family(
    "table",
    _maximize_table,
    _encode_table,
    propagate=_propagate_table,
    get_score_indices=_get_score_indices,
    is_one_hot=True,
)
