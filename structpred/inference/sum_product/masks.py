"""Finite masks so large that an assignment which incurs one loses its other scores to rounding.

Only the assignments that incur the fewest masks have weight, so a smaller mask gives the same
distribution. Masks of several sizes are tiers, of which the largest decides first.
"""

from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.backends.base import Semiring, StructureBatch
from structpred.backends.numba_backend.structures import run_inference
from structpred.backends.offsets import find_offsets
from structpred.backends.terms import decompose_graph, is_decomposable
from structpred.graph import FactorGraph
from structpred.problem.flat import Problem
from structpred.problem.scale import ScoreMultiset
from structpred.snapshot import is_tensor
from structpred.solvers.presolve.reformulation import find_big_m

_MAX_KEPT_SCORE = 1e10  # it leaves six of float64's sixteen digits after the decimal point
_MIN_REDUCED_MASK = 1e3  # its exponential underflows, as that of the original does
_MARGIN = 8  # it lets the difference of two log-partitions round to its number of masks


class MaskTier(NamedTuple):
    """Each score has lost `excess` for each of its `multiples`, which leaves a mask of `size`."""

    size: float
    excess: float
    multiples: Array  # for the variables' scores, then the factors' values


def count_masks(tiers: list[MaskTier], totals: Any) -> list[Array]:
    """Return each tier's multiples in log-partitions or log-probabilities; 0 in infinite ones."""
    remainders, counts = np.nan_to_num(totals, posinf=0.0, neginf=0.0), []
    for tier in tiers:
        counts.append(np.rint(remainders / tier.size))
        remainders = remainders - tier.size * counts[-1]
    return counts


def compute_corrections(tiers: list[MaskTier], totals: Any) -> Any:
    """Return what such totals, or bounds on them, have lost to the reduction."""
    return sum(t.excess * count for t, count in zip(tiers, count_masks(tiers, totals), strict=True))


def reduce_masks(
    problem: Problem, min_mask: float = _MAX_KEPT_SCORE
) -> tuple[Problem, list[MaskTier]]:
    """Replace each huge constant in the scores by a size that still outweighs all lesser scores."""
    has_mask = any(has_huge_entry(a, min_mask) for a in (problem.scores, problem.factors.values))
    big_m = find_big_m(problem, np.inf) if has_mask else None
    if big_m is None or _MARGIN * _bound_log_partition(big_m.remainders) >= big_m.constant:
        return problem, []
    # A tier is larger than all the scores below it together, so those must be reduced first.
    remainders, lower_tiers = reduce_masks(big_m.remainders, _MIN_REDUCED_MASK)
    size = max(_MARGIN * _bound_log_partition(remainders), _MIN_REDUCED_MASK)
    is_score = problem.count_value_references("get_score_indices") > 0
    multiples = big_m.multiples.scores, np.where(is_score, big_m.multiples.factors.values, 0.0)
    tier = MaskTier(size, big_m.constant - size, np.nan_to_num(np.concatenate(multiples), neginf=0))
    return big_m._replace(remainders=remainders).resize_constant(size), [tier, *lower_tiers]


def _bound_log_partition(problem: Problem) -> float:
    return ScoreMultiset.build_from_problem(problem).sum_magnitudes() + len(problem.scores)


def can_sum_terms(graph: FactorGraph, batched: bool) -> bool:
    """Whether the graph is a set of terms, whose dynamic programs then lose no precision.

    If it has a huge score, deciding that takes a maximisation. Scores on a device are not read.
    """
    if not is_decomposable(graph):
        return False
    arrays = [entry.snapshot.values for entry in graph.inputs if entry.snapshot is not None]
    if any(map(is_tensor, arrays)) or not any(map(has_huge_entry, arrays)):
        return True
    return not any(_has_huge_optimum(term.batch) for term in decompose_graph(graph, batched).terms)


def _has_huge_optimum(batch: StructureBatch) -> bool:
    """Whether some row's best assignment incurs a huge score, beyond the offsets."""
    if (offsets := find_offsets(batch)) is not None:
        batch = batch._replace(scores=batch.scores - offsets)
    # A reward could cancel a mask in the total.
    arrays = [array for array in (batch.scores, batch.transitions) if array is not None]
    has_reward = any((array > _MAX_KEPT_SCORE).any() for array in arrays)
    return has_reward or has_huge_entry(run_inference(batch, Semiring.MAX).totals)


def has_huge_entry(scores: Array, limit: float = _MAX_KEPT_SCORE) -> bool:
    """Whether a finite entry exceeds `limit` in magnitude. Padding may be NaN."""
    if -limit <= scores.min(initial=0.0) and scores.max(initial=0.0) <= limit:
        return False
    return bool(((np.abs(scores) > limit) & (scores > -np.inf)).any())
