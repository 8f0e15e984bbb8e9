"""Well-scaled problems with the optimum of a badly scaled one, for MAP and for SparseMAP."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array, compute_offsets, concatenate_ranges
from structpred.factors.custom import CustomFactor
from structpred.factors.pair import BINARY_TABLE
from structpred.factors.table import TABLE
from structpred.graph import FactorGraph
from structpred.problem.centering import compute_sum_error, shift_variable_scores
from structpred.problem.flat import AT_MOST_ONE, Problem
from structpred.problem.scale import (
    MIN_BIG_M_RATIO,
    TOLERANCE,
    ScoreMultiset,
    divide_to_nearest,
    measure_scale,
)

BIG_M_GROWTH = 16  # of a reduced score, each time that it proves too small

_MIN_MASK_PENALTY = 1e3  # a smaller cost is a mask only if it outweighs all lesser scores together
_MAX_MULTIPLE = 2e4  # of a big-M constant, in one score
_INITIAL_BIG_M_RATIO = 4  # of a reduced big-M constant, relative to the largest remainder


def has_custom_scores(graphs: Sequence[FactorGraph]) -> bool:
    """Whether a custom factor defines `score`, which no reformulation can change."""
    classes = {type(record.factor) for graph in graphs for record in graph.factor_records}
    return any(issubclass(c, CustomFactor) and c.score is not CustomFactor.score for c in classes)


def find_least_penalty(multiset: ScoreMultiset) -> float:
    """The least of the top tier of costs, which dwarf all lesser scores; 0 without such a tier."""
    is_cost = multiset.scores < 0
    costs, counts = -multiset.scores[is_cost], multiset.counts[is_cost]
    counts = counts[costs.argsort()] if (counts > 1).any() else counts  # sorting alone is faster
    costs = np.sort(costs)
    totals = np.cumsum(np.append(multiset.compute_trivial_bound(), costs * counts))
    lesser = totals[:-1]
    outweighs_all = (costs > 2 * lesser) & (totals[-1] > MIN_BIG_M_RATIO * lesser)
    next_lower = np.maximum(np.append(0.0, costs)[:-1], multiset.scores.max(initial=0.0))
    is_mask = (costs >= _MIN_MASK_PENALTY) & (costs >= MIN_BIG_M_RATIO * next_lower)
    return float(costs[(lesser > 0) & (outweighs_all | is_mask)].max(initial=0.0))


def forbid_penalties(problem: Problem, penalty: float) -> Problem:
    """Replace by `-inf` each score that costs `penalty` or more."""
    return problem.map_scores(lambda scores: np.where(scores <= -penalty, -np.inf, scores))


def clip_scores(problem: Problem, low: float, high: float = np.inf) -> Problem:
    """Clip the finite scores."""
    return problem.map_scores(lambda s: np.where(s > -np.inf, s.clip(low, high), s))


def remove_score_offsets(problem: Problem) -> tuple[Problem, float] | None:
    """Remove the offsets of exactly-one factors and tables, and return the constant removed.

    Returns None unless that halves the scores' magnitude without a significant rounding error.
    """
    scores, variable_constant, variable_error = shift_variable_scores(problem)
    # With every factor's best score near 0, AD³ would take all other scores for outliers.
    magnitudes = np.abs(scores[(scores != 0) & (scores > -np.inf)])
    target = np.quantile(magnitudes, 0.25, method="lower") if len(magnitudes) else 0.0
    scores, shift, shift_error = shift_variable_scores(
        problem._replace(scores=scores), target=target
    )
    values, table_constant, table_error = _shift_table_scores(problem)
    error = variable_error + shift_error + table_error
    centered = problem._replace(scores=scores, factors=problem.factors._replace(values=values))
    multiset = ScoreMultiset.build_from_problem(centered)
    magnitude = multiset.sum_magnitudes()
    max_error = TOLERANCE / MIN_BIG_M_RATIO * min(magnitude, multiset.count_scores())
    if (
        2 * magnitude >= ScoreMultiset.build_from_problem(problem).sum_magnitudes()
        or error > max_error
    ):
        return None
    return centered, variable_constant + shift + table_constant


def _shift_table_scores(problem: Problem) -> tuple[Array, float, float]:
    """As `shift_variable_scores`, for the factors' values. Tables may share all of their values."""
    is_table = np.array([family in (TABLE, BINARY_TABLE) for family in problem.families])
    _, low, high, _ = problem.factors.spans[is_table[problem.factors.family_index]].T
    starts, first, counts = np.unique(low[high > low], return_index=True, return_counts=True)
    sizes, values = (high - low)[high > low][first], problem.factors.values.copy()
    indices = concatenate_ranges(starts, sizes)
    maxima = np.nan_to_num(
        np.maximum.reduceat(values[indices], compute_offsets(sizes)[:-1]), neginf=0.0
    )
    is_finite = values[indices] > -np.inf
    indices, shifts = indices[is_finite], -maxima.repeat(sizes)[is_finite]
    error = np.abs(compute_sum_error(values[indices], shifts)).sum()
    values[indices] += shifts
    return values, math.fsum(maxima * counts), float(error)


def estimate_spread(problem: Problem) -> float:
    """The scale of the differences between scores, which the tolerance must resolve.

    Scores far below 1 beside larger ones, as among probabilities, are taken to be negligible.
    """
    gaps = np.diff(np.unique(np.append(ScoreMultiset.build_from_problem(problem).scores, 0.0)))
    spread = max(len(gaps) * gaps.min(), 1.0) if len(gaps) else 1.0
    spread = min(spread, measure_scale(problem).offset_spread.min())
    centered = np.abs(shift_variable_scores(problem, AT_MOST_ONE)[0])
    centered = centered[(centered > 0) & (centered < np.inf)]
    return float(min(spread, centered.mean()) if len(centered) else spread)


class BigMDecomposition(NamedTuple):
    """A problem whose scores are `constant × multiples + remainders`, with small remainders."""

    constant: float
    multiples: Problem
    remainders: Problem
    max_remainder: float

    def generate_sizes(self, scale: float, last_size: float) -> Iterator[float]:
        """Growing replacements for `constant`, from a few times `scale` to `last_size` or more."""
        size = _INITIAL_BIG_M_RATIO * scale
        while size < min(last_size, self.constant):
            yield size
            size *= BIG_M_GROWTH
        yield min(size, self.constant)

    def resize_constant(self, size: float) -> Problem:
        """The problem with `size` instead of `constant`."""
        scores = size * self.multiples.scores + self.remainders.scores
        values = self.remainders.factors.values.copy()
        is_score = self.multiples.count_value_references(
            "get_score_indices"
        ) > self.multiples.count_value_references("is_python_callback")
        values[is_score] += size * self.multiples.factors.values[is_score]
        factors = self.remainders.factors._replace(values=values)
        return self.remainders._replace(scores=scores, factors=factors)


def find_big_m(problem: Problem, remainder_limit: float) -> BigMDecomposition | None:
    """Find an approximate common divisor of the scores by Euclid's algorithm; None without one."""
    magnitudes = np.abs(ScoreMultiset.build_from_problem(problem).scores)
    largest = constant = float(magnitudes.max(initial=0.0))
    while 0 < largest <= _MAX_MULTIPLE * constant:
        remainder = float(np.abs(divide_to_nearest(magnitudes, constant)[1]).max())
        if remainder <= min(constant / MIN_BIG_M_RATIO, remainder_limit):
            return _split_scores(problem, constant, remainder)
        constant = remainder
    return None


def _split_scores(problem: Problem, constant: float, max_remainder: float) -> BigMDecomposition:
    def compute_multiples(scores: Array) -> Array:
        return np.where(scores > -np.inf, divide_to_nearest(scores, constant)[0], scores)

    remainders = problem.map_scores(lambda scores: divide_to_nearest(scores, constant)[1])
    return BigMDecomposition(
        constant, problem.map_scores(compute_multiples), remainders, max_remainder
    )
