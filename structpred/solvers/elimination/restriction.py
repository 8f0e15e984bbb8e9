"""Submodels that keep only some states of each variable."""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array, compute_offsets
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation
from structpred.problem.categorical import CategoricalModel

_MAX_ARITY = 64  # of a table, counting only variables with several states
_SHARED = -1  # as the target of a table that keeps its storage


class Restriction(NamedTuple):
    """A submodel whose variables are those of a parent model that keep two or more states.

    Its scores are a linear function of the parent's, so marginals map back by the transpose.
    """

    model: CategoricalModel
    variables: Array  # for each variable: its index in the parent
    kept_states: Array  # the kept states of all the parent's variables, numbered within each
    kept_offsets: Array  # for each variable of the parent
    scores: Array  # the constant, the unary scores and the table scores of `model`
    state_targets: Array  # for each kept state: its index in `scores`
    table_targets: Array  # for each table of the parent: the offset of its kept cells in `scores`
    shared_count: int  # the table scores start with this many of the parent's

    def list_state_indices(self, is_kept: Array) -> Array:
        """Return each parent state's index in the unary scores; -1 if it is removed or fixed."""
        indices = np.full(len(is_kept), -1)
        indices[is_kept] = self.state_targets - 1
        return indices


def restrict_model(
    parent: CategoricalModel, is_kept: Array, should_share: bool = False
) -> Restriction:
    """Keep the states of the mask `is_kept`, which must have at least one of each variable.

    With `should_share`, all table scores are copied once, and intact tables go on sharing them.
    """
    kept = is_kept.nonzero()[0]
    kept_offsets = kept.searchsorted(parent.state_offsets)
    counts = np.diff(kept_offsets)
    is_free = counts > 1
    variables, is_free_state = is_free.nonzero()[0], is_free.repeat(counts)
    state_offsets = compute_offsets(counts[variables])
    state_targets = is_free_state.cumsum() * is_free_state
    table_count, unary_stop = len(parent.table_starts), 1 + state_offsets[-1]
    table_targets, table_starts, scope_offsets = np.zeros((3, table_count + 1), np.int64)
    scope_variables = np.empty_like(parent.scope_variables)
    layout = scope_offsets, scope_variables, table_starts
    shared_count = len(parent.table_scores) * should_share
    kept_table_count, score_count = _restrict_scopes(
        parent, counts, is_free.cumsum() - 1, state_offsets, shared_count, layout, table_targets
    )
    scores = np.zeros(score_count)
    scores[:unary_stop] = np.bincount(state_targets, parent.unary_scores[kept], unary_stop)
    scores[unary_stop : unary_stop + shared_count] = parent.table_scores[:shared_count]
    kept_states = kept - parent.state_offsets[:-1].repeat(counts)
    scratch = np.empty((3, _MAX_ARITY), np.int64)
    _transfer_cells(parent, kept_states, kept_offsets, table_targets, scores, False, scratch)
    model = CategoricalModel(
        state_offsets,
        scores[1:unary_stop],
        scope_offsets[: kept_table_count + 1],
        scope_variables[: scope_offsets[kept_table_count]],
        table_starts[:kept_table_count],
        scores[unary_stop:],
        parent.constant + float(scores[0]),
    )
    return Restriction(
        model,
        variables,
        kept_states,
        kept_offsets,
        scores,
        state_targets,
        table_targets,
        shared_count,
    )


def condition_model(model: CategoricalModel, states: Array, is_free: Array) -> CategoricalModel:
    """Return the model of the variables `is_free`, in order, given the `states` of the others.

    An assignment of it scores as the whole assignment does. Variables with one state are omitted.
    """
    is_kept = is_free.repeat(model.state_counts)
    is_kept[model.state_offsets[:-1] + states] = True
    return restrict_model(model, is_kept).model


def expand_states(restriction: Restriction, states: Array) -> Array:
    """Return the parent's assignments for those of the submodel, along the last axis."""
    indices = np.tile(restriction.kept_offsets[:-1], (*states.shape[:-1], 1))
    indices[..., restriction.variables] += states
    return restriction.kept_states[indices]


def expand_marginals(
    parent: CategoricalModel, restriction: Restriction, unary: Array, tables: Array
) -> tuple[Array, Array]:
    """Return the marginals of the parent's unary and table scores, given the submodel's."""
    _, _, kept_states, kept_offsets, _, state_targets, table_targets, shared_count = restriction
    marginals = np.concatenate([[1.0], unary, tables])
    parent_unary, parent_tables = (
        np.zeros(len(parent.unary_scores)),
        np.zeros(len(parent.table_scores)),
    )
    kept = kept_states + parent.state_offsets[:-1].repeat(np.diff(kept_offsets))
    parent_tables[:shared_count] = tables[:shared_count]
    parent_unary[kept] = marginals[state_targets]
    scratch, target = (
        np.empty((3, _MAX_ARITY), np.int64),
        parent._replace(table_scores=parent_tables),
    )
    _transfer_cells(target, kept_states, kept_offsets, table_targets, marginals, True, scratch)
    return parent_unary, parent_tables


@jit_kernel_without_allocation
def _restrict_scopes(
    parent: CategoricalModel,
    counts: Array,
    new_indices: Array,
    state_offsets: Array,
    shared_count: int,
    layout: tuple[Array, Array, Array],
    table_targets: Array,
) -> tuple[int, int]:
    """Fill `layout` and `table_targets`. Return the numbers of tables and of scores."""
    scope_offsets, scope_variables, table_starts = layout
    table_count, cell_count, unary_stop = 0, shared_count, 1 + state_offsets[-1]
    for table in range(len(parent.table_starts)):
        start = stop = scope_offsets[table_count]
        size, is_shared = 1, shared_count > 0
        for index in range(parent.scope_offsets[table], parent.scope_offsets[table + 1]):
            v = parent.scope_variables[index]
            is_shared &= 1 < counts[v] == parent.state_offsets[v + 1] - parent.state_offsets[v]
            if counts[v] > 1:
                scope_variables[stop] = new_indices[v]
                stop, size = stop + 1, size * counts[v]
        if stop == start + 1:
            table_targets[table] = 1 + state_offsets[scope_variables[start]]
        elif stop > start:
            table_targets[table] = _SHARED if is_shared else unary_stop + cell_count
            table_starts[table_count] = parent.table_starts[table] if is_shared else cell_count
            table_count, cell_count = table_count + 1, cell_count + (0 if is_shared else size)
            scope_offsets[table_count] = stop
    return table_count, unary_stop + cell_count


@jit_inline
def _find_free_axes(
    parent: CategoricalModel, table: int, kept_states: Array, kept_offsets: Array, axes: Array
) -> tuple[int, int]:
    """Write the free axes of `table`, fastest first. Return their number and the first kept cell.

    The rows of `axes` are an axis's variable, stride and current index in `kept_states`.
    """
    axis_count, cell, stride = 0, parent.table_starts[table], 1
    for index in range(parent.scope_offsets[table + 1] - 1, parent.scope_offsets[table] - 1, -1):
        v = parent.scope_variables[index]
        first = kept_offsets[v]
        cell += stride * kept_states[first]
        if kept_offsets[v + 1] > first + 1:
            axes[0, axis_count], axes[1, axis_count], axes[2, axis_count] = v, stride, first
            axis_count += 1
        stride *= parent.state_offsets[v + 1] - parent.state_offsets[v]
    return axis_count, cell


@jit_kernel_without_allocation
def _transfer_cells(
    parent: CategoricalModel,
    kept_states: Array,
    kept_offsets: Array,
    table_targets: Array,
    scores: Array,
    is_transposed: bool,
    axes: Array,
) -> None:
    """Add each kept cell of the parent's tables to `scores`, or the reverse if `is_transposed`."""
    for table in range(len(parent.table_starts)):
        axis_count, cell = _find_free_axes(parent, table, kept_states, kept_offsets, axes)
        target = table_targets[table]
        while target != _SHARED:
            if is_transposed:
                parent.table_scores[cell] += scores[target]
            else:
                scores[target] += parent.table_scores[cell]
            target += 1
            for axis in range(axis_count):
                v, previous = axes[0, axis], axes[2, axis]
                has_carry = previous + 1 == kept_offsets[v + 1]
                axes[2, axis] = kept_offsets[v] if has_carry else previous + 1
                cell += axes[1, axis] * (kept_states[axes[2, axis]] - kept_states[previous])
                if not has_carry:
                    break
            else:
                break
