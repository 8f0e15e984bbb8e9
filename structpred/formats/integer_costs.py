"""Scaling of real scores to the integer costs of WCNF, WCSP and CFN files."""

import math

import numpy as np

from structpred.arrays import Array
from structpred.files import InputError, StrPath

ANY_DIGITS = range(-300, 300)  # powers of ten that float64 holds

_MAX_TOTAL_COST = 2.0**50  # the cost of a forbidden cell, a few times this, is exact in float64
_EXACT_TOLERANCE = 1e-12  # relative to each score
_BOUND_TOLERANCE = 4e-16  # relative: the rounding error of scaling
_MAX_ROUNDING_ERROR = 1e-6  # relative to the median of the distinct magnitudes


def choose_decimal_digits(
    path: StrPath, scores: Array, total: float, allowed: range = ANY_DIGITS
) -> int:
    """Return the fewest decimal digits that hold the finite `scores`, or else the most that fit.

    `total` bounds the magnitude of the score of any assignment.
    """
    magnitudes = np.unique(np.abs(scores[scores != 0]))
    if not len(magnitudes):
        return 0
    limit = min(math.floor(math.log10(_MAX_TOTAL_COST) - math.log10(total)), allowed[-1])
    if limit >= allowed[0]:
        for digits in range(min(limit, 0), limit + 1):
            scaled = magnitudes * 10.0**digits
            if (np.abs(scaled - np.rint(scaled)) <= _EXACT_TOLERANCE * scaled).all():
                return digits
        if 10.0**-limit <= _MAX_ROUNDING_ERROR * magnitudes[(len(magnitudes) - 1) // 2]:
            return limit
    raise InputError(
        f"{path}: the format's fixed-point costs cannot hold scores with magnitudes from "
        f"{magnitudes[0]:g} to {magnitudes[-1]:g}; use -inf for what is forbidden, or write .lp"
    )


def convert_to_costs(scores: Array | float, digits: int) -> Array:
    """Return `-scores` in units of 10 ** -`digits`, as integral floats. `-inf` becomes `inf`."""
    return np.rint(np.multiply(scores, -(10.0**digits)))


def convert_to_bound(score_cutoff: float, digits: int) -> float:
    """Return the lowest integral cost whose score is at most `score_cutoff`; `inf` for `-inf`."""
    cost = -score_cutoff * 10.0**digits
    return np.ceil(cost * (1 - math.copysign(_BOUND_TOLERANCE, cost)))


def format_score_formula(cost_offset: int, digits: int) -> str:
    """Describe the score of an assignment whose cost in the file omits `cost_offset`."""
    formula = f"{-cost_offset}-cost"
    return f"score=({formula})/1e{digits}" if digits else f"score={formula}"
