"""Flat scopes with a weight for each literal, from dense or sparse weights."""

from typing import Any

import numpy as np

from structpred.arrays import (
    MAX_SCORE,
    Array,
    broadcast_named_shapes,
    concatenate_ranges,
    convert_to_floats,
    convert_to_mask,
    make_flat_indices,
    raise_if_invalid,
)
from structpred.factors.scopes import (
    Scopes,
    build_group_scopes,
    build_row_scopes,
    is_all_padding,
    select_scopes,
)
from structpred.variables import Variables

_WEIGHT_RANGE_MESSAGE = f"a weight must be a number within ±{MAX_SCORE:g}"


def build_weighted_scopes(
    factor_name: str,
    x: Variables,
    weights: Any,
    bound_shape: tuple[int, ...],
    where: Any,
    groups: Any,
) -> tuple[Scopes, Array]:
    """Return the scopes of `Linear`, and the weight of each of their literals; 0 for padding."""
    if hasattr(weights, "tocsr"):  # unlike `issparse`, this needs no import of SciPy
        if groups is not None:
            raise TypeError(f"{factor_name}: the rows of sparse weights replace groups=")
        return _build_sparse_scopes(factor_name, x, weights, bound_shape, where)
    weights, identity = convert_to_floats(weights, f"{factor_name}: weights"), x.graph_identity
    shape = broadcast_named_shapes(factor_name, {"x": x.shape, "weights": weights.shape})
    if groups is None:
        shape = _broadcast_with_bound(factor_name, shape, bound_shape)
    literals = np.broadcast_to(x.literals, shape)
    # Build scopes of flat indices into `literals`, to gather both literals and weights.
    flat_indices = make_flat_indices(literals).astype(np.int32)
    if groups is None:
        index_scopes = build_row_scopes(factor_name, identity, flat_indices, where)
    else:
        index_scopes = build_group_scopes(
            factor_name, identity, flat_indices, where, groups, bound_shape or None
        )
    scopes = index_scopes._replace(literals=literals.ravel()[index_scopes.literals])
    is_kept = ~is_all_padding(scopes, literals, groups)
    scopes, index_scopes = select_scopes(scopes, is_kept), select_scopes(index_scopes, is_kept)
    is_used = np.zeros(shape, bool)
    is_used.ravel()[index_scopes.literals] = True
    weights = np.where(is_used & ~identity.is_padding(literals), weights, 0.0)
    is_invalid = ~(np.abs(weights) <= MAX_SCORE)
    raise_if_invalid(is_invalid, weights, f"{factor_name}: weights", _WEIGHT_RANGE_MESSAGE)
    return scopes, weights.ravel()[index_scopes.literals]


def _broadcast_with_bound(
    factor_name: str, shape: tuple[int, ...], bound_shape: tuple[int, ...]
) -> tuple[int, ...]:
    shapes = {"x without its last axis": shape[:-1], "the bound": bound_shape}
    return broadcast_named_shapes(factor_name, shapes) + (shape[-1:] or (1,))


def _build_sparse_scopes(
    factor_name: str, x: Variables, matrix: Any, bound_shape: tuple[int, ...], where: Any
) -> tuple[Scopes, Array]:
    """Broadcast only indices of rows, so that memory follows the number of stored entries."""
    if matrix.ndim > 2 or matrix.shape[-1:] != x.shape[-1:]:
        raise ValueError(
            f"{factor_name}: sparse weights need the shape [row, member], with the last axis of x "
            f"{x.shape}, not {matrix.shape}"
        )
    shape = broadcast_named_shapes(factor_name, {"x": x.shape, "weights": matrix.shape})
    shape, identity = _broadcast_with_bound(factor_name, shape, bound_shape), x.graph_identity
    is_kept = np.broadcast_to(identity.has_non_padding(x.literals), shape[:-1]) | (x.size == 0)
    source_indices, csr = np.flatnonzero(is_kept), matrix.reshape(-1, shape[-1]).tocsr(copy=True)
    csr.sum_duplicates()
    rows = np.broadcast_to(np.arange(csr.shape[0]).reshape(matrix.shape[:-1]), shape[:-1])[is_kept]
    sizes = np.diff(csr.indptr)[rows]
    entries = concatenate_ranges(csr.indptr[rows], sizes)
    factors = np.arange(len(rows)).repeat(sizes)
    positions = np.unravel_index(source_indices[factors] * shape[-1] + csr.indices[entries], shape)
    literals = np.broadcast_to(x.literals, shape)[positions]
    is_member = ~identity.is_padding(literals)
    if where is not None:
        is_member &= convert_to_mask(where, shape, f"{factor_name}: where")[positions]
    entries = entries[is_member]
    weights = convert_to_floats(csr.data[entries], f"{factor_name}: weights")
    if len(invalid := entries[~(np.abs(weights) <= MAX_SCORE)]):
        row, column = csr.indptr.searchsorted(invalid[0], "right") - 1, csr.indices[invalid[0]]
        description = f"{factor_name}: weights[{row}, {column}] is {csr.data[invalid[0]]}"
        raise ValueError(f"{description}; {_WEIGHT_RANGE_MESSAGE}")
    sizes = np.bincount(factors[is_member], minlength=len(rows))
    return Scopes(identity, shape[:-1], sizes, literals[is_member], source_indices), weights
