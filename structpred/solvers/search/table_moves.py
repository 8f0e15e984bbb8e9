"""Kernels of local search over tables: Gibbs sweeps, and crossover of two assignments.

Each state's score given the other variables is kept up to date, so a visit that changes nothing
reads no table. A forbidden cell scores its table's finite floor, so the chain can start anywhere.
"""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array, compute_offsets
from structpred.jit.decorators import cast_unsigned, jit_inline, jit_kernel_without_allocation
from structpred.jit.random_numbers import create_random_state, draw_integer
from structpred.problem.categorical import CategoricalModel

_NOISE_SIZE = 1 << 12  # Gumbel variates, of which each visit reads a random window
_VISIT_WORK, _TABLE_WORK = 4, 5  # relative to reading or updating one state's score
_STATUS_DTYPE = np.dtype([("position", np.int64), ("score", float), ("best_score", float)])


class TableIndex(NamedTuple):
    """The tables of each variable, and the strides and score range of each table."""

    incidence_offsets: Array  # variable v has the incidences from `incidence_offsets[v]`
    # For each incidence
    incident_tables: Array
    incident_strides: Array
    # For each entry of `scope_variables`
    scope_strides: Array
    # For each table, over its finite cells; 0 if it has none
    min_scores: Array
    max_scores: Array


class ChainState(NamedTuple):
    """The state of a Markov chain over the assignments of a `CategoricalModel`."""

    states: Array
    best_states: Array  # at the end of a sweep, since `reset_chain`
    state_scores: Array  # for each state: the score of its unary and tables, given `states`
    # For each table
    cells: Array  # the index into `table_scores` that `states` select
    floors: Array  # the score of its forbidden cells
    noise: Array
    random_state: Array
    status: Array  # one `_STATUS_DTYPE` record, whose scores are relative to `reset_chain`


def index_tables(model: CategoricalModel) -> TableIndex:
    arities = np.diff(model.scope_offsets)
    strides, (min_scores, max_scores) = (
        np.empty_like(model.scope_variables),
        np.zeros((2, len(arities))),
    )
    _measure_tables(model, strides, min_scores, max_scores)
    order = model.scope_variables.argsort(kind="stable")
    degrees = np.bincount(model.scope_variables, minlength=len(model.state_offsets) - 1)
    tables = np.arange(len(arities)).repeat(arities)[order]
    return TableIndex(
        compute_offsets(degrees), tables, strides[order], strides, min_scores, max_scores
    )


def create_chain(model: CategoricalModel, generator: np.random.Generator) -> ChainState:
    """Allocate a chain. The caller sets its `states` and `floors`, and calls `reset_chain`."""
    state_counts, table_count = np.diff(model.state_offsets), len(model.table_starts)
    return ChainState(
        states=np.zeros(len(state_counts), np.int64),
        best_states=np.zeros(len(state_counts), np.int64),
        state_scores=np.empty(len(model.unary_scores)),
        cells=np.empty(table_count, np.int64),
        floors=np.empty(table_count),
        noise=generator.gumbel(size=_NOISE_SIZE + state_counts.max()),
        random_state=create_random_state(generator),
        status=np.zeros(1, _STATUS_DTYPE),
    )


def estimate_pass_work(model: CategoricalModel) -> int:
    """The work of a sweep in which every variable changes its state once."""
    link_count = model.state_counts[model.scope_variables].sum()
    visit_work = _VISIT_WORK * model.variable_count + len(model.unary_scores)
    return int(visit_work + _TABLE_WORK * len(model.scope_variables) + link_count)


@jit_inline
def _get_range(offsets: Array, i: int) -> range:
    return range(cast_unsigned(offsets[i]), cast_unsigned(offsets[i + 1]))


@jit_kernel_without_allocation
def _measure_tables(
    model: CategoricalModel, strides: Array, min_scores: Array, max_scores: Array
) -> None:
    for t in range(len(model.table_starts)):
        size = 1
        for k in range(model.scope_offsets[t + 1] - 1, model.scope_offsets[t] - 1, -1):
            v = model.scope_variables[k]
            strides[k] = size
            size *= model.state_offsets[v + 1] - model.state_offsets[v]
        low, high = np.inf, -np.inf
        for score in model.table_scores[model.table_starts[t] : model.table_starts[t] + size]:
            low, high = min(low, score if score > -np.inf else low), max(high, score)
        if high > -np.inf:
            min_scores[t], max_scores[t] = low, high


@jit_inline
def _find_cell(model: CategoricalModel, index: TableIndex, t: int, states: Array) -> int:
    cell = model.table_starts[t]
    for k in _get_range(model.scope_offsets, t):
        cell += index.scope_strides[k] * states[cast_unsigned(model.scope_variables[k])]
    return cell


@jit_kernel_without_allocation
def reset_chain(model: CategoricalModel, index: TableIndex, chain: ChainState) -> None:
    """Recompute the rest from `chain.states` and `chain.floors`, which discards rounding errors."""
    for s, score in enumerate(model.unary_scores):
        chain.state_scores[s] = score
    for t in range(len(model.table_starts)):
        chain.cells[t] = _find_cell(model, index, t, chain.states)
        for k in _get_range(model.scope_offsets, t):
            v, stride = model.scope_variables[k], index.scope_strides[k]
            cell = chain.cells[t] - stride * chain.states[v]
            for s in _get_range(model.state_offsets, v):
                chain.state_scores[s] += max(model.table_scores[cell], chain.floors[t])
                cell += stride
    for v, state in enumerate(chain.states):
        chain.best_states[v] = state
    status = chain.status[0]
    status.position, status.score, status.best_score = 0, 0.0, -np.inf


@jit_inline
def _change_state(
    model: CategoricalModel, index: TableIndex, chain: ChainState, v: int, state: int
) -> int:
    """Update the state scores of the neighbours of variable `v`. Return the work."""
    work, scores = 0, model.table_scores
    for incidence in _get_range(index.incidence_offsets, v):
        t = cast_unsigned(index.incident_tables[incidence])
        shift, floor = (
            (state - chain.states[v]) * index.incident_strides[incidence],
            chain.floors[t],
        )
        for k in _get_range(model.scope_offsets, t):
            neighbor, stride = cast_unsigned(model.scope_variables[k]), index.scope_strides[k]
            if neighbor != v:
                cell = chain.cells[t] - stride * chain.states[neighbor]
                for s in _get_range(model.state_offsets, neighbor):
                    old, new = scores[np.uint64(cell)], scores[np.uint64(cell + shift)]
                    chain.state_scores[s] += max(new, floor) - max(old, floor)
                    cell, work = cell + stride, work + 1
                work += _TABLE_WORK
        chain.cells[t] += shift
    chain.states[v] = state
    return work


@jit_kernel_without_allocation
def run_sweeps(
    model: CategoricalModel,
    index: TableIndex,
    chain: ChainState,
    temperature: float,
    cooling_rate: float,
    work_limit: float,
) -> int:
    """Resample the variables in turn, at `temperature × exp(-cooling_rate × work)`.

    Returns the work, which is at least `work_limit`. The chain can resume within a sweep.
    """
    status, work, variable_count = chain.status[0], 0, len(chain.states)
    v, current_temperature = cast_unsigned(status.position), temperature
    while work < work_limit:
        first, window = model.state_offsets[v], draw_integer(chain.random_state, _NOISE_SIZE)
        old = new = cast_unsigned(first + chain.states[v])
        best_value = -np.inf
        for s in _get_range(model.state_offsets, v):
            value = chain.state_scores[s] + current_temperature * chain.noise[cast_unsigned(window)]
            new, best_value = s if value > best_value else new, max(value, best_value)
            window, work = window + 1, work + 1
        if new != old:
            status.score += chain.state_scores[new] - chain.state_scores[old]
            work += _change_state(model, index, chain, v, new - first)
        v, work = cast_unsigned(v + 1), work + _VISIT_WORK
        if v == variable_count:
            v, current_temperature = cast_unsigned(0), temperature * np.exp(-cooling_rate * work)
            if status.score > status.best_score:
                status.best_score = status.score
                for i, state in enumerate(chain.states):
                    chain.best_states[i] = state
    status.position = v
    return work


@jit_kernel_without_allocation
def cross_assignments(
    model: CategoricalModel, index: TableIndex, donor: Array, elite: Array, scratch: Array
) -> tuple[float, int]:
    """Partition crossover (Tinós, Whitley and Chicano, 2015).

    The variables on which the assignments differ fall into connected components, whose scores are
    independent. Copy to `elite` each one that has fewer forbidden cells in `donor`, or else no
    lower score. `scratch` has zeros in a row for each of the visited variables, the visited tables
    and a queue. Returns the gain in score, which is `inf` for fewer forbidden cells, and the work.
    """
    is_variable_visited, is_table_visited, queue = scratch[0], scratch[1], scratch[2]
    total_gain, work = 0.0, len(elite)
    for seed in range(len(elite)):
        if donor[seed] == elite[seed] or is_variable_visited[seed]:
            continue
        queue[0], is_variable_visited[seed] = seed, True
        head, size, gain, repair_count = 0, 1, 0.0, 0
        while head < size:
            v, head = queue[head], head + 1
            unary_scores = model.unary_scores[model.state_offsets[v] :]
            gain += unary_scores[donor[v]] - unary_scores[elite[v]]
            for incidence in _get_range(index.incidence_offsets, v):
                t, work = index.incident_tables[incidence], work + 2 * _TABLE_WORK
                if is_table_visited[t]:
                    continue
                is_table_visited[t] = True
                old = model.table_scores[_find_cell(model, index, t, elite)]
                new = model.table_scores[_find_cell(model, index, t, donor)]
                repair_count += int(old == -np.inf) - int(new == -np.inf)
                gain += max(new, index.min_scores[t]) - max(old, index.min_scores[t])
                for k in _get_range(model.scope_offsets, t):
                    neighbor = model.scope_variables[k]
                    if donor[neighbor] != elite[neighbor] and not is_variable_visited[neighbor]:
                        queue[size], is_variable_visited[neighbor] = neighbor, True
                        size += 1
        if repair_count > 0 or (repair_count == 0 and gain >= 0):
            total_gain += np.inf if repair_count else gain
            for v in queue[:size]:
                elite[v] = donor[v]
    return total_gain, work
