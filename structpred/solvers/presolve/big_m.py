"""MAP on scores such as -1e30 or `1e9 + x`, beside which real differences are rounding errors.

Such a problem is restated by steps that keep its optimum. Penalties that can be avoided are
forbidden, offsets are subtracted, and a big-M constant is reduced. What remains badly scaled is
solved to a tolerance that follows the differences. All of it is for a problem with one subproblem.
"""

import math
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from structpred.problem.evaluation import evaluate_assignment
from structpred.problem.flat import Problem
from structpred.problem.limits import Limits
from structpred.problem.scale import TOLERANCE, ScoreMultiset, ScoreScale, measure_scale
from structpred.result import BY_PRESOLVE, BY_SEARCH, SolveResult, compute_bound
from structpred.solvers.admm.state import WarmStart
from structpred.solvers.base import Solver
from structpred.solvers.exact import cpsat
from structpred.solvers.pipelines import LP
from structpred.solvers.presolve.reformulation import (
    MIN_BIG_M_RATIO,
    BigMDecomposition,
    clip_scores,
    estimate_spread,
    find_big_m,
    find_least_penalty,
    forbid_penalties,
    remove_score_offsets,
)

# Rounding errors, relative to the magnitude: of AD³ and search, and of presolve on its own
_SOLVER_ERROR, _PRESOLVE_ERROR = 1e-13, 1e-15
_MAX_ERROR = 1e-6  # that a proof may contain, for each score and relative to the spread
_COUNT_ERROR = 1e-3  # in a bound on an integer


def _convert_to_fraction(value: float) -> Any:
    return Fraction(value) if math.isfinite(value) else float(value)


class _RationalResult(NamedTuple):
    """A result with the score and the bound as fractions, which keep a small gap at any offset."""

    result: SolveResult
    score: Any
    bound: Any
    tolerance: float

    @classmethod
    def build_from_result(cls, result: SolveResult, tolerance: float) -> "_RationalResult":
        return cls(
            result,
            _convert_to_fraction(result.score[0]),
            _convert_to_fraction(result.bound[0]),
            tolerance,
        )

    def add_constant(self, constant: float) -> "_RationalResult":
        exact = Fraction(constant)
        return self._replace(score=self.score + exact, bound=self.bound + exact)

    def is_proved(self) -> bool:
        return self.bound == -np.inf or self.bound - self.score <= self.tolerance


def widen_bounds(result: SolveResult, scale: ScoreScale) -> SolveResult:
    """Prove nothing for the subproblems that need rescaling but were solved without it."""
    errors = np.where(scale.needs_rescaling, _SOLVER_ERROR * scale.magnitude, 0.0)
    tolerance = np.where(scale.needs_rescaling, 0.0, TOLERANCE * scale.magnitude)
    return result._replace(
        bound=result.bound + errors,
        tolerance=tolerance,
        converged=result.converged & ~scale.needs_rescaling,
    )


class BigMSolver:
    """Runs `solver` on a problem, or on better-scaled ones with the same optimum."""

    def __init__(
        self, solver: Solver, limits: Limits, warm_start: WarmStart | None, has_custom_scores: bool
    ) -> None:
        self.solver, self.limits, self.warm_start = solver, limits, warm_start
        self.has_custom_scores = has_custom_scores

    def run_solver(self, problem: Problem, solver: Solver | None = None) -> SolveResult:
        result = (solver or self.solver).solve_problem(problem, self.limits, self.warm_start)
        if solver is not LP and not result.converged[0]:  # the runs share one work limit
            self.limits = replace(self.limits, work_limit=self.limits.work_limit / 8)
        return result

    def solve_problem(self, problem: Problem) -> SolveResult:
        self.limits = self.limits.map_observed_results(partial(_evaluate_result, problem))
        result, score, bound, tolerance = self._solve_scaled(problem, np.inf)
        if score > -np.inf:
            bound = compute_bound(float(score), float(bound - score), tolerance)
        result = result._replace(score=np.array([float(score)]), bound=np.array([float(bound)]))
        return result._replace(tolerance=np.array([tolerance]))

    def _solve_scaled(self, problem: Problem, remainder_limit: float) -> _RationalResult:
        """`remainder_limit` keeps a big-M constant that was just reduced from being found again."""
        magnitude, is_badly_scaled, *_ = measure_scale(problem)
        if not is_badly_scaled[0]:
            return _RationalResult.build_from_result(
                self.run_solver(problem), TOLERANCE * magnitude[0]
            )
        penalty = find_least_penalty(ScoreMultiset.build_from_problem(problem))
        if penalty and (
            candidate := self._solve_without_penalties(problem, penalty, remainder_limit)
        ):
            return candidate
        if centered := remove_score_offsets(problem):
            return self._solve_scaled(centered[0], remainder_limit).add_constant(centered[1])
        big_m = find_big_m(problem, remainder_limit)
        if not big_m or big_m.max_remainder == 0:
            return self._solve_unscaled(problem, remainder_limit)
        candidate = self._reduce_big_m(big_m)
        if self.has_custom_scores and not candidate.is_proved():
            return _merge_candidates(candidate, self._solve_unscaled(problem, remainder_limit))
        return candidate

    def _solve_without_penalties(
        self, problem: Problem, penalty: float, remainder_limit: float
    ) -> _RationalResult | None:
        """Forbid what costs `penalty` or more; None unless that is proved to lose nothing."""
        multiset = ScoreMultiset.build_from_problem(problem)
        restricted = forbid_penalties(problem, penalty)
        allowed = ScoreMultiset.build_from_problem(restricted)
        if len(allowed.scores) == len(multiset.scores):
            return None
        candidate = self._solve_scaled(restricted, remainder_limit)
        reached = candidate.score if self.solver.returns_assignment else candidate.bound
        has_time = self.limits.get_remaining_seconds() > 0
        if reached == -np.inf and (has_time or candidate.bound == -np.inf):
            return None
        # Of the assignments that pay a penalty
        penalized_bound = multiset.compute_trivial_bound() - penalty
        size = 4 * np.abs(allowed.scores).max(initial=0.0)
        if reached < penalized_bound and size < penalty and has_time:
            relaxation = self.run_solver(clip_scores(problem, -size), LP)
            penalized_bound = min(penalized_bound, relaxation.bound[0] - (penalty - size))
        if reached >= penalized_bound or self.limits.get_remaining_seconds() == 0:
            return candidate._replace(
                bound=max(candidate.bound, _convert_to_fraction(penalized_bound))
            )
        return None

    def _reduce_big_m(self, big_m: BigMDecomposition) -> _RationalResult:
        """Solve with a smaller constant. If that maximises the multiples, so would any larger one.

        Each score is its score under the smaller constant plus the difference times its multiples.
        """
        constant, multiples = Fraction(big_m.constant), big_m.multiples
        if self.has_custom_scores:  # they are no multiples; without their factors, a bound holds
            is_opaque = multiples.get_family_mask("is_python_callback")[
                multiples.factors.family_index
            ]
            multiples = multiples.extract_subproblem(0, np.flatnonzero(~is_opaque))
        max_count = round(ScoreMultiset.build_from_problem(multiples).compute_trivial_bound())
        candidates: list[_RationalResult] = []
        bounds: list[tuple[Any, Fraction]] = []
        best_count = -np.inf
        decisive_size = 4 * ScoreMultiset.build_from_problem(big_m.remainders).sum_magnitudes()
        for size in big_m.generate_sizes(big_m.max_remainder, decisive_size):
            candidate = self._solve_scaled(big_m.resize_constant(size), big_m.max_remainder / 2)
            if candidate.bound == -np.inf:
                return candidate
            difference, count = constant - Fraction(size), _count_multiples(multiples, candidate)
            score = candidate.score + difference * count if count > -np.inf else -np.inf
            candidates.append(candidate._replace(score=score))
            bounds.append((candidate.bound, difference))
            has_stalled = count == best_count > -np.inf and not self.solver.seeks_proof
            best_count = max(best_count, count)
            # The count has many ties, which make a search slow, so its relaxation goes first.
            for solver in dict.fromkeys([LP, self.solver]) if len(bounds) == 1 else ():
                if count < max_count:
                    counted = self._maximize_multiples(big_m, multiples, solver)
                    if counted.bound == -np.inf:
                        return counted
                    max_count = min(max_count, math.floor(counted.bound + _COUNT_ERROR))
                    best_count = max(best_count, _count_multiples(multiples, counted))
                    candidates.insert(0, counted)
            if count >= max_count or has_stalled or self.limits.get_remaining_seconds() == 0:
                break
        last, best = candidates[-1], max(candidates, key=lambda candidate: candidate.score)
        best = last if last.score >= best.score - Fraction(last.tolerance) else best
        bound = min(bound + difference * max_count for bound, difference in bounds)
        return best._replace(bound=max(bound, best.score), tolerance=last.tolerance)

    def _maximize_multiples(
        self, big_m: BigMDecomposition, multiples: Problem, solver: Solver
    ) -> _RationalResult:
        """A bound on the multiples, beside an assignment with its score in the whole problem."""
        counted = _RationalResult.build_from_result(self.run_solver(multiples, solver=solver), 0.0)
        if counted.score == -np.inf or self.has_custom_scores:
            return counted._replace(score=-np.inf)
        remainder = Fraction(evaluate_assignment(big_m.remainders, counted.result.assignment)[0])
        return counted._replace(score=Fraction(big_m.constant) * round(counted.score) + remainder)

    def _solve_unscaled(self, problem: Problem, remainder_limit: float) -> _RationalResult:
        """Solve with the scores as they are, and then more finely if they dwarf their spread."""
        multiset, spread = ScoreMultiset.build_from_problem(problem), estimate_spread(problem)
        magnitude, total_spread = multiset.sum_magnitudes(), spread * multiset.count_scores()
        result = self.run_solver(problem)
        # Penalties of many sizes leave no gap to tell them by, but an assignment rules some out.
        excluded_penalty = 2 * (multiset.compute_trivial_bound() - result.score[0])
        is_any = 0 < excluded_penalty <= -multiset.scores.min(initial=0.0)
        if (
            is_any
            and MIN_BIG_M_RATIO * multiset.sum_magnitudes(above=-excluded_penalty) < magnitude
        ):
            candidate = self._solve_without_penalties(problem, excluded_penalty, remainder_limit)
            if candidate and candidate.score >= result.score[0] - candidate.tolerance:
                return candidate
        if magnitude <= MIN_BIG_M_RATIO * total_spread:
            return _RationalResult.build_from_result(result, TOLERANCE * magnitude)
        candidate = _add_rounding_error(result, magnitude, total_spread)
        if candidate.is_proved() or self.limits.get_remaining_seconds() == 0:
            return candidate
        limited = problem._replace(magnitude_limit=spread)
        is_beyond_floats = _SOLVER_ERROR * magnitude > _MAX_ERROR * total_spread
        if self.solver.seeks_proof and is_beyond_floats and cpsat.can_encode(problem):
            refined = _solve_by_cpsat(limited, self.limits)
        else:
            limit = max(
                spread, _SOLVER_ERROR / 10 / TOLERANCE * magnitude / multiset.count_scores()
            )
            result = self.run_solver(problem._replace(magnitude_limit=limit))
            refined = _add_rounding_error(result, magnitude, total_spread)
        return _merge_candidates(candidate, refined)


def _evaluate_result(problem: Problem, result: SolveResult) -> SolveResult:
    """Score the assignment of a restated problem in `problem`, for which its bound is not valid."""
    score = evaluate_assignment(problem, result.assignment)
    return result._replace(score=score, bound=np.array([np.inf]), tolerance=np.zeros(1))


def _merge_candidates(first: _RationalResult, second: _RationalResult) -> _RationalResult:
    """The second if it is proved; otherwise the better assignment with the lower bound."""
    if second.is_proved():
        return second
    error = _PRESOLVE_ERROR * abs(second.score) if second.score > -np.inf else 0.0
    best = second if second.score - first.score > error else first
    result = best.result._replace(converged=second.result.converged)
    return best._replace(result=result, bound=max(min(first.bound, second.bound), best.score))


def _count_multiples(multiples: Problem, candidate: _RationalResult) -> Any:
    """How many times a candidate collects the big-M constant; `-inf` without an assignment."""
    if candidate.score == -np.inf:
        return -np.inf
    return round(evaluate_assignment(multiples, candidate.result.assignment)[0])


def _add_rounding_error(
    result: SolveResult, magnitude: float, total_spread: float
) -> _RationalResult:
    """Add the rounding errors to the bound and, if they hide no real difference, the tolerance."""
    is_presolved = result.iterations[0] == 0 and result.step[0] == BY_PRESOLVE
    error = (_PRESOLVE_ERROR if is_presolved else _SOLVER_ERROR) * magnitude
    tolerance = TOLERANCE * total_spread + (2 * error if error <= _MAX_ERROR * total_spread else 0)
    candidate = _RationalResult.build_from_result(result, tolerance)
    return candidate._replace(bound=candidate.bound + Fraction(error))


def _solve_by_cpsat(problem: Problem, limits: Limits) -> _RationalResult:
    result = cpsat.solve_problem(problem, limits)
    return _RationalResult.build_from_result(
        result._replace(step=np.array([BY_SEARCH])), result.tolerance[0]
    )
