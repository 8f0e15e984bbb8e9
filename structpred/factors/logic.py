"""Disjunction, with or without an output, and the factors that reduce to it by negation.

The projections are those of Martins et al. (2015), without their sorting.
"""

from typing import Any

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, OFF, ON, Factor, FactorView, Family
from structpred.factors.counting import (
    AT_MOST_ONE,
    clip_to_unit_interval,
    count_literal_states,
    fix_free_literals,
    project_on_box,
    project_on_simplex,
    select_fixed_literals,
)
from structpred.factors.scopes import (
    ScopeVariables,
    build_pair_scopes,
    build_scopes,
    stack_logic_inputs,
)
from structpred.jit.decorators import jit_callback, jit_inline
from structpred.variables import Variables, get_graph_identity


class Or(Factor):
    """At least one variable of each scope is on. With `out`: `out` is on if and only if one is.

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
        x = stack_logic_inputs("Or", x, out, where, groups)
        scopes = build_scopes("Or", x, out, where, groups)
        family = AT_LEAST_ONE if out is None else OR_OUT
        super().__init__(scopes.graph_identity, scopes.shape, scopes.build_factor_group(family))


class And(Factor):
    """`out` is on if and only if its whole scope is.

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
        self, x: ScopeVariables, out: Variables, *, where: Any = None, groups: Any = None
    ) -> None:
        get_graph_identity("And", out)
        x = stack_logic_inputs("And", x, out, where, groups)
        scopes = build_scopes("And", ~x, ~out, where, groups)
        super().__init__(scopes.graph_identity, scopes.shape, scopes.build_factor_group(OR_OUT))


class Implies(Factor):
    """Wherever `a` is on, so is `b`.

    Args:
        a: The premises.
        b: The conclusions, which broadcast with `a`.
        where: Booleans that broadcast with both, and select the pairs to constrain.

    Raises:
        TypeError: If an argument is not made of variables, Booleans or integers, as listed.
        ValueError: If shapes do not broadcast, or variables belong to different graphs.
    """

    def __init__(self, a: Variables, b: Variables, *, where: Any = None) -> None:
        get_graph_identity("Implies", a, b)
        scopes = build_pair_scopes("Implies", a, ~b, where)
        super().__init__(
            scopes.graph_identity, scopes.shape, scopes.build_factor_group(AT_MOST_ONE)
        )


@jit_inline
def _select_best_nonempty(state: Array, unary_scores: Array, choice: Array) -> float:
    """Write the best non-empty selection into `choice`, and return its total unary score."""
    on_count, best_index = select_fixed_literals(state, unary_scores, choice)
    if on_count == 0 and best_index < 0:
        return -np.inf
    total = 0.0
    for i in range(len(state)):
        if state[i] == FREE and (unary_scores[i] > 0 or (on_count == 0 and i == best_index)):
            choice[i] = 1.0
        total += unary_scores[i] * choice[i]
    return total


@jit_callback
def _maximize_at_least_one(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    return 0.0 if _select_best_nonempty(factor.state, unary_scores, choice) > -np.inf else -np.inf


@jit_callback
def _project_on_at_least_one(factor: FactorView, point: Array, step: float, out: Array) -> None:
    if project_on_box(point, out) < 1.0:
        project_on_simplex(point, out)


@jit_callback
def _propagate_at_least_one(factor: FactorView) -> bool:
    on_count, free_count = count_literal_states(factor.state)
    if on_count == 0 and free_count == 1:
        fix_free_literals(factor.state, ON)
    return on_count + free_count > 0


@jit_callback
def _maximize_or_output(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    inputs, output = factor.state[:-1], factor.state[-1]
    score_if_on = (
        -np.inf
        if output == OFF
        else _select_best_nonempty(inputs, unary_scores, choice) + unary_scores[-1]
    )
    score_if_off = -np.inf if output == ON or count_literal_states(inputs)[0] > 0 else 0.0
    choice[-1] = 1.0
    if score_if_off >= score_if_on:
        for i in range(len(choice)):
            choice[i] = 0.0
    return 0.0 if max(score_if_on, score_if_off) > -np.inf else -np.inf


@jit_inline
def _compute_pooled_output(point: Array) -> float:
    """The output after projecting on `input ≤ output`: its mean with the inputs above it."""
    output_value, previous_count = point[-1], len(point)
    while True:
        total, pooled_count = point[-1], 0
        for value in point[:-1]:
            if value > output_value:
                total += value
                pooled_count += 1
        if pooled_count == 0 or pooled_count >= previous_count:
            return output_value
        output_value, previous_count = total / (pooled_count + 1), pooled_count


@jit_callback
def _project_on_or_output(factor: FactorView, point: Array, step: float, out: Array) -> None:
    output_value, total = clip_to_unit_interval(_compute_pooled_output(point)), 0.0
    for i in range(len(point) - 1):
        out[i] = min(max(point[i], 0.0), output_value)
        total += out[i]
    out[-1] = output_value
    if total < output_value:  # then `output ≤ sum of inputs` binds, which is a simplex with ~output
        for i in range(len(point)):
            out[i] = point[i]
        out[-1] = 1.0 - point[-1]
        project_on_simplex(out, out)
        out[-1] = 1.0 - out[-1]


@jit_callback
def _propagate_or_output(factor: FactorView) -> bool:
    inputs, output = factor.state[:-1], factor.state[-1]
    on_count, free_count = count_literal_states(inputs)
    if on_count > 0 or free_count == 0:
        factor.state[-1] = on_count > 0
        return output != (OFF if on_count else ON)
    if output == OFF or (output == ON and free_count == 1):
        fix_free_literals(inputs, output)
    return True


AT_LEAST_ONE = Family(
    "at least one",
    best=_maximize_at_least_one,
    encode=lambda model, literals, *_: model.at_least_one(literals),
    project=_project_on_at_least_one,
    propagate=_propagate_at_least_one,
)
OR_OUT = Family(
    "or with output",
    best=_maximize_or_output,
    encode=lambda model, literals, *_: model.or_equals(literals[:-1], literals[-1]),
    project=_project_on_or_output,
    propagate=_propagate_or_output,
)
