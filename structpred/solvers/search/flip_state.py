"""An assignment of a `QuadraticModel`, with flips that are tentative until they are committed.

A flip updates the rows at once, but the fields only on commit. A rejected move therefore costs
nothing for the couplings to the variables that it did not flip, however dense they are.
"""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array, concatenate_ranges
from structpred.factors.base import FREE
from structpred.jit.decorators import cast_unsigned, jit_inline
from structpred.jit.queue import WorkQueue, create_queue, push_item
from structpred.jit.random_numbers import create_random_state
from structpred.solvers.search.quadratic_model import QuadraticModel, SparseRows

# Work is in nanoseconds.
ENTRY_WORK = 4
_FLIP_WORK, _ROW_UPDATE_WORK = 15, 12
_GAP_SAMPLE_SIZE = 1024
_STATUS_DTYPE = np.dtype(
    [
        # Relative to `reset_state`
        ("score", float),
        ("best_score", float),
        ("is_initialized", bool),
        ("is_at_best", bool),  # whether the committed values have yet to be copied to `best_values`
        ("violated_count", np.int64),
        ("work", np.int64),
        ("gap_count", np.int64),
        # Of the tentative move
        ("score_change", float),
        ("penalty_change", float),
        ("flip_count", np.int64),
        ("evaluation_count", np.int64),
    ],
    align=True,
)


class FlipState(NamedTuple):
    # For each variable
    values: Array
    best_values: Array
    changes: Array  # the tentative value minus the committed one
    is_locked: Array  # fixed, or chosen by the tentative move, which then may not flip it again
    fields: Array  # the quadratic objective's gradient at the committed values
    # For each row. Its entries are partitioned: first those that a flip would lower.
    activities: Array
    high_counts: Array
    multipliers: Array  # Lagrange multipliers
    # For each entry of `QuadraticModel.columns`
    entries: Array  # in the order of the rows and their partitions
    entry_positions: Array  # the inverse permutation
    entry_variables: Array
    # For each opaque factor
    factor_scores: Array
    # For each constraint
    penalties: Array
    pending: WorkQueue  # those that the tentative move may have violated
    violated: WorkQueue  # a superset of those that the committed values violate
    # The tentative move's log
    flipped_variables: Array
    flip_directions: Array
    evaluated_factors: Array
    previous_scores: Array
    # For each edge of one opaque factor
    edge_states: Array
    edge_scores: Array
    edge_choice: Array
    gaps: Array  # a ring buffer of the score changes of feasible moves
    random_state: Array
    status: Array  # one `_STATUS_DTYPE` record


def create_state(model: QuadraticModel, generator: np.random.Generator) -> FlipState:
    """Allocate a state. The caller sets its `penalties` and calls `reset_state`."""
    size, row_count, opaque_count = len(model.fixed), len(model.lower), len(model.opaque_factors)
    entry_count = len(model.columns.indices)
    max_scope_size = np.diff(model.factors.start)[model.opaque_factors].max(initial=0)
    return FlipState(
        values=np.zeros(size, np.int8),
        best_values=np.zeros(size, np.int8),
        changes=np.zeros(size, np.int8),
        is_locked=model.fixed != FREE,
        fields=np.empty(size),
        activities=np.empty(row_count),
        high_counts=np.empty(row_count, np.int64),
        multipliers=np.zeros(row_count),
        entries=np.empty(entry_count, np.uint32),
        entry_positions=np.empty(entry_count, np.uint32),
        entry_variables=np.arange(size, dtype=np.uint32).repeat(np.diff(model.columns.offsets)),
        factor_scores=np.zeros(opaque_count),
        penalties=np.empty(row_count + opaque_count),
        pending=create_queue(row_count + opaque_count),
        violated=create_queue(row_count + opaque_count),
        flipped_variables=np.empty(4 * size, np.uint32),
        flip_directions=np.empty(4 * size, np.int8),
        evaluated_factors=np.empty(4 * opaque_count + 256, np.uint32),
        previous_scores=np.empty(4 * opaque_count + 256),
        edge_states=np.empty(max_scope_size, np.int8),
        edge_scores=np.zeros(max_scope_size),
        edge_choice=np.empty(max_scope_size),
        gaps=np.zeros(_GAP_SAMPLE_SIZE),
        random_state=create_random_state(generator),
        status=np.zeros(1, _STATUS_DTYPE),
    )


def reset_state(model: QuadraticModel, state: FlipState, values: Array) -> None:
    """Start from `values`, which discards rounding errors. `run_moves` evaluates opaque factors."""
    state.values[:] = state.best_values[:] = values
    couplings, columns = model.couplings, model.columns
    on = np.flatnonzero(values)
    entries = concatenate_ranges(couplings.offsets[on], np.diff(couplings.offsets)[on])
    state.fields[:] = model.unary_scores
    state.fields[:] += np.bincount(
        couplings.indices[entries], couplings.values[entries], len(values)
    )
    is_on, row_count = state.values[state.entry_variables] == 1, len(model.lower)
    is_high = is_on == (columns.values > 0)
    state.activities[:] = np.bincount(columns.indices, columns.values * is_on, row_count)
    state.high_counts[:] = np.bincount(columns.indices[is_high], minlength=row_count)
    state.entries[:] = (2 * columns.indices + ~is_high).argsort(kind="stable")
    state.entry_positions[state.entries] = np.arange(len(state.entries))
    status = state.status[0]
    status["score"], status["violated_count"], status["is_initialized"] = 0.0, 0, False


@jit_inline
def get_entry_range(matrix: SparseRows, i: int) -> range:
    return range(np.uint64(matrix.offsets[i]), np.uint64(matrix.offsets[i + 1]))


@jit_inline
def compute_violation(model: QuadraticModel, row: int, activity: float) -> float:
    """0 within the bounds. Otherwise 1, plus the excess in units of the row's mean weight."""
    excess = max(activity - model.upper[row], model.lower[row] - activity)
    return 1.0 + excess * model.inverse_weights[row] if excess > 0 else 0.0


@jit_inline
def is_violated(model: QuadraticModel, state: FlipState, constraint: int) -> bool:
    if constraint < len(model.lower):
        return compute_violation(model, constraint, state.activities[constraint]) > 0
    return state.factor_scores[constraint - len(model.lower)] == -np.inf


@jit_inline
def compute_flip_penalty(model: QuadraticModel, state: FlipState, v: int) -> float:
    """The change in the rows' penalties if variable `v` were flipped."""
    direction, total = 1 - 2 * state.values[v], 0.0
    for entry in get_entry_range(model.columns, v):
        row = model.columns.indices[entry]
        activity = state.activities[row]
        new = compute_violation(model, row, activity + direction * model.columns.values[entry])
        total += state.penalties[row] * (new - compute_violation(model, row, activity))
        state.status[0].work += ENTRY_WORK
    return total


@jit_inline
def _toggle_value(model: QuadraticModel, state: FlipState, v: int, should_enqueue: bool) -> None:
    """Negate variable `v`, and update its rows."""
    status, direction = state.status[0], 1 - 2 * state.values[v]
    state.values[v] += direction
    state.changes[v] += direction
    for entry in get_entry_range(model.columns, v):
        row, shift = model.columns.indices[entry], direction * model.columns.values[entry]
        old = compute_violation(model, row, state.activities[row])
        state.activities[row] += shift
        new = compute_violation(model, row, state.activities[row])
        status.violated_count += int(new > 0) - int(old > 0)
        status.penalty_change += state.penalties[row] * (new - old)
        if should_enqueue and new > old:
            push_item(state.pending, row)
        boundary = cast_unsigned(model.row_offsets[row] + state.high_counts[row] - (shift < 0))
        state.high_counts[row] += 1 if shift > 0 else -1
        other, position = state.entries[boundary], state.entry_positions[entry]
        state.entries[position], state.entry_positions[other] = other, position
        state.entries[boundary], state.entry_positions[entry] = entry, boundary
        status.work += _ROW_UPDATE_WORK


@jit_inline
def flip_variable(model: QuadraticModel, state: FlipState, v: int) -> None:
    """Flip variable `v` tentatively, and enqueue the constraints that this may violate."""
    status, field = state.status[0], state.fields[v]
    if len(model.dense_couplings):
        for i in range(cast_unsigned(status.flip_count)):
            other = state.flipped_variables[i]
            field += model.dense_couplings[other, v] * state.flip_directions[i]
        status.work += _FLIP_WORK + ENTRY_WORK * status.flip_count
    else:
        for entry in get_entry_range(model.couplings, v):
            field += model.couplings.values[entry] * state.changes[model.couplings.indices[entry]]
        status.work += _FLIP_WORK + len(get_entry_range(model.couplings, v))
    direction = 1 - 2 * state.values[v]
    status.score_change += direction * field
    state.flipped_variables[status.flip_count] = v
    state.flip_directions[status.flip_count] = direction
    status.flip_count += 1
    _toggle_value(model, state, v, True)
    for entry in get_entry_range(model.opaque_incidences, v):
        push_item(state.pending, len(model.lower) + model.opaque_incidences.indices[entry], True)


@jit_inline
def set_factor_score(model: QuadraticModel, state: FlipState, k: int, score: float) -> None:
    """Tentatively change the score of opaque factor `k`. An infeasible one counts as 0."""
    status, previous = state.status[0], state.factor_scores[k]
    state.evaluated_factors[status.evaluation_count] = k
    state.previous_scores[status.evaluation_count], state.factor_scores[k] = previous, score
    status.evaluation_count += 1
    violation_change = int(score == -np.inf) - int(previous == -np.inf)
    status.violated_count += violation_change
    status.penalty_change += 2 * violation_change * state.penalties[len(model.lower) + k]
    status.score_change += score if score > -np.inf else 0.0
    status.score_change -= previous if previous > -np.inf else 0.0


@jit_inline
def save_best_values(state: FlipState) -> None:
    if state.status[0].is_at_best:
        for v in range(len(state.values)):
            state.best_values[v] = state.values[v] - state.changes[v]
        state.status[0].work += len(state.values) // 8
        state.status[0].is_at_best = False


@jit_inline
def record_score(state: FlipState, change: float) -> None:
    """Account for a move that is about to be committed."""
    status = state.status[0]
    status.score += change
    if status.violated_count == 0 and status.score > status.best_score:
        status.best_score, status.is_at_best = status.score, True
    else:
        save_best_values(state)


@jit_inline
def record_gap(state: FlipState, gap: float) -> None:
    state.gaps[state.status[0].gap_count & (_GAP_SAMPLE_SIZE - 1)] = gap
    state.status[0].gap_count += 1


@jit_inline
def finish_move(model: QuadraticModel, state: FlipState, is_accepted: bool) -> None:
    """Commit the tentative move, or undo it."""
    status = state.status[0]
    if is_accepted:
        record_score(state, status.score_change)
    for v in state.flipped_variables[: status.flip_count]:
        change = state.changes[v]
        if change != 0 and is_accepted:
            for entry in get_entry_range(model.couplings, v):
                state.fields[model.couplings.indices[entry]] += (
                    change * model.couplings.values[entry]
                )
            status.work += len(get_entry_range(model.couplings, v))
        elif change != 0:
            _toggle_value(model, state, v, False)
        state.changes[v], state.is_locked[v] = 0, False
    undo_count = 0 if is_accepted else status.evaluation_count
    for i in range(undo_count - 1, -1, -1):
        k, previous = state.evaluated_factors[i], state.previous_scores[i]
        status.violated_count += int(previous == -np.inf) - int(state.factor_scores[k] == -np.inf)
        state.factor_scores[k] = previous
    status.score_change, status.penalty_change = 0.0, 0.0
    status.flip_count, status.evaluation_count = 0, 0
