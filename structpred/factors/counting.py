"""Exactly one and at most one.

The projections are those of Martins et al. (2015), "AD³: Alternating Directions Dual
Decomposition for MAP Inference in Graphical Models", with Michelot's (1986) sort-free search.
"""

from typing import Any

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, OFF, ON, Factor, FactorView, Family
from structpred.factors.scopes import ScopeVariables, build_scopes, stack_logic_inputs
from structpred.jit.decorators import jit_callback, jit_inline
from structpred.variables import Variables


class ExactlyOne(Factor):
    """Exactly one variable of each scope is on. With `out`: one if `out` is on, and else none.

    Args:
        x: Variables of shape `[..., member]`, with a scope in each row; or a list of arrays that
            broadcast, each of which gives every scope one member.
        out: An output variable for each scope.
        where: Booleans that broadcast with `x`, and select the members of each scope.
        groups: Instead of rows: integers shaped like `x`, each the index of its variable's scope.

    Raises:
        TypeError: If an argument is not made of variables, Booleans or integers, as listed.
        ValueError: If shapes do not broadcast, or variables belong to different graphs.
    """

    def __init__(
        self,
        x: ScopeVariables,
        out: Variables | None = None,
        *,
        where: Any = None,
        groups: Any = None,
    ) -> None:
        x = stack_logic_inputs("ExactlyOne", x, out, where, groups)
        scopes = build_scopes("ExactlyOne", x, None if out is None else ~out, where, groups)
        super().__init__(
            scopes.graph_identity, scopes.shape, scopes.build_factor_group(EXACTLY_ONE)
        )


class AtMostOne(Factor):
    """At most one variable of each scope is on.

    Args:
        x: Variables of shape `[..., member]`, with a scope in each row; or a list of arrays that
            broadcast, each of which gives every scope one member.
        where: Booleans that broadcast with `x`, and select the members of each scope.
        groups: Instead of rows: integers shaped like `x`, each the index of its variable's scope.

    Raises:
        TypeError: If an argument is not made of variables, Booleans or integers, as listed.
        ValueError: If shapes do not broadcast, or variables belong to different graphs.
    """

    def __init__(self, x: ScopeVariables, *, where: Any = None, groups: Any = None) -> None:
        x = stack_logic_inputs("AtMostOne", x, None, where, groups)
        scopes = build_scopes("AtMostOne", x, None, where, groups)
        super().__init__(
            scopes.graph_identity, scopes.shape, scopes.build_factor_group(AT_MOST_ONE)
        )


@jit_inline
def count_literal_states(state: Array) -> tuple[int, int]:
    """Return the numbers of literals that are on and that are free."""
    on_count = free_count = 0
    for value in state:
        on_count += value == ON
        free_count += value == FREE
    return on_count, free_count


@jit_inline
def fix_free_literals(state: Array, value: int) -> None:
    for i in range(len(state)):
        if state[i] == FREE:
            state[i] = value


@jit_inline
def select_fixed_literals(state: Array, unary_scores: Array, choice: Array) -> tuple[int, int]:
    """Set `choice` to the literals fixed on. Return their count and the best free index or -1."""
    on_count, best_index, best_score = 0, -1, -np.inf
    for i in range(len(state)):
        choice[i] = state[i] == ON
        on_count += state[i] == ON
        if state[i] == FREE and unary_scores[i] > best_score:
            best_index, best_score = i, unary_scores[i]
    return on_count, best_index


@jit_inline
def clip_to_unit_interval(value: float) -> float:
    return min(max(value, 0.0), 1.0)


@jit_inline
def project_on_box(point: Array, out: Array) -> float:
    """Clip to the unit box, and return the sum."""
    total = 0.0
    for i in range(len(point)):
        out[i] = clip_to_unit_interval(point[i])
        total += out[i]
    return total


@jit_inline
def project_on_simplex(point: Array, out: Array) -> None:
    """Project `point` on the probability simplex, by Michelot's threshold iteration."""
    maximum = -np.inf
    for value in point:
        maximum = max(maximum, value)
    threshold, previous_size = -1.0, len(point) + 1  # relative to `maximum`, to avoid cancellation
    while True:
        total, support_size = 0.0, 0
        for value in point:
            if value - maximum > threshold:
                total += value - maximum
                support_size += 1
        if support_size >= previous_size:
            break
        threshold, previous_size = (total - 1.0) / support_size, support_size
        if support_size == 1:
            break
    for i in range(len(point)):
        out[i] = max(point[i] - maximum - threshold, 0.0)


@jit_callback
def _maximize_exactly_one(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    on_count, best_index = select_fixed_literals(factor.state, unary_scores, choice)
    if on_count == 0 and best_index >= 0:
        choice[best_index], on_count = 1.0, 1
    return 0.0 if on_count == 1 else -np.inf


@jit_callback
def _project_on_exactly_one(factor: FactorView, point: Array, step: float, out: Array) -> None:
    project_on_simplex(point, out)


@jit_inline
def propagate_exactly_one_states(state: Array) -> bool:
    on_count, free_count = count_literal_states(state)
    if free_count > 0 and (on_count == 1 or free_count == 1):
        fix_free_literals(state, OFF if on_count else ON)
    return on_count <= 1 and on_count + free_count >= 1


@jit_callback
def _propagate_exactly_one(factor: FactorView) -> bool:
    return propagate_exactly_one_states(factor.state)


@jit_callback
def _maximize_at_most_one(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    on_count, best_index = select_fixed_literals(factor.state, unary_scores, choice)
    if on_count == 0 and best_index >= 0 and unary_scores[best_index] > 0:
        choice[best_index] = 1.0
    return 0.0 if on_count <= 1 else -np.inf


@jit_callback
def _project_on_at_most_one(factor: FactorView, point: Array, step: float, out: Array) -> None:
    if project_on_box(point, out) > 1.0:
        project_on_simplex(point, out)


@jit_inline
def propagate_at_most_one_states(state: Array) -> bool:
    on_count, _ = count_literal_states(state)
    if on_count == 1:
        fix_free_literals(state, OFF)
    return on_count <= 1


@jit_callback
def _propagate_at_most_one(factor: FactorView) -> bool:
    return propagate_at_most_one_states(factor.state)


EXACTLY_ONE = Family(
    "exactly one",
    best=_maximize_exactly_one,
    encode=lambda model, literals, *_: model.exactly_one(literals),
    project=_project_on_exactly_one,
    propagate=_propagate_exactly_one,
)
AT_MOST_ONE = Family(
    "at most one",
    best=_maximize_at_most_one,
    encode=lambda model, literals, *_: model.at_most_one(literals),
    project=_project_on_at_most_one,
    propagate=_propagate_at_most_one,
)
