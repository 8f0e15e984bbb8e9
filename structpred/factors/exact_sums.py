"""Exact comparison of a weighted sum with a bound, for weights of any magnitude.

An integer is exact. Any other number may be the rounded form of a decimal such as 0.1, so it counts
as anything within `INPUT_ERROR` times its own magnitude. Weights that are off do not count.
"""

import math

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, ON
from structpred.factors.encoding import Model
from structpred.jit.decorators import jit_inline

EPSILON = 2.0**-52
INPUT_ERROR = 2.0**-51
MAX_EXACT_INTEGER = 2.0**53

_DIGIT_BASE = 2.0**20  # a digit times the number of summands is exact in float64
_CPSAT_BITS = 44  # of the coefficients' sum in one constraint
_SMALLEST_FLOAT = 5e-324


def get_input_errors(values: Array) -> Array:
    """Return the bound on each value's representation error: 0 for an integer."""
    return np.where(values == np.rint(values), 0.0, INPUT_ERROR * np.abs(values))


@jit_inline
def get_min_summand(weight: float, state: float) -> float:
    """Return the minimum that a literal with this `weight` and `state` adds to the sum."""
    return weight if state == ON else min(weight, 0.0) if state == FREE else 0.0


@jit_inline
def is_bound_exceeded(weights: Array, states: Array, sign: float, bound: float) -> bool:
    """Whether `sign × (weights @ x − bound)` is positive for every `x` that agrees with `states`.

    The summands are added digit by digit from the most significant, until the rest cannot matter.
    """
    largest = abs(bound)
    for i, weight in enumerate(weights):
        largest = max(largest, abs(get_min_summand(sign * weight, states[i])))
    unit, total = 1.0, 0.0
    while unit <= largest:
        unit *= _DIGIT_BASE
    while True:
        previous_unit, unit = unit, max(unit / _DIGIT_BASE, _SMALLEST_FLOAT)
        total, remainder_count = total * (previous_unit / unit), 0
        for i in range(-1, len(weights)):
            summand = -sign * bound if i < 0 else get_min_summand(sign * weights[i], states[i])
            error = 0.0 if summand == np.rint(summand) else INPUT_ERROR * abs(summand)
            for term in summand, -error:
                remainder = _extract_low_digits(term, previous_unit)
                total += np.trunc(remainder / unit)
                remainder_count += _extract_low_digits(remainder, unit) != 0
        if abs(total) >= remainder_count:
            return total > 0


@jit_inline
def _extract_low_digits(value: float, unit: float) -> float:
    """The digits of `value` below `unit`, which is a power of two."""
    quotient = value / unit
    return value - np.trunc(quotient) * unit if abs(quotient) < MAX_EXACT_INTEGER else 0.0


def encode_upper_bound(model: Model, literals: list[int], weights: Array, bound: float) -> None:
    """Add `weights @ literals ≤ bound` to a CP-SAT model."""
    if abs(bound) == np.inf:
        return None if bound > 0 else model.at_least_one([])
    values = np.append(weights, -bound)
    mantissas, exponents = np.frexp(np.stack([values, get_input_errors(values)]))
    shifts = (exponents - exponents.min()).astype(object)
    scaled, errors = np.ldexp(mantissas, 53).astype(np.int64).astype(object) << shifts
    model.check_time()
    *integers, constant = (scaled - errors).tolist()
    terms = [
        (literal if weight > 0 else ~literal, abs(weight), 1)
        for literal, weight in zip(literals, integers, strict=True)
    ]
    model.check_time()
    capacity = -constant - sum(weight for weight in integers if weight < 0)

    def is_satisfied(solution: list[int]) -> bool:
        return (
            sum(w for v, w, _ in terms if (solution[v] if v >= 0 else 1 - solution[~v])) <= capacity
        )

    _encode_digits(model, terms, capacity)
    if not model.is_exact:
        model.checks.append(is_satisfied)


def _encode_digits(model: Model, terms: list[tuple[int, int, int]], capacity: int) -> None:
    """Bound a sum of terms (variable, weight ≥ 0, the variable's maximum) by `capacity`.

    Each constraint takes the weights' leading bits, and an integer carry links it to the next.
    """
    if capacity < 0:
        return model.at_least_one([])
    while sum(weight * maximum for _, weight, maximum in terms) > capacity:
        terms = [(v, min(weight, capacity + 1), maximum) for v, weight, maximum in terms if weight]
        total = sum(weight * maximum for _, weight, maximum in terms)
        model.check_time()
        unit = math.gcd(*(weight for _, weight, _ in terms))
        if (total // unit).bit_length() > _CPSAT_BITS:
            unit = 1 << (total.bit_length() - _CPSAT_BITS)
        variables, digits = [v for v, _, _ in terms], [weight // unit for _, weight, _ in terms]
        limit, capacity = divmod(capacity, unit)
        model.linear(variables, digits, 0, limit)
        if not model.is_exact:
            return None
        terms = [(v, weight % unit, maximum) for v, weight, maximum in terms]
        overflow = sum(weight * maximum for _, weight, maximum in terms) - capacity
        if overflow > 0:
            # `unused` is how much of the largest possible carry the lower digits do not take.
            max_carry, carry_weight = -(-overflow // unit), min(unit, overflow)
            unused = model.integer(max_carry)
            model.linear([*variables, unused], [*digits, -1], -max_carry, limit - max_carry)
            terms.append((unused, carry_weight, max_carry))
            capacity += carry_weight * max_carry
