"""Metropolis moves that keep constraints, by ejection chains (Glover, 1996).

A move flips one variable, or replaces a part of an opaque factor by its argmax. It then repairs
each constraint that it violates: a row by another flip, and an opaque factor by its argmax given
the flips chosen so far. This yields a state change in a one-hot set, a swap in a matching, an
exchange in a knapsack and a new head in a tree. An infeasible assignment is repaired in the same
way, with penalties that grow on the constraints that resist (Morris, 1993).
"""

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE
from structpred.jit.decorators import cast_unsigned, jit_inline, jit_kernel_without_allocation
from structpred.jit.queue import is_empty, pop_item, push_item
from structpred.jit.random_numbers import draw_exponential, draw_integer
from structpred.problem.flat import apply_sign, get_edge_slice, get_variable, maximize_factor
from structpred.solvers.search.flip_state import (
    ENTRY_WORK,
    FlipState,
    compute_flip_penalty,
    compute_violation,
    finish_move,
    flip_variable,
    get_entry_range,
    is_violated,
    record_gap,
    save_best_values,
    set_factor_score,
)
from structpred.solvers.search.quadratic_model import QuadraticModel

_MOVE_WORK = 60
_MAX_CANDIDATES = 128  # of one row, for one repair
# These are random powers of two, up to the given exponents: a move's limit on repairs, the
# candidates whose scores a repair compares, and the ratio of a factor's scope to a window of it.
_MAX_REPAIRS_LOG2, _MAX_SAMPLE_LOG2, _MAX_WINDOW_LOG2 = 7, 4, 4
_MIN_FEASIBLE_REPAIRS = 4  # added to that limit from a feasible assignment: enough for a swap
_WORK_PER_REPAIR = 200_000  # a slower oracle counts as several repairs, which keeps moves short
_MAX_TOURNAMENT_SIZE, _WORK_PER_CONTESTANT = 64, 500
_MULTIPLIER_STEP = 0.5  # of the temperature
_NO_VARIABLE = -1


@jit_inline
def _select_repair(model: QuadraticModel, state: FlipState, row: int) -> int:
    """Return a variable whose flip moves `row` towards its bounds, or `_NO_VARIABLE`.

    The least penalty wins, and then the best score among a random number of candidates.
    """
    start, count = model.row_offsets[row], state.high_counts[row]
    if state.activities[row] < model.lower[row]:
        start, count = start + count, model.row_offsets[row + 1] - start - count
    full_repair = -state.penalties[row] * compute_violation(model, row, state.activities[row])
    offset, sample_size = 0, 1
    if count > 2:
        offset = draw_integer(state.random_state, count)
        sample_size = 1 << draw_integer(state.random_state, _MAX_SAMPLE_LOG2 + 1)
    best, best_penalty, best_gain = _NO_VARIABLE, np.inf, -np.inf
    for _ in range(min(count, _MAX_CANDIDATES)):
        v = state.entry_variables[state.entries[cast_unsigned(start + offset)]]
        offset = offset + 1 if offset + 1 < count else 0
        if state.is_locked[v]:
            continue
        penalty = compute_flip_penalty(model, state, v)
        gain = (1 - 2 * state.values[v]) * state.fields[v]
        wins_tie = sample_size > 0 and gain > best_gain
        if penalty < best_penalty or (penalty == best_penalty and wins_tie):
            best, best_penalty, best_gain = v, penalty, gain
        sample_size -= 1
        if sample_size <= 0 and best_penalty <= full_repair:
            break
    return best


@jit_inline
def _compute_reduced_score(model: QuadraticModel, state: FlipState, v: int) -> float:
    """The gain of turning variable `v` on, less the Lagrange multipliers of its rows."""
    score = state.fields[v]
    for entry in get_entry_range(model.columns, v):
        score -= state.multipliers[model.columns.indices[entry]] * model.columns.values[entry]
    return score


@jit_inline
def _call_oracle(model: QuadraticModel, state: FlipState, k: int, size: int) -> float:
    state.status[0].work += model.oracle_works[k]
    return maximize_factor(
        model.factors,
        model.callbacks,
        model.opaque_factors[k],
        state.edge_states[:size],
        state.edge_scores[:size],
        state.edge_choice[:size],
    )


@jit_inline
def _evaluate_factor(model: QuadraticModel, state: FlipState, k: int) -> float:
    literals = model.factors.literals[get_edge_slice(model.factors, model.opaque_factors[k])]
    for i, literal in enumerate(literals):
        state.edge_states[i] = state.values[get_variable(literal)] ^ (literal & 1)
        state.edge_scores[i] = 0.0
    return _call_oracle(model, state, k, len(literals))


@jit_inline
def _move_to_argmax(
    model: QuadraticModel, state: FlipState, k: int, temperature: float, is_repair: bool
) -> None:
    """Flip the unlocked variables of opaque factor `k` to its argmax for perturbed scores.

    A repair pays the rows' penalties. Another move is free to violate rows, in a random window.
    """
    literals = model.factors.literals[get_edge_slice(model.factors, model.opaque_factors[k])]
    status, size = state.status[0], len(literals)
    if status.flip_count + size > 3 * len(state.values):  # the rest is for locked flips
        return
    width = size
    if not is_repair and draw_integer(state.random_state, 2):
        width >>= 1 + draw_integer(state.random_state, _MAX_WINDOW_LOG2)
    first = draw_integer(state.random_state, size - width + 1)
    for i, literal in enumerate(literals):
        v = get_variable(literal)
        is_free = first <= i < first + width and not state.is_locked[v]
        score = _compute_reduced_score(model, state, v)
        score += temperature * (draw_integer(state.random_state, 1024) / 512 - 1)
        if is_repair:
            score -= (1 - 2 * state.values[v]) * max(compute_flip_penalty(model, state, v), 0.0)
        state.edge_states[i] = FREE if is_free else state.values[v] ^ (literal & 1)
        state.edge_scores[i] = apply_sign(score, literal)
    status.work += 3 * ENTRY_WORK * size
    if _call_oracle(model, state, k, size) == -np.inf:
        return
    for i, literal in enumerate(literals):
        v = get_variable(literal)
        if state.values[v] != int(state.edge_choice[i] > 0.5) ^ (literal & 1):
            flip_variable(model, state, v)
    if width == size and not is_repair:
        _update_multipliers(model, state, literals, temperature)


@jit_inline
def _update_multipliers(
    model: QuadraticModel, state: FlipState, literals: Array, temperature: float
) -> None:
    """Take a subgradient step for the rows of `literals`, of which each variable does its share."""
    for literal in literals:
        for entry in get_entry_range(model.columns, get_variable(literal)):
            row = model.columns.indices[entry]
            size = model.row_offsets[row + 1] - model.row_offsets[row]
            step = _MULTIPLIER_STEP * temperature * model.inverse_weights[row] ** 2 / size
            shifted = state.multipliers[row] + step * state.activities[row]
            if step > 0:
                target = min(max(shifted, step * model.lower[row]), step * model.upper[row])
                state.multipliers[row] = shifted - target
    state.status[0].work += 2 * ENTRY_WORK * len(literals)


@jit_inline
def _select_variable(model: QuadraticModel, state: FlipState) -> int:
    """Draw a free variable by a tournament whose size grows with the cost of evaluating a flip."""
    variables, incidences = model.free_variables, model.opaque_incidences
    best, oracle_work = variables[draw_integer(state.random_state, len(variables))], 0
    for entry in get_entry_range(incidences, best):
        oracle_work += model.oracle_works[incidences.indices[entry]]
    best_gain = -np.inf
    for _ in range(min(oracle_work // _WORK_PER_CONTESTANT, _MAX_TOURNAMENT_SIZE)):
        v = variables[draw_integer(state.random_state, len(variables))]
        gain = (1 - 2 * state.values[v]) * _compute_reduced_score(model, state, cast_unsigned(v))
        if gain > best_gain:
            best, best_gain = v, gain
    return cast_unsigned(best)


@jit_inline
def _pop_violated(model: QuadraticModel, state: FlipState) -> int:
    """Return the violated constraint that has waited longest, and move it to the back."""
    while not is_empty(state.violated):
        constraint = pop_item(state.violated)
        if is_violated(model, state, constraint):
            push_item(state.violated, constraint)
            return constraint
    return cast_unsigned(0)  # only a rounding error in an activity can lead here


@jit_inline
def _repair_constraints(
    model: QuadraticModel, state: FlipState, temperature: float, must_succeed: bool
) -> bool:
    """Empty `state.pending`. Return False if the move has to be rejected."""
    status, row_count, is_valid = state.status[0], len(model.lower), True
    repair_limit = 1 << draw_integer(state.random_state, _MAX_REPAIRS_LOG2 + 1)
    repair_limit += _MIN_FEASIBLE_REPAIRS * must_succeed + status.flip_count
    while not is_empty(state.pending):
        constraint = pop_item(state.pending)
        is_valid &= status.evaluation_count < len(state.evaluated_factors)
        if not is_valid:
            continue
        if constraint >= row_count:
            k, flip_count = constraint - row_count, status.flip_count
            set_factor_score(model, state, k, _evaluate_factor(model, state, k))
            if state.factor_scores[k] == -np.inf and repair_limit > 0:
                _move_to_argmax(model, state, k, temperature, True)
                repair_limit -= 1 + model.oracle_works[k] // _WORK_PER_REPAIR
            if status.flip_count > flip_count:  # which enqueued the factor again
                continue
        while constraint < row_count and repair_limit > 0 and is_violated(model, state, constraint):
            v = _select_repair(model, state, constraint)
            if v == _NO_VARIABLE:
                break
            flip_variable(model, state, cast_unsigned(v))
            state.is_locked[v], repair_limit = True, repair_limit - 1
        if is_violated(model, state, constraint):
            push_item(state.violated, constraint)
            is_valid = not must_succeed
    return is_valid


@jit_inline
def _try_move(model: QuadraticModel, state: FlipState, temperature: float, penalty: float) -> None:
    status, opaque_count = state.status[0], len(model.opaque_factors)
    is_feasible, focus = status.violated_count == 0, -1
    if not is_feasible:
        focus = _pop_violated(model, state)
        push_item(state.pending, focus)
    elif opaque_count > 0 and draw_integer(state.random_state, 2):
        k = draw_integer(state.random_state, opaque_count)
        _move_to_argmax(model, state, k, temperature, False)
    else:
        v = _select_variable(model, state)
        flip_variable(model, state, v)
        state.is_locked[v] = True
    is_accepted = _repair_constraints(model, state, temperature, is_feasible)
    if is_accepted and is_feasible and status.score_change != 0:
        record_gap(state, abs(status.score_change))
    loss = (0.0 if is_feasible else status.penalty_change) - status.score_change
    if is_accepted and loss > 0:
        is_accepted = loss < temperature * draw_exponential(state.random_state)
    finish_move(model, state, is_accepted)
    if focus >= 0 and is_violated(model, state, focus):
        state.penalties[focus] += penalty
    status.work += _MOVE_WORK


@jit_inline
def _initialize_constraints(model: QuadraticModel, state: FlipState) -> None:
    status = state.status[0]
    for k in range(len(model.opaque_factors)):
        state.factor_scores[k] = _evaluate_factor(model, state, k)
    for constraint in range(len(state.penalties)):
        if is_violated(model, state, constraint):
            push_item(state.violated, constraint)
            status.violated_count += 1
    status.best_score = 0.0 if status.violated_count == 0 else -np.inf
    status.is_initialized = True


@jit_kernel_without_allocation
def run_moves(
    model: QuadraticModel,
    state: FlipState,
    penalty: float,
    temperature: float,
    cooling_rate: float,
    work_limit: float,
) -> int:
    """Try moves at `temperature × exp(-cooling_rate × work)`, and return the work.

    `penalty` is added to that of a violated constraint each time that its repair fails.
    """
    status = state.status[0]
    status.work = 0
    if not status.is_initialized:
        _initialize_constraints(model, state)
    while status.work < work_limit:
        _try_move(model, state, temperature * np.exp(-cooling_rate * status.work), penalty)
    save_best_values(state)
    return status.work
