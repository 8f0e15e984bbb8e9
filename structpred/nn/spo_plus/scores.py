"""The scores under which SPO+ solves a graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from structpred.arrays import MAX_SCORE, Array
from structpred.factors.base import Factor
from structpred.factors.structure import Structure
from structpred.graph import FactorGraph
from structpred.variables import Variables


def apply_true_scores(graph: FactorGraph, true_scores: Any) -> FactorGraph:
    """Return a copy of `graph` that is rescored by the mapping `true_scores`."""
    if not isinstance(true_scores, Mapping) or not all(
        isinstance(key, Variables | Factor) for key in true_scores
    ):
        raise TypeError("true_scores must map variables or factors to scores, as in {x: scores}")
    rescored = graph.copy()
    for key, scores in true_scores.items():
        if isinstance(key, Factor) and not _may_have_scores(key):
            raise ValueError(f"true_scores: {key!r} is a constraint, which has no scores")
        arrays = scores if isinstance(key, Factor) and isinstance(scores, tuple) else (scores,)
        try:
            rescored.rescore(key, *arrays)
        except ValueError as error:
            raise ValueError(f"true_scores cannot rescore {key!r}: {error}") from None
    return rescored


def keep_forbidden(predicted: Array, true: Array) -> Array:
    """Return `true`, or `-inf` where `predicted` is."""
    return np.where(predicted > -np.inf, true, -np.inf)


def extrapolate_scores(predicted: Array, true: Array) -> Array:
    """Return `2 × predicted − true`, or `-inf` where `true` is."""
    is_allowed = true > -np.inf
    scores = np.multiply(predicted, 2, dtype=float) - np.where(is_allowed, true, 0.0)
    return np.where(is_allowed, np.minimum(np.maximum(scores, -MAX_SCORE), MAX_SCORE), -np.inf)


def _may_have_scores(factor: Factor) -> bool:
    """A structure's groups are built on demand, so they are not read."""
    return isinstance(factor, Structure) or all(
        group.family.get_score_indices for group in factor.factor_groups
    )
