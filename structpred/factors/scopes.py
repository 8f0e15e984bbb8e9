"""Conversion of variable arrays, with `where=`, `groups=` and `out=`, to flat scopes."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import (
    Array,
    broadcast_argument,
    broadcast_named_shapes,
    compute_offsets,
    convert_to_integers,
    convert_to_mask,
    convert_to_numpy,
    get_shape,
    raise_if_invalid,
)
from structpred.factors.base import FactorGroup, Family
from structpred.jit.decorators import jit_kernel
from structpred.variables import Categorical, GraphIdentity, Variables, get_graph_identity, stack
from structpred.warn import warn_at_caller

ScopeVariables = Variables | Sequence[Variables]

_SPARSE_GROUP_RATIO = 8  # group indices for each member above which sorting is faster than counting


class Scopes(NamedTuple):
    """The concatenated scopes of a batch of factors. An output comes last in its scope."""

    graph_identity: GraphIdentity
    shape: tuple[int, ...]  # of the array of factors that the user described
    sizes: Array
    literals: Array
    source_indices: Array  # each factor's flat index in `shape`

    def build_factor_group(self, family: Family) -> FactorGroup:
        return FactorGroup(family, self.sizes, self.literals, self.source_indices)


def stack_scope_variables(factor_name: str, x: ScopeVariables) -> Variables:
    """Return variables of shape `[..., member]`. Each item of a list is one member."""
    if not isinstance(x, list | tuple):
        get_graph_identity(factor_name, x)  # type: ignore[arg-type]
        return x  # type: ignore[return-value]
    if any(isinstance(item, list | tuple) for item in x):
        raise TypeError(
            f"{factor_name} takes no list of lists; give ragged scopes by where= or groups="
        )
    graph_identity = get_graph_identity(factor_name, *x)
    _check_list_shapes(factor_name, [item.shape for item in x])
    broadcast_named_shapes(factor_name, {f"item {i}": item.shape for i, item in enumerate(x)})
    return stack([Variables(graph_identity, item.literals) for item in x], axis=-1)


def _check_list_shapes(factor_name: str, shapes: list[tuple[int, ...]]) -> None:
    """Reject or warn about a list that was probably meant to be concatenated, not stacked."""
    hint = (
        "each item is one member of every scope; to put whole arrays in one scope, use "
        "sp.concatenate, or if a scope for each entry is meant, sp.stack(items, axis=-1)"
    )
    # Shapes that differ along several axes, as a row and a column do, can only be broadcast.
    if len(set(map(len, shapes))) > 1 or np.count_nonzero(np.ptp(shapes, axis=0)) == 1:
        distinct = " and ".join(map(str, dict.fromkeys(shapes)))
        raise ValueError(f"{factor_name}: a list holds arrays of the shapes {distinct}, but {hint}")
    if len(shapes) == 1 and prod(shapes[0]) > 1:  # valid, as the shortest of some computed lists
        warn_at_caller(
            f"{factor_name}: a list of one array gives scopes of one variable, as {hint}"
        )


def stack_logic_inputs(
    factor_name: str, x: ScopeVariables, out: Any, where: Any, groups: Any
) -> Variables:
    """Call `stack_scope_variables`, and warn about two likely mistakes that are valid graphs."""
    members = stack_scope_variables(factor_name, x)
    if out is not None:
        get_graph_identity(factor_name, out)
    if members is not x or where is not None or groups is not None or members.shape[-1:] == (1,):
        return members
    if out is None and isinstance(members, Categorical):
        warn_at_caller(
            f"{factor_name}: each scope is the states of one categorical variable, so its count "
            "is always 1; to count each state's variables, pass y.swapaxes(-1, -2), or a list "
            "[y[a], y[b]]"
        )
    elif out is not None and out.shape == members.shape:
        warn_at_caller(
            f"{factor_name}: the second argument is the output, but it is shaped like the inputs; "
            f"give several inputs as a list, as in {factor_name}([a, b])"
        )
    return members


def build_scopes(
    factor_name: str,
    x: Variables,
    out: Variables | None = None,
    where: Any = None,
    groups: Any = None,
) -> Scopes:
    """One scope for each row of `x`, or for each group, as if padding did not exist."""
    graph_identity = (
        get_graph_identity(factor_name, x)
        if out is None
        else get_graph_identity(factor_name, x, out)
    )
    outputs = None if out is None else out.literals
    if groups is None:
        scopes = build_row_scopes(factor_name, graph_identity, x.literals, where, outputs)
    else:
        shape = None if outputs is None else outputs.shape
        scopes = build_group_scopes(
            factor_name, graph_identity, x.literals, where, groups, shape, outputs
        )
    if graph_identity.padding_index < 0:
        return scopes
    if outputs is None:
        return _remove_padding(select_scopes(scopes, ~is_all_padding(scopes, x.literals, groups)))
    is_kept = np.broadcast_to(~graph_identity.is_padding(outputs), scopes.shape)
    if outputs.size < is_kept.size and x.size:  # a padded row must not constrain a shared output
        is_kept = is_kept & graph_identity.has_non_padding(np.atleast_1d(x.literals))
    return _remove_padding(select_scopes(scopes, is_kept.ravel()))


def _remove_padding(scopes: Scopes) -> Scopes:
    is_valid = ~scopes.graph_identity.is_padding(scopes.literals)
    return scopes._replace(
        sizes=_count_unpadded_literals(scopes), literals=scopes.literals[is_valid]
    )


def _count_unpadded_literals(scopes: Scopes) -> Array:
    valid_prefix_counts = compute_offsets(~scopes.graph_identity.is_padding(scopes.literals))
    return np.diff(valid_prefix_counts[compute_offsets(scopes.sizes)])


def build_pair_scopes(factor_name: str, a: Variables, b: Variables, where: Any) -> Scopes:
    """Build a scope for each unpadded pair that `where` selects. All three broadcast."""
    graph_identity = get_graph_identity(factor_name, a, b)
    shape = broadcast_named_shapes(
        factor_name, {"a": a.shape, "b": b.shape, "where": get_shape(where, "where")}
    )
    rows = np.empty((*shape, 2), np.int32)
    rows[..., 0], rows[..., 1] = a.literals, b.literals
    source_indices = np.arange(prod(shape))
    scopes = Scopes(
        graph_identity, shape, np.full(len(source_indices), 2), rows.ravel(), source_indices
    )
    if where is None and graph_identity.padding_index < 0:
        return scopes
    is_kept = ~graph_identity.is_padding(rows).any(-1)
    if where is not None:
        is_kept = is_kept & convert_to_mask(where, shape, f"{factor_name}: where")
    return select_scopes(scopes, np.ravel(is_kept))


def is_all_padding(scopes: Scopes, members: Array, groups: Any) -> Array:
    """Return a mask of the scopes that held only padding, before or after applying `where=`."""
    if scopes.graph_identity.padding_index < 0:
        return np.zeros(len(scopes.sizes), bool)
    is_empty = _count_unpadded_literals(scopes) == 0
    if groups is not None or members.size == 0:
        return is_empty & (scopes.sizes > 0)
    is_padded_row = ~scopes.graph_identity.has_non_padding(np.atleast_1d(members))
    return is_empty & ((scopes.sizes > 0) | np.broadcast_to(is_padded_row, scopes.shape).ravel())


def select_scopes(scopes: Scopes, is_kept: Array) -> Scopes:
    """Return the scopes where `is_kept` is True."""
    if is_kept.all():
        return scopes
    literals = scopes.literals[np.repeat(is_kept, scopes.sizes)]
    return scopes._replace(
        sizes=scopes.sizes[is_kept],
        literals=literals,
        source_indices=scopes.source_indices[is_kept],
    )


def build_row_scopes(
    factor_name: str,
    graph_identity: GraphIdentity,
    members: Array,
    where: Any,
    outputs: Array | None = None,
) -> Scopes:
    """Build a scope from each row of `members`: literals, or any other int32 values."""
    members = np.atleast_1d(members)
    shape, width = members.shape[:-1], members.shape[-1]
    if where is not None:
        where = convert_to_numpy(where, f"{factor_name}: where")
        shape = broadcast_named_shapes(factor_name, {"x": members.shape, "where": where.shape})[:-1]
    if outputs is not None and outputs.shape != shape:
        shape = broadcast_named_shapes(
            factor_name, {"x without its last axis": shape, "out": outputs.shape}
        )
    if outputs is None and members.shape[:-1] == shape:
        rows = np.ascontiguousarray(members, np.int32)
    else:
        rows = np.empty((*shape, width + (outputs is not None)), np.int32)
        rows[..., :width] = members
    if outputs is not None:
        rows[..., width] = outputs
    source_indices = np.arange(prod(shape))
    if where is None:
        return Scopes(
            graph_identity,
            shape,
            np.full(len(source_indices), rows.shape[-1]),
            rows.ravel(),
            source_indices,
        )
    is_selected = np.ones(rows.shape, bool)
    is_selected[..., :width] = convert_to_mask(where, (*shape, width), f"{factor_name}: where")
    return Scopes(
        graph_identity, shape, np.ravel(is_selected.sum(-1)), rows[is_selected], source_indices
    )


def build_group_scopes(
    factor_name: str,
    graph_identity: GraphIdentity,
    members: Array,
    where: Any,
    groups: Any,
    shape: tuple[int, ...] | None,
    outputs: Array | None = None,
) -> Scopes:
    """Build a scope for each group in `shape` or, if that is None, for each non-empty group."""
    argument_name = f"{factor_name}: groups"
    groups = broadcast_argument(
        convert_to_integers(groups, argument_name), members.shape, argument_name
    )
    is_selected = (
        True if where is None else convert_to_mask(where, members.shape, f"{factor_name}: where")
    )
    group_indices = groups.flatten() if where is None else groups[is_selected]
    members = members.flatten() if where is None else members[is_selected]
    group_count = int(group_indices.max(initial=-1)) + 1
    if group_indices.min(initial=0) < 0:
        raise_if_invalid(
            (groups < 0) & is_selected, groups, argument_name, "a group number cannot be negative"
        )
    if shape is not None:
        size, output_literals = prod(shape), members[:0] if outputs is None else outputs.flatten()
        if group_count > size:
            requirement = f"{'the bound' if outputs is None else 'out'} has only {size} entries"
            raise_if_invalid((groups >= size) & is_selected, groups, argument_name, requirement)
        return Scopes(
            graph_identity,
            shape,
            *_sort_by_group(members, group_indices, size, output_literals),
            np.arange(size),
        )
    if group_count > _SPARSE_GROUP_RATIO * len(group_indices):
        source_indices, group_indices = np.unique(group_indices, return_inverse=True)
        return Scopes(
            graph_identity,
            (group_count,),
            *_sort_by_group(members, group_indices, len(source_indices), members[:0]),
            source_indices,
        )
    sizes, literals = _sort_by_group(members, group_indices, group_count, members[:0])
    source_indices = np.flatnonzero(sizes)
    return Scopes(graph_identity, (group_count,), sizes[source_indices], literals, source_indices)


@jit_kernel
def _sort_by_group(
    members: Array, groups: Array, group_count: int, outputs: Array
) -> tuple[Array, Array]:
    """Counting-sort the members, then the outputs (one a group, or none at all), by group."""
    sizes = np.empty(group_count, np.int64)
    for group in range(group_count):
        sizes[group] = len(outputs) > 0
    for group in groups:
        sizes[group] += 1
    cursor = np.empty(group_count, np.int64)
    for group in range(group_count):
        cursor[group] = cursor[group - 1] + sizes[group - 1] if group else 0
    literals = np.empty(len(members) + len(outputs), np.int32)
    for i in range(len(members)):
        literals[cursor[groups[i]]] = members[i]
        cursor[groups[i]] += 1
    for group in range(len(outputs)):
        literals[cursor[group]] = outputs[group]
    return sizes, literals
