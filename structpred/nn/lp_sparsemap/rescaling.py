"""SparseMAP on huge scores, such as masks and offsets, by way of small ones with the same solution.

A solution for some scores stays optimal when a term is added that it already maximises. So huge
scores are made small, and grown only until the solution maximises what was taken off them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from structpred.arrays import Array
from structpred.factors.linear import LINEAR
from structpred.problem.flat import Problem
from structpred.problem.limits import MAX_ITERATIONS, Limits
from structpred.problem.scale import ScoreMultiset, measure_scale
from structpred.solvers.pipelines import LP
from structpred.solvers.presolve.components import presolve_problem
from structpred.solvers.presolve.reformulation import (
    BIG_M_GROWTH,
    MIN_BIG_M_RATIO,
    BigMDecomposition,
    clip_scores,
    estimate_spread,
    find_big_m,
    find_least_penalty,
    forbid_penalties,
    remove_score_offsets,
)

LARGE_SCORE_THRESHOLD = 1e3  # relative to the quadratic term, whose scale is 1

_MAX_RATIO = 1e7  # of a score to the spread, beyond which the iteration stalls without a sign
_COUNT_ERROR = 1e-7


def solve_rescaled(
    problem: Problem,
    solve_problem: Callable[[Problem], bool],
    compute_score: Callable[[Problem], float],
    has_custom_scores: bool,
) -> bool:
    """Call `solve_problem` until its last problem has the SparseMAP solution of `problem`.

    Args:
        problem: The scores as the user gave them.
        solve_problem: Solves a problem, and returns whether it converged.
        compute_score: The last solution's linear score under the scores of another problem.
        has_custom_scores: Whether a custom factor has scores of its own.

    Returns:
        False if the scores are so badly scaled that the solution cannot be trusted.
    """
    rescaler = _SparseMapRescaler(solve_problem, compute_score, has_custom_scores)
    is_resolved = rescaler.solve_rescaled(problem)
    # Presolve tightens a weighted sum's polytope given `-inf`, so unused masks must become that.
    if LINEAR in problem.families and (restricted := rescaler.forbid_unused_masks(problem)):
        is_resolved = rescaler.solve_rescaled(restricted)
        return is_resolved if rescaler.has_converged else rescaler.solve_rescaled(problem)
    return is_resolved


@dataclass
class _SparseMapRescaler:
    solve_problem: Callable[[Problem], bool]
    compute_score: Callable[[Problem], float]
    has_custom_scores: bool
    has_converged: bool = True

    def solve_rescaled(self, problem: Problem, remainder_limit: float = np.inf) -> bool:
        largest = max(map(_find_largest_magnitude, (problem.scores, problem.factors.values)))
        if largest >= LARGE_SCORE_THRESHOLD:
            if centered := remove_score_offsets(problem):
                return self.solve_rescaled(centered[0], remainder_limit)
            big_m = find_big_m(problem, remainder_limit)
            if big_m and big_m.constant >= LARGE_SCORE_THRESHOLD:
                return self._reduce_big_m(big_m)
            if measure_scale(problem).is_badly_scaled.any():
                return self._clip_large_scores(problem)
        self.has_converged = self.solve_problem(problem)
        return True

    def forbid_unused_masks(self, problem: Problem) -> Problem | None:
        """Score `-inf` the masks that the solution avoids; None without any, or if infeasible."""
        restricted, penalty = problem, np.inf
        while (
            LARGE_SCORE_THRESHOLD
            <= (next_penalty := find_least_penalty(ScoreMultiset.build_from_problem(restricted)))
            < penalty
        ):
            penalty = next_penalty
            if self.compute_score(_mark_scores(problem, -penalty, np.inf)) < -_COUNT_ERROR:
                break
            restricted = forbid_penalties(restricted, penalty)
        if (
            restricted is problem
            or (presolve_problem(restricted, optimize=False).objective_offset == -np.inf).any()
        ):
            return None
        return restricted

    def _reduce_big_m(self, big_m: BigMDecomposition) -> bool:
        """Grow a replacement for the constant until the solution maximises its multiples."""
        multiples, scale = big_m.multiples, max(big_m.max_remainder, 1.0)
        trivial_bound = ScoreMultiset.build_from_problem(multiples).compute_trivial_bound()
        bound = None
        previous = -np.inf
        for size in big_m.generate_sizes(scale, _MAX_RATIO * scale):
            is_resolved = self.solve_rescaled(
                big_m.resize_constant(size), big_m.max_remainder / 2 or -1.0
            )
            count = self.compute_score(multiples)
            error = _COUNT_ERROR * (1 + abs(count) / MIN_BIG_M_RATIO)
            if count >= trivial_bound - error or size == big_m.constant or not self.has_converged:
                return is_resolved
            # Presolve can make the LP tighter than SparseMAP's polytope, so also await a plateau.
            if count <= previous + error:
                bound = self._compute_count_bound(multiples) if bound is None else bound
                if count >= bound - MIN_BIG_M_RATIO * error:
                    return is_resolved
            previous = count
        return False

    def _compute_count_bound(self, multiples: Problem) -> float:
        """The relaxation's optimum. Custom scores cannot be removed, so they are outweighed."""
        weight = _MAX_RATIO if self.has_custom_scores else 1.0
        weighted = multiples.map_scores(lambda scores: weight * scores)
        return LP.solve_problem(weighted, Limits(MAX_ITERATIONS), None).bound.sum() / weight

    def _clip_large_scores(self, problem: Problem) -> bool:
        """Clip at growing sizes, until the solution takes each clipped reward and no such cost."""
        largest = _find_largest_magnitude(ScoreMultiset.build_from_problem(problem).scores)
        spread = estimate_spread(problem)
        size = BIG_M_GROWTH * max(spread, 1.0)
        while MIN_BIG_M_RATIO * size <= largest and size <= _MAX_RATIO * spread:
            self.has_converged = self.solve_problem(clip_scores(problem, -size, size))
            signs = _mark_scores(problem, -size, size)
            if (
                self.compute_score(signs)
                >= ScoreMultiset.build_from_problem(signs).compute_trivial_bound() - _COUNT_ERROR
            ):
                return True
            size *= BIG_M_GROWTH
        self.has_converged = self.solve_problem(problem)
        return largest <= _MAX_RATIO * max(spread, 1.0)


def _mark_scores(problem: Problem, low: float, high: float) -> Problem:
    """Score -1 what scored at most `low`, 1 what scored at least `high`, and 0 the rest."""
    return problem.map_scores(lambda scores: 1.0 * (scores >= high) - (scores <= low))


def _find_largest_magnitude(scores: Array) -> float:
    return float(np.abs(scores).max(initial=0.0, where=scores > -np.inf))
