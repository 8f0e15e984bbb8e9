"""Swaps for quadratic assignment (Connolly, 1990), each evaluated in constant time.

An ejection chain finds the same moves, but a hundred times more slowly: where the constraints are
only those of an assignment, a swap needs no check of any row.
"""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import ON
from structpred.jit.decorators import cast_unsigned, jit_inline, jit_kernel_without_allocation
from structpred.jit.random_numbers import draw_integer
from structpred.solvers.search.flip_state import (
    FlipState,
    record_gap,
    record_score,
    save_best_values,
)
from structpred.solvers.search.quadratic_model import QuadraticModel

_NO_VARIABLE = -1
_MAX_SPARSE_VARIABLES = 2500  # for which a dense matrix is built though most couplings are 0
_NOISE_SIZE = 1 << 12  # exponential variates, of which each item reads a random window
# In nanoseconds: for each swap that is evaluated, variable that is updated and correction
_EVALUATION_WORK, _FIELD_WORK, _CORRECTION_WORK = 2, 1, 20


class AssignmentGrid(NamedTuple):
    """Each item takes one slot, and each slot at most one item."""

    variables: Array  # [item, slot]: the binary variable, or `_NO_VARIABLE` if it is forbidden
    couplings: Array  # dense, between the variables
    slots: Array  # a permutation: each item's slot, and then the empty ones
    corrections: Array  # [item, position in `slots`]: a swap's couplings among its own variables
    noise: Array


def find_assignment_grid(
    model: QuadraticModel, generator: np.random.Generator
) -> AssignmentGrid | None:
    """Return the grid if the constraints of `model` are those of one assignment problem."""
    columns, size, variables = model.columns, len(model.fixed), model.free_variables
    degrees = np.diff(columns.offsets)
    is_too_large = size > max(len(model.dense_couplings), _MAX_SPARSE_VARIABLES)
    if len(model.opaque_factors) or is_too_large or (degrees[variables] != 2).any():
        return None
    entries = columns.offsets[variables, None] + np.arange(2)
    rows = columns.indices[entries].astype(np.int64)
    has_unit_rows = (columns.values[entries] == 1).all() and (model.upper[rows] // 1 == 1).all()
    if not has_unit_rows or np.isin(rows, columns.indices[model.fixed.repeat(degrees) == ON]).any():
        return None
    is_slot = _find_slot_rows(rows, model.lower > 0)
    if is_slot is None:
        return None
    (_, items), (_, slots) = (
        np.unique(rows[mask], return_inverse=True) for mask in (~is_slot[rows], is_slot[rows])
    )
    grid = np.full((items.max() + 1, slots.max() + 1), _NO_VARIABLE)
    grid[items, slots] = variables
    if np.count_nonzero(grid != _NO_VARIABLE) < len(variables):
        return None
    couplings = model.dense_couplings
    if len(couplings) == 0:
        couplings, (offsets, indices, values) = np.zeros((size, size)), model.couplings
        couplings[np.arange(size).repeat(np.diff(offsets)), indices] = values
    noise = generator.exponential(size=_NOISE_SIZE + grid.shape[1])
    return AssignmentGrid(grid, couplings, np.arange(grid.shape[1]), np.zeros(grid.shape), noise)


def _find_slot_rows(edges: Array, is_required: Array) -> Array | None:
    """Two-colour a connected graph of rows, such that the required rows include all the items."""
    sides = np.zeros(len(is_required), np.int8)
    sides[edges[0, 0]] = 1
    while (is_frontier := (sides[edges] == 0) & (sides[edges[:, ::-1]] != 0)).any():
        sides[edges[is_frontier]] = -sides[edges[:, ::-1][is_frontier]]
    if (sides[edges].prod(1) != -1).any():
        return None
    for is_item, is_slot in (sides > 0, sides < 0), (sides < 0, sides > 0):
        spare_count = is_slot.sum() - is_item.sum()
        may_be_empty = spare_count > 0 and not is_required[is_slot].any()
        if is_required[is_item].all() and (spare_count == 0 or may_be_empty):
            return is_slot
    return None


@jit_inline
def _compute_correction(grid: AssignmentGrid, item: int, other: int) -> float:
    """What the fields miss of the change when `item` and position `other` exchange their slots."""
    couplings, slot, other_slot = grid.couplings, grid.slots[item], grid.slots[other]
    old, new = grid.variables[item, slot], grid.variables[item, other_slot]
    if other >= len(grid.variables):
        return -np.inf if new == _NO_VARIABLE else -couplings[old, new]
    other_old, other_new = grid.variables[other, other_slot], grid.variables[other, slot]
    if new == _NO_VARIABLE or other_new == _NO_VARIABLE:
        return -np.inf
    removed = couplings[old, new] + couplings[old, other_new]
    removed += couplings[other_old, new] + couplings[other_old, other_new]
    return couplings[old, other_old] + couplings[new, other_new] - removed


@jit_inline
def _update_corrections(grid: AssignmentGrid, position: int) -> None:
    for other in range(len(grid.slots)):
        first, second = min(position, other), max(position, other)
        if first < len(grid.variables) and first < second:
            grid.corrections[first, second] = _compute_correction(grid, first, second)


@jit_inline
def _exchange_slots(grid: AssignmentGrid, state: FlipState, item: int, other: int) -> None:
    slots = grid.slots
    slots[item], slots[other] = slots[other], slots[item]
    for position in range(2):
        i, j = (other, item) if position else (item, other)
        if i < len(grid.variables):
            old, new = grid.variables[i, slots[j]], grid.variables[i, slots[i]]
            state.values[old], state.values[new] = 0, 1
            removed, added = grid.couplings[old], grid.couplings[new]
            for v in range(len(state.fields)):
                state.fields[v] += added[v] - removed[v]
        _update_corrections(grid, i)


@jit_inline
def _load_slots(grid: AssignmentGrid, state: FlipState) -> None:
    item_count, slot_count = grid.variables.shape
    empty_position = item_count
    for slot in range(slot_count):
        position = empty_position
        for item in range(item_count):
            v = grid.variables[item, slot]
            position = item if v != _NO_VARIABLE and state.values[v] else position
        grid.slots[position] = slot
        empty_position += position == empty_position
    for item in range(item_count):
        _update_corrections(grid, item)


@jit_kernel_without_allocation
def run_swaps(
    grid: AssignmentGrid,
    state: FlipState,
    temperature: float,
    cooling_rate: float,
    work_limit: float,
) -> int:
    """Like `run_moves`, for a feasible state. Its rows are then outdated until `reset_state`."""
    status, fields, slots = state.status[0], state.fields, grid.slots
    item_count, slot_count = grid.variables.shape
    _load_slots(grid, state)
    status.work = _CORRECTION_WORK * item_count * slot_count
    while status.work < work_limit + _CORRECTION_WORK * item_count * slot_count:
        current_temperature = temperature * np.exp(-cooling_rate * status.work)
        for item in range(item_count):
            slot_variables, gap = grid.variables[item], np.inf
            noise = grid.noise[draw_integer(state.random_state, _NOISE_SIZE) :]
            for other in range(cast_unsigned(item + 1), cast_unsigned(slot_count)):
                slot, other_slot = cast_unsigned(slots[item]), cast_unsigned(slots[other])
                # A forbidden swap reads the field of `_NO_VARIABLE`, but its correction is -inf.
                change = (
                    grid.corrections[item, other]
                    + fields[slot_variables[other_slot]]
                    - fields[slot_variables[slot]]
                )
                if other < item_count:
                    change += fields[grid.variables[other, slot]]
                    change -= fields[grid.variables[other, other_slot]]
                gap = min(gap, abs(change) if change != 0 else gap)
                if change > -current_temperature * noise[other]:
                    record_score(state, change)
                    _exchange_slots(grid, state, item, cast_unsigned(other))
                    status.work += _FIELD_WORK * len(fields) + 2 * _CORRECTION_WORK * slot_count
            if gap < np.inf:
                record_gap(state, gap)
            status.work += _EVALUATION_WORK * (slot_count - item + 4)
    save_best_values(state)
    return status.work
