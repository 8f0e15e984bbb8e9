"""Generalised arc consistency on the tables. It keeps every feasible assignment."""

import numpy as np

from structpred.arrays import Array, compute_offsets
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation
from structpred.jit.queue import WorkQueue, create_queue, is_empty, pop_item, push_item
from structpred.problem.categorical import CategoricalModel


def find_supported_states(model: CategoricalModel, is_allowed: Array | bool = True) -> Array | None:
    """Return the mask of the allowed states that are arc consistent, or None if infeasible."""
    is_kept = (model.unary_scores > -np.inf) & is_allowed
    table_count, arities = len(model.table_starts), np.diff(model.scope_offsets)
    incident_tables = np.arange(table_count).repeat(arities)[model.scope_variables.argsort()]
    degrees = np.bincount(model.scope_variables, minlength=model.variable_count)
    scratch = np.zeros_like(is_kept), np.zeros(arities.max(initial=0), np.int64)
    incidence = compute_offsets(degrees), incident_tables
    _propagate_tables(model, incidence, is_kept, create_queue(table_count), scratch)
    has_state = np.diff(compute_offsets(is_kept)[model.state_offsets]) > 0
    return is_kept if has_state.all() and model.constant > -np.inf else None


@jit_inline
def _mark_supports(
    model: CategoricalModel, table: int, is_kept: Array, is_supported: Array, states: Array
) -> None:
    """Mark the states of the feasible cells of `table`, stopping once all kept states are."""
    scope = model.scope_variables[model.scope_offsets[table] : model.scope_offsets[table + 1]]
    offsets, size, unsupported_count = model.state_offsets, 1, 0
    for axis in range(len(scope)):
        v = scope[axis]
        states[axis], size = offsets[v], size * (offsets[v + 1] - offsets[v])
        for state in range(offsets[v], offsets[v + 1]):
            is_supported[state] = False
            unsupported_count += is_kept[state]
    for cell in range(model.table_starts[table], model.table_starts[table] + size):
        is_feasible = model.table_scores[cell] > -np.inf
        for axis in range(len(scope)):
            is_feasible = is_feasible and is_kept[states[axis]]
        if is_feasible:
            for axis in range(len(scope)):
                unsupported_count -= not is_supported[states[axis]]
                is_supported[states[axis]] = True
            if unsupported_count == 0:
                return
        for axis in range(len(scope) - 1, -1, -1):
            states[axis] += 1
            if states[axis] < offsets[scope[axis] + 1]:
                break
            states[axis] = offsets[scope[axis]]


@jit_kernel_without_allocation
def _propagate_tables(
    model: CategoricalModel,
    incidence: tuple[Array, Array],
    is_kept: Array,
    queue: WorkQueue,
    scratch: tuple[Array, Array],
) -> None:
    (table_offsets, incident_tables), (is_supported, states) = incidence, scratch
    for table in range(len(model.table_starts)):
        push_item(queue, table)
    while not is_empty(queue):
        table = np.int64(pop_item(queue))  # type: ignore[assignment]
        _mark_supports(model, table, is_kept, is_supported, states)
        for index in range(model.scope_offsets[table], model.scope_offsets[table + 1]):
            v, has_changed, has_state = model.scope_variables[index], False, False
            for state in range(model.state_offsets[v], model.state_offsets[v + 1]):
                has_changed |= is_kept[state] != is_supported[state]
                has_state |= is_supported[state]
                is_kept[state] = is_supported[state]
            if not has_state:
                return
            if has_changed:
                for position in range(table_offsets[v], table_offsets[v + 1]):
                    if incident_tables[position] != table:
                        push_item(queue, incident_tables[position])
