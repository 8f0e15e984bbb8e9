"""Padded batches of matrices, for tree, automaton and matching factors."""

from math import prod

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FactorGroup
from structpred.factors.counting import EXACTLY_ONE
from structpred.variables import GraphIdentity, Variables, get_graph_identity


def group_by_length(*masks: Array) -> list[tuple[Array, list[Array]]]:
    """Group the non-empty items of a padded batch by length.

    Each mask has shape `[item, position]`. A group holds item indices and each mask's True indices.
    """
    lengths = np.stack([mask.sum(1) for mask in masks], 1)
    keys = np.ravel_multi_index(tuple(lengths.T), [mask.shape[1] + 1 for mask in masks])
    groups = [np.flatnonzero(keys == key) for key in np.unique(keys[lengths.all(1)])]
    return [
        (items, [np.nonzero(mask[items])[1].reshape(len(items), -1) for mask in masks])
        for items in groups
    ]


def check_square(factor_name: str, x: Variables, axes: str) -> None:
    get_graph_identity(factor_name, x)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] == 0:
        raise ValueError(f"{factor_name} takes a square {axes} matrix, not shape {x.shape}")


def group_arc_matrices(factor_name: str, x: Variables) -> list[tuple[Array, Array, Array]]:
    """Group `[head, dependent]` matrices by size: batch indices, unpadded nodes and their arcs."""
    check_square(factor_name, x, "[head, dependent]")
    matrices = get_literal_matrices(x)
    is_valid = _find_valid_nodes(x.graph_identity, matrices)
    return [
        (batch_indices, nodes, gather_submatrices(matrices, batch_indices, nodes, nodes))
        for batch_indices, (nodes,) in group_by_length(is_valid)
    ]


def gather_submatrices(matrices: Array, batch_indices: Array, rows: Array, columns: Array) -> Array:
    """Gather `matrices[batch_indices]`, each restricted to its `rows` and `columns`."""
    if (rows.shape[1], columns.shape[1]) == matrices.shape[1:]:
        return matrices if len(batch_indices) == len(matrices) else matrices[batch_indices]
    return matrices[batch_indices[:, None, None], rows[:, :, None], columns[:, None, :]]


def get_literal_matrices(x: Variables) -> Array:
    """Return literals of shape `[batch, row, column]`, with padding off even if negated."""
    return x.graph_identity.clear_padding_negation(x.literals).reshape(
        prod(x.shape[:-2]), *x.shape[-2:]
    )


def _find_valid_nodes(graph_identity: GraphIdentity, matrices: Array) -> Array:
    is_valid = graph_identity.has_non_padding(matrices, 1)
    is_valid[:, 0] = True
    return is_valid


def forbid_arcs_from_padding(x: Variables) -> list[FactorGroup]:
    """Factors that keep off the arcs from each head that `group_arc_matrices` leaves out."""
    return forbid_entries(
        x, ~_find_valid_nodes(x.graph_identity, get_literal_matrices(x))[:, :, None]
    )


def forbid_entries(x: Variables, is_off: Array) -> list[FactorGroup]:
    """Factors that fix off the unpadded entries of `get_literal_matrices(x)` where `is_off`."""
    matrices = get_literal_matrices(x)
    is_off = is_off & ~x.graph_identity.is_padding(matrices)
    indices = np.nonzero(is_off)[0]
    factor_group = FactorGroup(EXACTLY_ONE, np.full(len(indices), 1), matrices[is_off] ^ 1, indices)
    return [factor_group] if len(indices) else []
