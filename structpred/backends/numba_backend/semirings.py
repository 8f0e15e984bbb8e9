"""Arithmetic in the semirings of the kernels.

`REAL` holds scaled probabilities, which need no `exp` in an inner loop. `LOG` holds their
logarithms, and serves where they would leave the range of float64. `MAX` holds best scores.
"""

import math
from typing import Any

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import jit_inline
from structpred.jit.random_numbers import draw_uniform
from structpred.jit.simd import (
    LANE_COUNT,
    Vector,
    broadcast_scalar,
    compute_maximum,
    exponentiate_lanes,
    keep_lanes,
    load_vector,
    maximize_lanes,
    store_vector,
    sum_lanes,
)


def make_constant(value: int) -> Any:
    """A NumPy integer, since Numba compiles a function again for each literal that it is passed."""
    return np.int64(value)


REAL, LOG, MAX = map(make_constant, range(3))


@jit_inline
def get_zero(semiring: int) -> float:
    return 0.0 if semiring == REAL else -np.inf


@jit_inline
def multiply(semiring: int, left: Vector, right: Vector) -> Vector:
    """The product of two scalars or of two vectors."""
    return left * right if semiring == REAL else left + right


@jit_inline
def convert_to_log(semiring: int, value: float) -> float:
    return math.log(value) if semiring == REAL else value


@jit_inline
def sum_products(
    semiring: int, values: Array, left: int, right: int, count: int, terms: Array
) -> float:
    """The sum over `k < count` of `values[left + k] × values[right + k]`. It may use `terms`."""
    if semiring == LOG:
        multiply_terms(semiring, values, left, right, count, terms)
        return normalize_terms(semiring, terms, count)
    last = (count - 1) & -LANE_COUNT if count else 0  # the start of the last, partial vector
    lefts, rights = load_vector(values, left + last), load_vector(values, right + last)
    if semiring == REAL:
        total = keep_lanes(lefts * rights, count - last, 0.0)
        for k in range(0, last, LANE_COUNT):
            total = total + load_vector(values, left + k) * load_vector(values, right + k)
        return sum_lanes(total)
    total = keep_lanes(lefts + rights, count - last, -np.inf)
    for k in range(0, last, LANE_COUNT):
        products = load_vector(values, left + k) + load_vector(values, right + k)
        total = compute_maximum(total, products)
    return maximize_lanes(total)


@jit_inline
def multiply_terms(
    semiring: int, values: Array, left: int, right: int, count: int, terms: Array
) -> None:
    """Write the terms of `sum_products` to `terms`."""
    for k in range(0, count, LANE_COUNT):
        lefts, rights = load_vector(values, left + k), load_vector(values, right + k)
        store_vector(terms, k, multiply(semiring, lefts, rights))


@jit_inline
def normalize_terms(semiring: int, terms: Array, count: int) -> float:
    """Return the sum of `terms[:count]`, and replace each by the real fraction that it is of it.

    The rest of the last vector becomes 0, and so do all terms if their sum is the zero.
    """
    maximum = 0.0 if semiring == REAL else find_maximum(terms, count)
    totals = broadcast_scalar(0.0)
    for k in range(0, count, LANE_COUNT):
        weights = load_vector(terms, k)
        if semiring != REAL:
            weights = exponentiate_lanes(weights + broadcast_scalar(-maximum))
        weights = keep_lanes(weights, count - k, 0.0)
        store_vector(terms, k, weights)
        totals = totals + weights
    total = sum_lanes(totals)
    scale = broadcast_scalar(1 / total if total > 0 else 0.0)
    for k in range(0, count, LANE_COUNT):
        store_vector(terms, k, load_vector(terms, k) * scale)
    return total if semiring == REAL else maximum + math.log(total)


@jit_inline
def find_maximum(values: Array, count: int) -> float:
    maxima = broadcast_scalar(-np.inf)
    for k in range(0, count, LANE_COUNT):
        maxima = compute_maximum(maxima, keep_lanes(load_vector(values, k), count - k, -np.inf))
    return maximize_lanes(maxima)


@jit_inline
def draw_term(semiring: int, terms: Array, count: int, random_state: Array) -> int:
    """Draw an index in proportion to `terms[:count]`, which are overwritten."""
    normalize_terms(semiring, terms, count)
    remaining, drawn = draw_uniform(random_state), 0
    for k in range(count):
        if terms[k] > 0 and remaining >= 0:
            remaining, drawn = remaining - terms[k], k
    return drawn
