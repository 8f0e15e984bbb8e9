"""Semiring sums along axis 0 of a tile, and their gradients, for use inside kernels."""

import triton
import triton.language as tl

from structpred.backends.base import Semiring

LOG = tl.constexpr(Semiring.LOG.value)
MAX = tl.constexpr(Semiring.MAX.value)
SAMPLE = tl.constexpr(Semiring.SAMPLE.value)
ZERO = tl.constexpr(float("-inf"))  # of every semiring here


@triton.jit
def load_scores(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """NaN becomes `+inf`, which reaches the total: `tl.max` would drop a NaN."""
    scores = tl.load(pointers, mask, ZERO)
    return tl.where(scores == scores, scores, -ZERO)


@triton.jit
def get_shift(maximum: tl.tensor) -> tl.tensor:
    return tl.where(maximum == ZERO, 0.0, maximum)


@triton.jit
def sum_values(values: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    total = tl.max(values, 0)
    if SEMIRING != MAX:
        total += tl.log(tl.sum(tl.exp(values - get_shift(total)[None, :]), 0))
    return total


@triton.jit
def compute_weights(
    values: tl.tensor, seed: tl.tensor, draw: tl.tensor, SEMIRING: tl.constexpr
) -> tl.tensor:
    """The gradient of `sum_values`: a softmax, or the indicator of an argmax or of a sample.

    `draw` numbers the calls of one program, so that each gets its own random numbers.
    """
    rows = tl.arange(0, values.shape[0])[:, None]
    if SEMIRING != MAX:
        values -= get_shift(tl.max(values, 0))[None, :]
    if SEMIRING == LOG:
        weights = tl.exp(values)
        weights *= (1.0 / tl.maximum(tl.sum(weights, 0), 0.5))[None, :]  # the sum is 0 or ≥ 1
    else:
        if SEMIRING == SAMPLE:
            cells = rows * values.shape[1] + tl.arange(0, values.shape[1])[None, :]
            uniform = tl.maximum(tl.rand(seed + draw, cells), 1e-20)
            values -= tl.log(-tl.log(uniform))
        weights = (rows == tl.argmax(values, 0)[None, :]).to(values.dtype)
    return weights


@triton.jit
def sum_vector(values: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    return tl.max(sum_values(values[:, None], SEMIRING), 0)


@triton.jit
def compute_vector_weights(
    values: tl.tensor, seed: tl.tensor, draw: tl.tensor, SEMIRING: tl.constexpr
) -> tl.tensor:
    return tl.sum(compute_weights(values[:, None], seed, draw, SEMIRING), 1)
