"""OR-Tools' CP-SAT on a flat problem. Without a hint it runs no kernel, and so can check them.

CP-SAT needs integers, so scores are rounded to multiples of a unit, and the remainders are added to
the bound. Badly scaled scores are optimised in stages: each stage takes their leading bits, and
restricts the next to the assignments that the remainders could still make optimal.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE
from structpred.factors.encoding import Model, TimeLimitError
from structpred.jit.timer import import_untimed, read_clock
from structpred.problem.evaluation import evaluate_assignment
from structpred.problem.flat import Problem
from structpred.problem.limits import Limits
from structpred.problem.scale import TOLERANCE, ScoreMultiset, divide_to_nearest
from structpred.result import BY_CPSAT, SolveResult, compute_bound, create_result
from structpred.solvers.base import Solver
from structpred.solvers.exact.cpsat_offsets import OffsetRemovingModel

_OBJECTIVE_BITS = 50  # of the coefficients' sum, if there is only one stage
_STAGE_BITS = 16  # of the largest coefficient in an earlier stage
_MAX_RATIO = 100.0  # of the mean magnitude to the spread, in the last stage
_MAX_MEAN = 1e5  # larger scores take several stages in any case: they may hide offsets
# Of the tolerance. Offsets that `remove_offsets` does not detect would fill a wider gap.
_GAP_FRACTION = 1e-5
_LOADING_RATIO = 0.75  # the time that CP-SAT may overrun by, relative to that of the encoding
_SMALLEST_FLOAT = 5e-324


class _RoundedWeightsError(Exception):
    """A solution satisfies a weighted sum only because its weights were rounded."""


def can_encode(problem: Problem) -> bool:
    return bool(problem.get_family_mask("encode")[problem.factors.family_index].all())


def maximize_score(
    problem: Problem, limits: Limits, any_point: bool = False, incumbent: Array | None = None
) -> SolveResult:
    """Solve what AD³ failed to certify or, with `any_point`, find its first feasible point.

    A feasible `incumbent` is the hint of the search, and its score is the cutoff.
    """
    search = _StagedCpSatSolver(problem, limits, any_point, is_likely_tight=False, hint=incumbent)
    return search.solve_model()


def solve_problem(problem: Problem, limits: Limits, _: Any = None) -> SolveResult:
    """Solve a whole graph, whose relaxation is likely to be tight. A warm start is ignored."""
    search = _StagedCpSatSolver(problem, limits, any_point=False, is_likely_tight=True)
    result = search.solve_model()
    if result.score[0] == -np.inf:
        result = result._replace(assignment=np.zeros(len(problem.scores), bool))
    return result._replace(step=np.array([BY_CPSAT]), tolerance=np.array([search.tolerance]))


CPSAT = Solver("cpsat", solve_problem, is_exact=True, needs_rescaling=False)


def _import_cp_model() -> ModuleType:
    """The extension module reports a Ctrl-C during its initialisation as an `ImportError`."""
    try:
        return import_untimed("ortools.sat.python.cp_model")
    except ImportError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise


class _StagedCpSatSolver:
    """A CP-SAT model, the objective of its current stage, and the incumbent."""

    def __init__(
        self,
        problem: Problem,
        limits: Limits,
        any_point: bool,
        is_likely_tight: bool,
        hint: Array | None = None,
    ) -> None:
        self.cp_model = _import_cp_model()
        if not can_encode(problem):
            raise TypeError(
                "CP-SAT cannot call a CustomFactor's best(): it needs the factor as constraints. "
                "Define encode(self, model, literals), or use solver='exact'"
            )
        self.problem, self.limits, self.hint = problem, limits, hint
        self.is_feasibility_only, self.is_likely_tight = any_point, is_likely_tight
        self.gap, self.tolerance, self.is_finished = np.inf, 0.0, False
        self.objective_error = 0.0  # from rounding the scores without their offsets
        self.scores: Array | None = None
        self.incumbent: Array | None = None

    def solve_model(self) -> SolveResult:
        with suppress(TimeLimitError):
            try:
                self._run_stages(self._build_model(is_exact=False))
            except _RoundedWeightsError:
                self.incumbent, self.gap = None, np.inf
                self._run_stages(self._build_model(is_exact=True))
        if not self.is_finished:
            self.tolerance *= _GAP_FRACTION
        if self.scores is None:
            return create_result(
                None,
                -np.inf,
                ScoreMultiset.build_from_problem(self.problem).compute_trivial_bound(),
                converged=False,
            )
        if self.incumbent is None:
            bound = -np.inf if self.is_finished else float(self.scores.clip(0).sum())
            return create_result(None, -np.inf, bound, self.is_finished)
        score = math.fsum(self.scores[self.incumbent])
        bound = compute_bound(score, self.gap, self.tolerance)
        return create_result(
            self.incumbent[: len(self.problem.scores)], score, bound, self.is_finished
        )

    def _build_model(self, is_exact: bool) -> Array:
        """Encode the problem, and return an objective coefficient for each variable."""
        self.limits.check_deadline()
        started, self.cpsat_model = read_clock(), self.cp_model.CpModel()
        self.model = OffsetRemovingModel(
            self.cpsat_model.proto, self.limits.get_remaining_seconds, is_exact
        )
        _encode_problem(self.model, self.problem)
        if self.hint is not None:
            self.cpsat_model.proto.solution_hint.vars.extend(range(len(self.hint)))
            self.cpsat_model.proto.solution_hint.values.extend(self.hint.astype(int).tolist())
        self.loading_seconds = _LOADING_RATIO * (read_clock() - started)
        scores = np.array(self.model.scores)
        scores[scores == -np.inf] = 0.0
        needs_removal = not (self.is_feasibility_only or _is_small_integral(scores))
        reduced = self.model.remove_offsets(np.abs(scores).sum()) if needs_removal else None
        self.scores = np.append(scores, np.zeros(len(self.model.scores) - len(scores)))
        if reduced:
            objective, error = reduced
            target = _choose_final_magnitude(objective, self.problem.magnitude_limit)
            if error <= _GAP_FRACTION * TOLERANCE * target:
                self.objective_error = error
                return objective
        return self.scores

    def _run_stages(self, objective: Array) -> None:
        maxima = np.ones(len(objective))  # of the variables that have a coefficient
        target = _choose_final_magnitude(objective, self.problem.magnitude_limit)
        self.tolerance = TOLERANCE * target
        while True:
            unit, is_last = self._choose_unit(objective, maxima, target)
            weights, remainders = divide_to_nearest(objective, unit)
            gap_limit = _GAP_FRACTION * self.tolerance / unit if is_last else 0.0
            is_first_stage = self.incumbent is None and objective is self.scores
            cutoff = self._compute_cutoff(remainders, unit) if is_first_stage else None
            values, weight_gap, is_proved = self._solve_stage(weights, gap_limit, cutoff)
            if values is None:
                self.is_finished = is_proved and self.incumbent is None
                return
            headroom = _compute_max_improvement(remainders, values, maxima)
            gap = min(
                unit * weight_gap + headroom, _compute_max_improvement(objective, values, maxima)
            )
            self._update_incumbent(values, gap + self.objective_error)
            if is_last or not is_proved or self.gap <= self.tolerance:
                self.is_finished = is_proved and not self.is_feasibility_only
                return
            step = int(np.bitwise_or.reduce(weights.astype(np.int64)))
            step &= -step  # the largest power of two that divides all weights
            slack_range = math.floor(headroom / (unit * step) * (1 + 1e-9))
            self._restrict_objective(weights / step, values, slack_range)
            objective = np.append(remainders, unit * step if slack_range else 0.0)
            maxima = np.append(maxima, slack_range)

    def _choose_unit(self, objective: Array, maxima: Array, target: float) -> tuple[float, bool]:
        """The score of a coefficient of 1 in the next stage, and whether that stage is the last.

        Dividing the largest score leaves no remainder of a common offset. Once an earlier stage
        has left a slack, large coefficients would make CP-SAT's integer LP bounds overflow.
        """
        magnitude, largest = float(np.abs(objective) @ maxima), np.abs(objective).max(initial=0.0)
        unit, is_last = math.ldexp(largest, -_STAGE_BITS), magnitude <= target * (1 + 1e-6)
        if self.incumbent is None and (is_last or self.is_feasibility_only):
            unit, is_last = math.ldexp(1.0, math.frexp(magnitude)[1] - _OBJECTIVE_BITS), True
        elif self.incumbent is not None:
            finest = self.tolerance / maxima.sum()
            has_slack = bool(maxima[len(self.incumbent) :].any())
            is_last = unit <= finest or (is_last and not has_slack)
            unit = finest if is_last else unit
        return max(unit, _SMALLEST_FLOAT), is_last

    def _compute_cutoff(self, remainders: Array, unit: float) -> int | None:
        """Return a rounded objective that the hint certainly reaches, or None without a hint."""
        if self.hint is None or self.scores is None:
            return None
        margin = remainders.clip(0).sum() + TOLERANCE * np.abs(self.scores).sum()
        return math.floor((evaluate_assignment(self.problem, self.hint)[0] - margin) / unit) - 1

    def _solve_stage(
        self, weights: Array, gap_limit: float, cutoff: int | None
    ) -> tuple[Array | None, float, bool]:
        """Return the values found, their gap in `weights`, and whether the result is proved."""
        limits = replace(self.limits, deadline=self.limits.deadline - self.loading_seconds)
        limits.check_deadline()
        self.cpsat_model.clear_objective()
        if not self.is_feasibility_only:
            used = np.flatnonzero(weights)
            self.cpsat_model.proto.objective.vars.extend(used.tolist())
            self.cpsat_model.proto.objective.coeffs.extend(
                (-weights[used]).astype(np.int64).tolist()
            )
            if cutoff is not None and len(used):
                lowest = -int(weights.clip(0).astype(np.int64).sum())
                self.cpsat_model.proto.objective.domain.extend([lowest, -cutoff])
        solver = self.cp_model.CpSolver()
        _configure_solver(solver.parameters, limits, gap_limit)
        if self.is_likely_tight and weights.any():
            _configure_for_tight_lp(solver.parameters)
        status = _run_solver(solver, self.cpsat_model, self.limits)
        if status == self.cp_model.MODEL_INVALID:
            raise RuntimeError(f"CP-SAT rejected the model: {self.cpsat_model.validate()}")
        if status in (self.cp_model.INFEASIBLE, self.cp_model.UNKNOWN):
            return None, np.inf, status == self.cp_model.INFEASIBLE
        solution = list(solver.response_proto.solution)
        if not all(is_satisfied(solution) for is_satisfied in self.model.checks):
            raise _RoundedWeightsError
        values = np.array(solution, np.int64)
        gap = -solver.response_proto.inner_objective_lower_bound - float(weights @ values)
        return (
            values,
            np.inf if self.is_feasibility_only else max(gap, 0),
            status == self.cp_model.OPTIMAL,
        )

    def _update_incumbent(self, values: Array, gap: float) -> None:
        """Keep the better assignment, given that none scores `gap` more than `values`."""
        assert self.scores is not None
        candidate = values[: len(self.scores)] > 0
        previous = candidate if self.incumbent is None else self.incumbent
        differences = self.scores[candidate & ~previous], -self.scores[previous & ~candidate]
        gain = math.fsum(np.concatenate(differences))
        self.incumbent = candidate if gain >= 0 else previous
        self.gap = max(min(self.gap, gap + min(gain, 0.0)), 0.0)

    def _restrict_objective(self, weights: Array, values: Array, slack_range: int) -> None:
        """Add a variable for `weights @ x`, which may be `slack_range` below its optimum."""
        used, lowest = np.flatnonzero(weights), int(weights @ values) - slack_range
        terms = [*used.tolist(), self.model.integer(slack_range)]
        self.model.linear(terms, [*weights[used].astype(np.int64).tolist(), -1], lowest, lowest)
        self.cpsat_model.clear_hints()
        self.cpsat_model.proto.solution_hint.vars.extend(range(len(values) + 1))
        self.cpsat_model.proto.solution_hint.values.extend([*values.tolist(), slack_range])


def _choose_final_magnitude(scores: Array, magnitude_limit: float) -> float:
    """The sum of magnitudes that the last stage's objective may have."""
    magnitude, count = float(np.abs(scores).sum()), int(np.count_nonzero(scores))
    if magnitude == 0:
        return 0.0
    gaps = np.diff(np.unique(np.append(scores, 0.0)))
    spread: float = 4 * len(gaps) * float(np.quantile(gaps, 0.25, method="lower"))
    spread = max(spread, min(TOLERANCE * float(np.abs(scores).max()), 1.0))
    max_mean = np.inf if _is_small_integral(scores) else _MAX_MEAN
    limit = min(_MAX_RATIO * spread, max_mean, magnitude_limit)
    if magnitude <= limit * count:
        return magnitude
    return count * min(_MAX_RATIO * min(spread, 1.0), magnitude_limit)


def _is_small_integral(scores: Array) -> bool:
    """Whether the scores are integers for which the usual tolerance is below 1."""
    return bool(TOLERANCE * np.abs(scores).sum() < 1 and (scores == np.rint(scores)).all())


def _compute_max_improvement(objective: Array, values: Array, maxima: Array) -> float:
    """The most that `objective` can gain over `values`, without any constraint."""
    return float(np.where(objective > 0, objective * (maxima - values), -objective * values).sum())


def _encode_problem(model: Model, problem: Problem) -> None:
    """Add the variables and the factors."""
    factors = problem.factors
    model.booleans(problem.scores.tolist())
    for v in np.flatnonzero(problem.fixed != FREE).tolist():
        model.at_least_one([v if problem.fixed[v] else ~v])
    literals = ((factors.literals >> 1) ^ -(factors.literals & 1)).tolist()
    for family, edges, layout, values in problem.iter_factors():
        assert family.encode is not None  # see `can_encode`
        family.encode(model, literals[edges], layout, values)


def _configure_solver(parameters: Any, limits: Limits, gap: float) -> None:
    parameters.num_workers = limits.threads
    parameters.linearization_level = 2  # puts clauses in its LP, which these problems need
    parameters.extra_subsolvers.append("max_lp")  # the same, for the first of several workers
    parameters.absolute_gap_limit = gap
    parameters.catch_sigint_signal = False
    if limits.work_limit < np.inf:
        parameters.max_deterministic_time = limits.work_limit
    if limits.get_remaining_seconds() < np.inf:
        parameters.max_time_in_seconds = limits.get_remaining_seconds()


def _configure_for_tight_lp(parameters: Any) -> None:
    """Solve the whole LP at once. Where it is tight, presolve only delays or weakens it."""
    parameters.add_lp_constraints_lazily = False
    parameters.root_lp_iterations = 1_000_000
    parameters.cp_model_presolve = False
    parameters.cp_model_probing_level = 0
    parameters.symmetry_level = 0


def _run_solver(solver: Any, request: Any, limits: Limits) -> Any:
    """Solve on another thread, so that this one can hear Ctrl-C and stop the search."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(solver.solve, request)
        while not limits.wait_for_future(future):
            solver.stop_search()
        return future.result()
