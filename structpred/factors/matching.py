"""Bipartite matching."""

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, ON, Factor, FactorGroup, FactorView, Family
from structpred.factors.counting import (
    count_literal_states,
    propagate_at_most_one_states,
    propagate_exactly_one_states,
)
from structpred.factors.encoding import Model
from structpred.factors.matrices import gather_submatrices, get_literal_matrices, group_by_length
from structpred.factors.one_hot import fill_zeros
from structpred.jit.decorators import (
    cast_unsigned,
    jit_callback,
    jit_callback_with_allocation,
    jit_inline,
    jit_inline_with_allocation,
)
from structpred.variables import Variables, get_graph_identity


class Matching(Factor):
    """Each row and each column has at most one variable on. Lines of padding are left out.

    Args:
        x: Binary variables of shape `[..., row, column]`.
        partial: If False, every line of the shorter side is matched.

    Raises:
        ValueError: If `x` has fewer than two axes.
    """

    def __init__(self, x: Variables, *, partial: bool = False) -> None:
        graph_identity = get_graph_identity("Matching", x)
        if x.ndim < 2:
            raise ValueError(f"Matching takes a matrix of variables, not shape {x.shape}")
        matrices = get_literal_matrices(x)
        validity_masks = (
            graph_identity.has_non_padding(matrices, 2),
            graph_identity.has_non_padding(matrices, 1),
        )
        factor_groups = []
        for batch_indices, (rows, columns) in group_by_length(*validity_masks):
            scopes = gather_submatrices(matrices, batch_indices, rows, columns)
            scopes = scopes if rows.shape[1] <= columns.shape[1] else scopes.swapaxes(1, 2)
            layout = np.array([*scopes.shape[1:], partial], np.int32)
            sizes = np.full(len(batch_indices), scopes[0].size)
            factor_groups.append(
                FactorGroup(MATCHING, sizes, scopes.ravel(), batch_indices, layout=layout)
            )
        super().__init__(graph_identity, x.shape[:-2], *factor_groups)


@jit_inline_with_allocation
def _build_cost_matrix(factor: FactorView, unary_scores: Array) -> Array:
    """Return costs, with inf for forbidden cells. An unmatched row takes a dummy column."""
    row_count, column_count, partial = factor.layout[0], factor.layout[1], factor.layout[2]
    costs = np.empty((row_count, column_count + row_count * partial))
    for row in range(row_count):
        state = factor.state[row * column_count : (row + 1) * column_count]
        on_count, _ = count_literal_states(state)
        allowed_state = FREE if on_count == 0 else ON if on_count == 1 else -1
        row_scores = unary_scores[row * column_count :]
        for column in range(column_count):
            costs[row, column] = -row_scores[column] if state[column] == allowed_state else np.inf
        for dummy_column in range(column_count, costs.shape[1]):
            costs[row, dummy_column] = (
                0.0 if on_count == 0 and dummy_column == column_count + row else np.inf
            )
    return costs


@jit_inline
def _reduce_columns(costs: Array, potentials: Array, matched_row: Array, is_matched: Array) -> None:
    """Column reduction for square matrices: match each column to its cheapest row, if free."""
    for column in range(len(potentials)):
        potentials[column] = np.inf
    for row in range(len(costs)):
        for column in range(len(potentials)):
            matched_row[column] = (
                row if costs[row, column] < potentials[column] else matched_row[column]
            )
            potentials[column] = min(potentials[column], costs[row, column])
    for column, row in enumerate(matched_row):
        if row < 0:
            potentials[column] = 0.0
        elif is_matched[row]:
            matched_row[column] = -1
        else:
            is_matched[row] = True


@jit_inline
def _augment_matching(costs: Array, start: int, floats: Array, integers: Array) -> bool:
    """Match row `start` along a shortest augmenting path, and update the column potentials."""
    potentials, distance = floats[0], floats[1]
    matched_row, previous, unvisited = integers[0], integers[1], integers[2]
    for column in range(len(potentials)):
        distance[column], unvisited[column] = np.inf, column
    row, column, unvisited_count, base_distance = start, -1, len(potentials), 0.0
    while row >= 0:
        nearest, min_distance = -1, np.inf
        row_costs = costs[row]
        for i in range(unvisited_count):
            other = cast_unsigned(unvisited[i])
            new_distance = base_distance + row_costs[other] - potentials[other]
            best_distance = distance[other]
            previous[other] = column if new_distance < best_distance else previous[other]
            best_distance = distance[other] = min(new_distance, best_distance)
            if best_distance <= min_distance and (
                best_distance < min_distance or matched_row[other] < 0
            ):
                nearest, min_distance = i, best_distance
        if min_distance == np.inf:
            return False
        unvisited_count -= 1
        column = unvisited[nearest]
        unvisited[nearest], unvisited[unvisited_count], row = (
            unvisited[unvisited_count],
            column,
            matched_row[column],
        )
        if row >= 0:
            base_distance = min_distance - costs[row, column] + potentials[column]
    for visited in unvisited[unvisited_count:]:
        potentials[visited] += distance[visited] - distance[column]
    while column >= 0:
        matched_row[column] = matched_row[previous[column]] if previous[column] >= 0 else start
        column = previous[column]
    return True


@jit_callback_with_allocation
def _find_best_matching(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    """The shortest augmenting path method of Jonker and Volgenant (1987)."""
    costs, column_count = _build_cost_matrix(factor, unary_scores), factor.layout[1]
    floats, integers = np.empty((2, costs.shape[1])), np.empty((3, costs.shape[1]), np.int32)
    for column in range(costs.shape[1]):
        floats[0, column], integers[0, column] = 0.0, -1
    is_matched = np.empty(len(costs), np.int8)
    fill_zeros(is_matched)
    if len(costs) == costs.shape[1]:
        _reduce_columns(costs, floats[0], integers[0], is_matched)
    for row in range(len(costs)):
        if not is_matched[row] and not _augment_matching(costs, row, floats, integers):
            return -np.inf
    fill_zeros(choice)
    for column, row in enumerate(integers[0, :column_count]):
        if row >= 0:
            choice[row * column_count + column] = 1.0
    return 0.0


@jit_callback
def _propagate_matching(factor: FactorView) -> bool:
    row_count, column_count, partial = factor.layout[0], factor.layout[1], factor.layout[2]
    for row in range(row_count):
        line = factor.state[row * column_count : (row + 1) * column_count]
        if not (
            propagate_at_most_one_states(line) if partial else propagate_exactly_one_states(line)
        ):
            return False
    for column in range(column_count):
        if not propagate_at_most_one_states(factor.state[column::column_count]):
            return False
    return True


def list_rows_and_columns(literals: list[int], layout: Array) -> list[tuple[list[int], bool]]:
    """Decompose the factor into rows and columns, each with whether it must be matched."""
    row_count, column_count, partial = layout[:3].tolist()
    row_scopes = [
        (literals[r * column_count : (r + 1) * column_count], not partial) for r in range(row_count)
    ]
    return row_scopes + [(literals[c::column_count], False) for c in range(column_count)]


def _encode_matching(model: Model, literals: list[int], layout: Array, values: Array) -> None:
    for line, is_required in list_rows_and_columns(literals, layout):
        (model.exactly_one if is_required else model.at_most_one)(line)


MATCHING = Family("matching", _find_best_matching, _encode_matching, propagate=_propagate_matching)
