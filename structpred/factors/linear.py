"""Bounds on a weighted sum: `Linear`, and its special cases `Knapsack` and `Budget`.

A factor's values are its lower bound, its upper bound, and a weight for each literal. Its polytope
is the unit box between the two bounds, so `best` solves a continuous knapsack problem.

Feasibility is decided exactly, as defined in `exact_sums.py`. The relaxation is computed in
floating point, with its rounding errors on the side of a weaker bound.
"""

from typing import Any

import numpy as np

from structpred.arrays import (
    Array,
    Scores,
    broadcast_argument,
    broadcast_named_shapes,
    compute_offsets,
    convert_to_floats,
    convert_to_integers,
    raise_if_invalid,
)
from structpred.factors.base import FREE, ON, Factor, FactorView, Family
from structpred.factors.counting import clip_to_unit_interval
from structpred.factors.encoding import Model
from structpred.factors.exact_sums import (
    EPSILON,
    INPUT_ERROR,
    MAX_EXACT_INTEGER,
    encode_upper_bound,
    get_input_errors,
    get_min_summand,
    is_bound_exceeded,
)
from structpred.factors.scopes import (
    Scopes,
    ScopeVariables,
    stack_logic_inputs,
    stack_scope_variables,
)
from structpred.factors.weighted_scopes import build_weighted_scopes
from structpred.jit.decorators import jit_callback, jit_inline

_PROJECTION_TOLERANCE = 1e-13  # relative to the magnitude of the weighted sum's terms
_INTEGRALITY_TOLERANCE = 1e-9
_MAX_CPSAT_MAGNITUDE = 2.0**50


class Linear(Factor):
    """`lower ≤ weights @ x ≤ upper` for each scope.

    Args:
        x: Variables of shape `[..., member]`, with a scope in each row; or a list of arrays that
            broadcast, each of which gives every scope one member.
        weights: Finite numbers that broadcast with `x`. They may be negative. A SciPy sparse
            matrix acts as the dense one would, with only its stored entries in each scope.
        lower: The lower bound: a number, or an entry for each row or group.
        upper: The upper bound, shaped in the same way.
        where: Booleans that broadcast with `x`, and select the members of each scope.
        groups: Instead of rows: integers shaped like `x`, each the index of its variable's scope.

    Raises:
        TypeError: If an argument is not made of variables, numbers or Booleans, as listed.
        ValueError: If shapes do not broadcast, a weight is not finite, or a bound is NaN.
    """

    def __init__(
        self,
        x: ScopeVariables,
        weights: Any = 1.0,
        lower: Any = -np.inf,
        upper: Any = np.inf,
        *,
        where: Any = None,
        groups: Any = None,
    ) -> None:
        factor_name = type(self).__name__
        x = stack_scope_variables(factor_name, x)
        bounds = (
            convert_to_floats(lower, f"{factor_name}: bound"),
            convert_to_floats(upper, f"{factor_name}: bound"),
        )
        for bound in bounds:
            raise_if_invalid(
                np.isnan(bound), bound, f"{factor_name}: bound", "a bound must be a number"
            )
        bound_shape = broadcast_named_shapes(
            factor_name, {"lower": bounds[0].shape, "upper": bounds[1].shape}
        )
        scopes, weights = build_weighted_scopes(factor_name, x, weights, bound_shape, where, groups)
        values = _pack_bounds_and_weights(factor_name, scopes, weights, bounds)
        factor_group = scopes.build_factor_group(LINEAR)._replace(
            scores=Scores(values), value_counts=scopes.sizes + 2
        )
        super().__init__(x.graph_identity, scopes.shape, factor_group)


class Knapsack(Linear):
    """The weights of the variables that are on sum to at most `capacity`.

    Args:
        x: Variables, with scopes as for `Linear`.
        weights: Finite numbers that broadcast with `x`.
        capacity: A number, or an entry for each row or group.
        where: Booleans that broadcast with `x`, and select the members of each scope.
        groups: Instead of rows: integers shaped like `x`, each the index of its variable's scope.

    Raises:
        TypeError: If an argument is not made of variables, numbers or Booleans, as listed.
        ValueError: If shapes do not broadcast, a weight is not finite, or `capacity` is NaN.
    """

    def __init__(
        self,
        x: ScopeVariables,
        weights: Any,
        capacity: Any,
        *,
        where: Any = None,
        groups: Any = None,
    ) -> None:
        super().__init__(x, weights, upper=capacity, where=where, groups=groups)


class Budget(Linear):
    """At most `k` variables of each scope are on.

    Args:
        x: Variables, with scopes as for `Linear`.
        k: An integer, or an entry for each row or group.
        where: Booleans that broadcast with `x`, and select the members of each scope.
        groups: Instead of rows: integers shaped like `x`, each the index of its variable's scope.

    Raises:
        TypeError: If an argument is not made of variables, Booleans or integers, as listed.
        ValueError: If shapes do not broadcast, or variables belong to different graphs.
    """

    def __init__(self, x: ScopeVariables, k: Any, *, where: Any = None, groups: Any = None) -> None:
        x = stack_logic_inputs("Budget", x, None, where, groups)
        super().__init__(x, upper=convert_to_integers(k, "Budget: k"), where=where, groups=groups)


def _pack_bounds_and_weights(
    factor_name: str, scopes: Scopes, weights: Array, bounds: tuple[Array, Array]
) -> Array:
    """Concatenate each factor's bounds and weights. Integer weights round the bounds inwards."""
    lower, upper = (
        broadcast_argument(b, scopes.shape, f"{factor_name}: bound").flat[scopes.source_indices]
        for b in bounds
    )
    offsets = compute_offsets(scopes.sizes)
    has_integer_weights = np.diff(compute_offsets(weights != np.rint(weights))[offsets]) == 0
    lower = np.where(has_integer_weights, np.ceil(lower - get_input_errors(lower)), lower)
    upper = np.where(has_integer_weights, np.floor(upper + get_input_errors(upper)), upper)
    starts = offsets[:-1] + 2 * np.arange(len(lower))
    values = np.empty(len(weights) + 2 * len(starts))
    is_weight = np.ones(len(values), bool)
    is_weight[starts] = is_weight[starts + 1] = False
    values[starts], values[starts + 1], values[is_weight] = lower, upper, weights
    return values


@jit_inline
def _compute_excess(factor: FactorView, states: Array, sign: float) -> tuple[float, float]:
    """The least possible excess over the upper (`sign` 1) or lower (-1) bound, and its error bound.

    The error bound grows only with the weights in the sum, and is 0 for small integers.
    """
    bound = sign * factor.values[int(sign > 0)]
    if abs(bound) == np.inf:
        return -bound, 0.0
    total, magnitude, is_integral = -bound, abs(bound), bound == np.rint(bound)
    for i, weight in enumerate(factor.values[2:]):
        summand = get_min_summand(sign * weight, states[i])
        total, magnitude = total + summand, magnitude + abs(summand)
        is_integral &= weight == np.rint(weight)
    is_exact = is_integral and magnitude < MAX_EXACT_INTEGER
    return total, 0.0 if is_exact else (len(states) * EPSILON + 2 * INPUT_ERROR) * magnitude


@jit_inline
def _is_violated(
    factor: FactorView, states: Array, sign: float, excess: float, error: float
) -> bool:
    """Whether all completions of `states` violate a bound, given `_compute_excess`'s result."""
    if abs(excess) >= error:
        return excess > 0
    return is_bound_exceeded(factor.values[2:], states, sign, factor.values[int(sign > 0)])


@jit_inline
def _is_feasible(factor: FactorView, states: Array) -> bool:
    """Exact if no literal is free. Otherwise, each bound can be satisfied on its own."""
    lower, upper = factor.values[0], factor.values[1]
    is_feasible = lower <= upper or lower - upper <= INPUT_ERROR * (abs(lower) + abs(upper))
    for sign in -1.0, 1.0:
        excess, error = _compute_excess(factor, states, sign)
        is_feasible &= not _is_violated(factor, states, sign, excess, error)
    return is_feasible


@jit_inline
def _compute_flip_ratio(factor: FactorView, unary_scores: Array, i: int, direction: float) -> float:
    """Return the score lost per unit of excess removed by flipping literal `i`, or inf."""
    excess_reduction = direction * factor.values[2 + i] * (1.0 if unary_scores[i] > 0 else -1.0)
    return (
        abs(unary_scores[i]) / excess_reduction
        if factor.state[i] == FREE and excess_reduction > 0
        else np.inf
    )


@jit_inline
def _find_critical_ratio(factor: FactorView, unary_scores: Array, excess: float) -> float:
    """Return the lowest ratio up to which flips remove all of `excess`: a weighted median."""
    low, high, pivot = -1.0, np.inf, -1.0
    while True:
        excess_reduction = 0.0
        for i in range(len(unary_scores)):
            if _compute_flip_ratio(factor, unary_scores, i, np.sign(excess)) <= pivot:
                excess_reduction += abs(factor.values[2 + i])
        low, high = (low, pivot) if excess_reduction >= abs(excess) else (pivot, high)
        total, count, max_ratio = 0.0, 0, low
        for i in range(len(unary_scores)):
            ratio = _compute_flip_ratio(factor, unary_scores, i, np.sign(excess))
            if low < ratio < high:
                total, count, max_ratio = total + ratio, count + 1, max(max_ratio, ratio)
        if count == 0:
            return low if high == np.inf else high
        pivot = total / count if low < total / count < max_ratio else max_ratio


@jit_inline
def _remove_excess(
    factor: FactorView, unary_scores: Array, choice: Array, sign: float, excess: float, error: float
) -> bool:
    """Flip the cheapest literals until the excess is within `error`. Return if all are integral."""
    critical_ratio = _find_critical_ratio(factor, unary_scores, sign * (excess - error))
    for is_tie_pass in range(2):
        for i, weight in enumerate(factor.values[2:]):
            ratio, magnitude = _compute_flip_ratio(factor, unary_scores, i, sign), abs(weight)
            if excess > error and (
                ratio == critical_ratio if is_tie_pass else ratio < critical_ratio
            ):
                fraction = (excess - error) / magnitude
                if fraction < 1.0 - min(2 * error / magnitude, _INTEGRALITY_TOLERANCE):
                    choice[i] = _clip_to_interior(abs(choice[i] - fraction))
                    return False
                choice[i], excess = 1.0 - choice[i], excess - magnitude
    return True


@jit_inline
def _clip_to_interior(value: float) -> float:
    return min(max(value, EPSILON), 1.0 - EPSILON)


@jit_callback
def _solve_continuous_knapsack(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    """Dantzig (1957): select the positive scores, then flip literals by ratio, one fractionally.

    Callers accept an integral `choice` as feasible, so an infeasible one is made fractional.
    """
    free_index, is_checked, is_integral = -1, True, True
    for i, state in enumerate(factor.state):
        choice[i] = unary_scores[i] > 0 if state == FREE else state == ON
        free_index = i if state == FREE else free_index
    for side in range(2):
        sign = 1.0 - 2 * side
        excess, error = _compute_excess(factor, choice, sign)
        is_checked &= excess <= -error
        if excess > error:
            if free_index < 0:
                return -np.inf
            is_integral = _remove_excess(factor, unary_scores, choice, sign, excess, error)
            break
    if is_checked or (is_integral and _is_feasible(factor, choice)):
        return 0.0
    if not _is_feasible(factor, factor.state):
        return -np.inf
    if is_integral:
        choice[free_index] = _clip_to_interior(choice[free_index])
    return 0.0


@jit_inline
def _shift_and_clip(
    factor: FactorView, point: Array, multiplier: float, out: Array
) -> tuple[float, float, float]:
    """Clip `point − multiplier × weights`. Return its weighted sum, slope and terms' magnitude."""
    total = slope = magnitude = 0.0
    for i, weight in enumerate(factor.values[2:]):
        out[i] = (
            clip_to_unit_interval(point[i] - multiplier * weight)
            if factor.state[i] == FREE
            else factor.state[i]
        )
        total, magnitude = total + weight * out[i], magnitude + abs(weight) * out[i]
        slope += weight * weight if 0.0 < out[i] < 1.0 else 0.0
    return total, slope, magnitude


@jit_callback
def _project_linear(factor: FactorView, point: Array, step: float, out: Array) -> None:
    """Find the violated bound's multiplier by Newton's method, guarded by bisection."""
    total, slope, magnitude = _shift_and_clip(factor, point, 0.0, out)
    target = min(max(total, factor.values[0]), factor.values[1])
    if total == target:
        return
    high = multiplier = 0.0
    for i, weight in enumerate(factor.values[2:]):
        if weight != 0 and factor.state[i] == FREE:
            high = max(high, min((abs(point[i]) + 1.0) / abs(weight), 1e300))
    low = -high
    for _ in range(200):
        if abs(total - target) <= _PROJECTION_TOLERANCE * magnitude:
            return
        low, high = (multiplier, high) if total > target else (low, multiplier)
        newton = multiplier + (total - target) / slope
        if newton == multiplier or high - low <= 2 * EPSILON * abs(multiplier):
            return
        multiplier = newton if low < newton < high else (low + high) / 2
        total, slope, magnitude = _shift_and_clip(factor, point, multiplier, out)


@jit_callback
def _propagate_linear(factor: FactorView) -> bool:
    is_feasible = True
    for sign in 1.0, -1.0:
        excess, error = _compute_excess(factor, factor.state, sign)
        is_feasible &= not _is_violated(factor, factor.state, sign, excess, error)
        for i, weight in enumerate(factor.values[2:]):
            magnitude = abs(weight)
            magnitude -= 0.0 if magnitude == np.rint(magnitude) else 2 * INPUT_ERROR * magnitude
            if factor.state[i] == FREE and magnitude > error - excess:
                factor.state[i] = sign * weight < 0
    return is_feasible


def _encode_linear(model: Model, literals: list[int], layout: Array, values: Array) -> None:
    weights, magnitude = values[2:], float(np.abs(values[2:]).sum())
    if magnitude < _MAX_CPSAT_MAGNITUDE and not get_input_errors(values).any():
        lower, upper = values[:2].clip(-magnitude - 1, magnitude + 1)
        model.linear(literals, weights.astype(np.int64).tolist(), int(lower), int(upper))
    else:
        encode_upper_bound(model, literals, weights, values[1])
        encode_upper_bound(model, literals, -weights, -values[0])


LINEAR = Family(
    "linear", _solve_continuous_knapsack, _encode_linear, _project_linear, _propagate_linear
)
