"""The best assignment and the best bound, which the methods of a portfolio share."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from structpred.arrays import Array
from structpred.problem.evaluation import evaluate_assignment
from structpred.problem.flat import Problem
from structpred.problem.limits import UNLIMITED, Limits
from structpred.problem.scale import TOLERANCE, measure_scale
from structpred.problem.tabulation import Tabulation, tabulate_problem
from structpred.result import SolveResult, create_result


class Incumbent:
    """What is known of a problem with one subproblem. Score and bound only ever improve."""

    def __init__(
        self, problem: Problem, limits: Limits = UNLIMITED, tolerance: float | None = None
    ) -> None:
        self.problem, self.limits = problem, limits
        if tolerance is None:
            tolerance = TOLERANCE / 2 * measure_scale(problem).magnitude[0]
        self.tolerance = float(tolerance)
        self.score, self.bound = -np.inf, np.inf
        self._is_proved = False
        self.assignment: Array | None = None
        self.relaxed: Array | None = None  # the binary variables' values in a relaxation, read-only

    @cached_property
    def tabulation(self) -> Tabulation:
        return tabulate_problem(self.problem, self.limits)

    @property
    def states(self) -> Array | None:
        """The assignment, as a new array with a state for each categorical variable."""
        if self.assignment is None:
            return None
        return self.tabulation.domains.convert_to_states(self.assignment)

    @property
    def is_solved(self) -> bool:
        return self._is_proved or self.bound == -np.inf or self.bound - self.score <= self.tolerance

    def offer_assignment(self, assignment: Array) -> bool:
        """Keep a copy of the Boolean `assignment` if it scores more, and return whether it does."""
        assignment = np.array(assignment, bool)
        score = float(evaluate_assignment(self.problem, assignment)[0])
        is_better = score > self.score
        if is_better:
            self.assignment, self.score, self.bound = assignment, score, max(self.bound, score)
        return is_better

    def offer_states(self, states: Array) -> bool:
        """Like `offer_assignment`, given a state for each categorical variable."""
        domains = self.tabulation.domains
        return self.offer_assignment(domains.convert_to_binary(states, self.problem.fixed))

    def tighten_bound(self, bound: float) -> None:
        """Record that no assignment scores more than both `bound` and the incumbent."""
        self.bound = min(self.bound, max(float(bound), self.score))

    def mark_optimal(self) -> None:
        """Record that a complete method has finished, even if rounding errors leave a small gap."""
        self._is_proved = True

    def merge_incumbent(self, other: "Incumbent") -> None:
        """Take what `other`, a copy for the same problem, has improved."""
        if other.score > self.score:
            self.assignment, self.score = other.assignment, other.score
        self.bound = max(min(self.bound, other.bound), self.score)
        self._is_proved |= other._is_proved

    def build_result(self) -> SolveResult:
        assignment = self.assignment
        assignment = np.zeros(len(self.problem.scores), bool) if assignment is None else assignment
        return create_result(assignment, self.score, self.bound, self.is_solved)


#: Runs in short slices, and yields the work of each: an operation count, scaled to about seconds.
#: It returns when it has nothing more to do. It reads no clock, so results do not depend on load.
AnytimeMethod = Callable[[Incumbent], Iterator[float]]
