"""Hessian products of non-projective trees, which have no circuit to differentiate.

The inverse Laplacian (Koo et al., 2007) gives them in cubic time, but it subtracts. A row in which
that loses precision is instead conditioned on each arc that matters.
"""

from collections.abc import Callable

import numpy as np

from structpred.arrays import Array
from structpred.backends.base import StructureBatch

_TOLERANCE = 1e-10  # on the marginals, absolute and relative to the directional derivative
_CHUNK_CELLS = 1 << 20


def multiply_hessian(
    batch: StructureBatch, directions: Array, compute_marginals: Callable[[StructureBatch], Array]
) -> Array:
    """Return the derivative of the marginals along `directions`, in float64."""
    batch = batch._replace(scores=batch.scores.astype(float))
    marginals = compute_marginals(batch)
    directions = np.where(marginals > 0, directions, 0.0)
    with np.errstate(all="ignore"):
        products, is_accurate = _multiply_by_inverse(batch, marginals, directions)
    for row in np.flatnonzero(~is_accurate):
        is_real = None if batch.is_real is None else batch.is_real[row % len(batch.is_real), None]
        example = batch._replace(scores=batch.scores[row, None], is_real=is_real)
        products[row] = _multiply_by_conditioning(
            example, marginals[row], directions[row] * marginals[row], compute_marginals
        )
    return products


def _multiply_by_inverse(
    batch: StructureBatch, marginals: Array, directions: Array
) -> tuple[Array, Array]:
    """Return the products, and the mask of the rows whose marginals the inverse reproduces."""
    (is_single_root,), nodes = batch.options, np.arange(batch.scores.shape[1])
    is_word = (nodes > 0) & (True if batch.is_real is None else batch.is_real)
    is_word = np.broadcast_to(is_word, batch.scores.shape[:2])
    is_arc = (is_word | (nodes == 0))[:, :, None] & is_word[:, None] & (nodes[:, None] != nodes)
    # With a single root, its arcs may be added to the rows in any proportions that sum to 1.
    root_shares = is_word[:, :, None] / is_word.sum(1).clip(1)[:, None, None]

    def build_laplacian(weights: Array) -> Array:
        laplacian = -weights * is_word[:, :, None]
        laplacian[:, nodes, nodes] = weights[:, is_single_root:].sum(1)
        return laplacian + is_single_root * root_shares * weights[:, :1]

    def differentiate_weights(inverse: Array) -> Array:
        transposed = inverse.swapaxes(1, 2)
        gradient = transposed[:, None, nodes, nodes] - transposed * is_word[:, :, None]
        if is_single_root:
            gradient[:, 0] = (root_shares * transposed).sum(1)
        return gradient

    scores, identity = np.where(is_arc, batch.scores, -np.inf), np.eye(len(nodes))
    weights = np.nan_to_num(np.exp(scores - scores.max(1, keepdims=True)))
    laplacian = build_laplacian(weights) + identity * ~is_word[:, None]
    is_accurate = np.linalg.slogdet(laplacian).sign > 0
    inverse = np.linalg.inv(np.where(is_accurate[:, None, None], laplacian, identity))
    inverse_change = -inverse @ build_laplacian(weights * directions) @ inverse
    errors, sizes = np.abs(weights * differentiate_weights(inverse) - marginals), np.abs(directions)
    is_accurate &= errors.max((1, 2)) <= _TOLERANCE
    is_accurate &= (sizes * errors).sum((1, 2)) <= _TOLERANCE * (sizes * marginals).sum((1, 2))
    return directions * marginals + weights * differentiate_weights(inverse_change), is_accurate


def _multiply_by_conditioning(
    example: StructureBatch,
    marginals: Array,
    weights: Array,
    compute_marginals: Callable[[StructureBatch], Array],
) -> Array:
    """An arc's covariances are its marginal times the change of all marginals, given that arc."""
    if not np.isfinite(weights).all():
        return np.full_like(marginals, np.nan)
    arcs = np.argwhere(np.abs(weights) > _TOLERANCE * np.abs(weights).max())
    product, chunk_size = np.zeros_like(marginals), _CHUNK_CELLS // marginals.size + 1
    for start in range(0, len(arcs), chunk_size):
        heads, dependents = arcs[start : start + chunk_size].T
        scores, rows = example.scores.repeat(len(heads), 0), np.arange(len(heads))
        scores[rows, :, dependents] = -np.inf
        scores[rows, heads, dependents] = 0.0
        conditional = compute_marginals(example._replace(row_count=len(rows), scores=scores))
        product += np.tensordot(weights[heads, dependents], conditional - marginals, 1)
    return product
