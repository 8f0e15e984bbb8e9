"""Subtracting a constant from the scores of alternatives, of which exactly one is chosen."""

from typing import Any

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation
from structpred.problem.flat import (
    EXACTLY_ONE,
    FactorArrays,
    Problem,
    SubproblemOffsets,
    apply_sign,
    get_edge_slice,
    get_variable,
)


def shift_variable_scores(
    problem: Problem, last_family: int = EXACTLY_ONE, target: float = 0.0
) -> tuple[Array, float, float]:
    """Give the best literal of each exactly-one factor, in turn, the score `target`.

    Args:
        problem: Its scores are not modified.
        last_family: With `AT_MOST_ONE`, those factors are centered too. That changes the optimum,
            so the scores then serve only to measure differences.
        target: The best literal's new score.

    Returns:
        The variables' scores, the constant that every assignment's score lost, and the sum of the
        rounding errors.
    """
    sums = np.stack([problem.scores, np.zeros(len(problem.scores))])
    constant = _shift_subproblems(problem.factors, problem.subproblems, last_family, target, sums)
    is_finite = sums[0] > -np.inf
    errors = compute_sum_error(sums[0, is_finite], sums[1, is_finite])
    return sums.sum(0), constant, float(np.abs(errors).sum())


@jit_kernel_without_allocation
def _shift_subproblems(
    factors: FactorArrays,
    subproblems: SubproblemOffsets,
    last_family: int,
    target: float,
    sums: Array,
) -> float:
    constant = 0.0
    for subproblem in range(len(subproblems.factors) - 1):
        constant += shift_subproblem_scores(
            factors, subproblems, subproblem, last_family, target, sums
        )
    return constant


@jit_inline
def shift_subproblem_scores(
    factors: FactorArrays,
    subproblems: SubproblemOffsets,
    subproblem: int,
    last_family: int,
    target: float,
    sums: Array,
) -> float:
    """Center the scores in `sums[0]`, add the rounding errors to `sums[1]`; return the constant."""
    constant = 0.0
    for f in range(subproblems.factors[subproblem], subproblems.factors[subproblem + 1]):
        if factors.family_index[f] > last_family:
            continue
        scope, best = factors.literals[get_edge_slice(factors, f)], -np.inf
        for literal in scope:
            score = sums[0, get_variable(literal)]
            best = max(best, apply_sign(score, literal)) if score > -np.inf else best
        if best == -np.inf:
            continue
        best, multiplicity = best - target, 1
        for literal in scope:
            v, shift = get_variable(literal), -apply_sign(best, literal)
            if sums[0, v] > -np.inf:
                sums[1, v] += compute_sum_error(sums[0, v], shift)
                sums[0, v] += shift
            multiplicity -= literal & 1
        constant += multiplicity * best
    return constant


@jit_inline
def compute_sum_error(a: Any, b: Any) -> Any:
    """What `a + b` loses to rounding: the TwoSum algorithm (Knuth, 1969)."""
    total = a + b
    rounded_b = total - a
    return (a - (total - rounded_b)) + (b - rounded_b)
