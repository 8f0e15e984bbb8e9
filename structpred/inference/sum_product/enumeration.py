"""Factors with few feasible configurations, as a variable with a state for each."""

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, OFF, ON
from structpred.factors.table import get_table_rows
from structpred.inference.sum_product.builder import NO_SOURCE, ModelBuilder
from structpred.jit.decorators import jit_kernel_without_allocation
from structpred.problem.flat import FactorArrays, Problem, get_edge_slice, maximize_factor

MAX_CONFIGURATIONS = 1 << 14


def add_table_rows(builder: ModelBuilder, problem: Problem, f: int) -> None:
    """Add the `Table` factor `f`, whose rows are its configurations."""
    factors = problem.factors
    literals = factors.literals[get_edge_slice(factors, f)]
    rows = get_table_rows(factors.layout[factors.spans[f, 0] :])
    is_on = np.zeros((len(rows), len(literals)), bool)
    np.put_along_axis(is_on, rows, True, 1)
    sources = np.arange(*factors.spans[f, 1:3])
    _add_configurations(builder, literals, is_on, factors.values[sources], sources)


def add_enumerated_factor(builder: ModelBuilder, problem: Problem, f: int) -> None:
    """Add factor `f` of any family, by a search with its MAP oracle. Its scores get no gradient.

    Raises `ValueError` if it has over `MAX_CONFIGURATIONS` feasible configurations.
    """
    factors = problem.factors
    literals = factors.literals[get_edge_slice(factors, f)]
    size = len(literals)
    is_on, scores = np.empty((MAX_CONFIGURATIONS, size), bool), np.empty(MAX_CONFIGURATIONS)
    scratch = np.full(size, FREE, np.int8), np.zeros(size), np.empty(size)
    count = _list_configurations(
        factors, problem.get_callback_addresses(), f, scratch, is_on, scores
    )
    if count > MAX_CONFIGURATIONS:
        raise ValueError(
            f"a {problem.families[factors.family_index[f]].name} factor over {size} variables has "
            f"no sum-product routine, and over {MAX_CONFIGURATIONS:,} feasible configurations to "
            "enumerate; express it with the library's factors"
        )
    _add_configurations(builder, literals, is_on[:count], scores[:count], np.full(count, NO_SOURCE))


def _add_configurations(
    builder: ModelBuilder, literals: Array, is_on: Array, scores: Array, sources: Array
) -> None:
    """A forbidden last state keeps the variable from having none."""
    scores, sources = np.append(scores, -np.inf), np.append(sources, NO_SOURCE)
    (variable,) = builder.add_variables(np.array([len(scores)]), scores, sources)
    builder.tie_literals(variable, literals, np.pad(is_on, ((0, 1), (0, 0))).T)


@jit_kernel_without_allocation
def _list_configurations(
    factors: FactorArrays,
    callbacks: Array,
    f: int,
    scratch: tuple[Array, Array, Array],
    is_on: Array,
    scores: Array,
) -> int:
    """Search depth first. Return the count, or one more than fits `scores`."""
    (state, unary_scores, choice), count, depth = scratch, 0, 0
    while True:
        score = maximize_factor(factors, callbacks, f, state, unary_scores, choice)
        if score > -np.inf and depth < len(state):
            state[depth], depth = OFF, depth + 1
            continue
        if score > -np.inf:
            if count == len(scores):
                return count + 1
            for i in range(len(state)):
                is_on[count, i] = state[i] == ON
            scores[count], count = score, count + 1
        while depth > 0 and state[depth - 1] == ON:
            state[depth - 1], depth = FREE, depth - 1
        if depth == 0:
            return count
        state[depth - 1] = ON
