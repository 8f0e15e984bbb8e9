"""The constraint primitives with which factor families encode themselves for CP-SAT."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from structpred.arrays import Array

_TIME_CHECK_INTERVAL = 4096  # variables added between time checks: a few milliseconds


class TimeLimitError(Exception):
    """The time limit expired, or Ctrl-C was pressed, before a model was complete."""


class Model:
    """A CP-SAT model over Booleans, written directly into its protocol buffer.

    Literals follow CP-SAT's convention: variable `v` is `v`, and its negation is `~v`. Every method
    checks the time limit and raises `TimeLimitError` if it has expired, so that a single huge
    factor can be interrupted.

    Args:
        proto: The `CpModelProto` to extend.
        remaining: A function that returns the remaining time in seconds.
        is_exact: If False, weighted sums are relaxed by rounding, and a solution is valid only if
            it passes every function in `checks`.
    """

    def __init__(self, proto: Any, remaining: Callable[[], float], is_exact: bool = True) -> None:
        self.proto, self.get_remaining_seconds = proto, remaining
        self.is_exact = is_exact
        self.checks: list[Callable[[list[int]], bool]] = []
        self.scores: list[float] = []

    def booleans(self, scores: Sequence[float]) -> list[int]:
        """Add Boolean variables.

        Args:
            scores: The objective coefficient of each variable. `-inf` fixes a variable to false.

        Returns:
            The positive literal of each new variable.
        """
        add, forbidden = self.proto.variables.add, float("-inf")
        for chunk in self._iter_slices(len(scores)):
            for score in scores[chunk]:
                add().domain.extend((0, 0) if score == forbidden else (0, 1))
        start = len(self.scores)
        self.scores.extend(scores)
        return list(range(start, len(self.scores)))

    def integer(self, highest: int) -> int:
        """Add an integer variable, for use in `linear`.

        Args:
            highest: The inclusive upper bound. The lower bound is 0.

        Returns:
            The variable's index.
        """
        self.check_time()
        self.proto.variables.add().domain.extend((0, highest))
        self.scores.append(0.0)
        return len(self.scores) - 1

    def linear(
        self,
        terms: Sequence[int],
        weights: Sequence[int],
        lower: int,
        upper: int,
        only_if: Any = None,
    ) -> None:
        """Add the constraint `lower ≤ weights @ terms ≤ upper`.

        Args:
            terms: Literals and integer variables.
            weights: An integer coefficient for each term.
            lower: The inclusive lower bound.
            upper: The inclusive upper bound.
            only_if: A literal that enforces the constraint when true; None to enforce it always.

        Raises:
            ValueError: If `terms` and `weights` differ in length.
        """
        conditions = [] if only_if is None else [only_if]
        if lower > upper:
            return self.at_least_one([~literal for literal in conditions])
        self.check_time()
        coefficients: defaultdict[int, int] = defaultdict(int)
        constant = 0
        for term, weight in zip(terms, weights, strict=True):
            coefficients[max(term, ~term)] += weight if term >= 0 else -weight
            constant += 0 if term >= 0 else weight
        constraint = self._add_constraint()
        constraint.enforcement_literal.extend(conditions)
        constraint.linear.vars.extend(list(coefficients))
        constraint.linear.coeffs.extend(list(coefficients.values()))
        constraint.linear.domain.extend((lower - constant, upper - constant))

    def table(self, literals: Sequence[int], rows: Array, scores: Array) -> None:
        """Require exactly one row to hold, and add its score to the objective.

        Args:
            literals: The table's scope.
            rows: Integers of shape `[row, entry]`: the indices in `literals` that are true in each
                row. All other literals are false.
            scores: Scores of shape `[row]`. `-inf` forbids a row.
        """
        is_allowed = scores > -np.inf
        cells, rows = self.booleans(scores[is_allowed].tolist()), rows[is_allowed]
        literal_cells: list[list[int]] = [[] for _ in literals]
        for chunk in self._iter_slices(len(cells)):
            for cell, row in zip(cells[chunk], rows[chunk].tolist(), strict=True):
                for literal_index in row:
                    literal_cells[literal_index].append(cell)
        self.exactly_one(cells)
        for literal, supporting_cells in zip(literals, literal_cells, strict=True):
            self.sum_equals(supporting_cells, literal)

    def exactly_one(self, literals: Iterable[int]) -> None:
        """Require exactly one literal to be true.

        Args:
            literals: The constraint's scope.
        """
        self._add_constraint().exactly_one.literals.extend(literals)

    def at_most_one(self, literals: Iterable[int]) -> None:
        """Require at most one literal to be true.

        Args:
            literals: The constraint's scope.
        """
        self._add_constraint().at_most_one.literals.extend(literals)

    def at_least_one(self, literals: Iterable[int]) -> None:
        """Add a clause: at least one literal is true.

        Args:
            literals: The clause's literals. An empty clause makes the model infeasible.
        """
        self._add_constraint().bool_or.literals.extend(literals)

    def sum_equals(self, literals: Iterable[int], total: int) -> None:
        """Require the number of true literals to equal a Boolean.

        Args:
            literals: The summands.
            total: A literal. If it is true, exactly one summand is true; otherwise none is.
        """
        self.exactly_one([*literals, ~total])

    def or_equals(self, literals: Sequence[int], result: int) -> None:
        """Require a literal to equal a disjunction.

        Args:
            literals: The inputs of the disjunction.
            result: The literal that is true if and only if an input is.
        """
        self.at_least_one([*literals, ~result])
        converse = self._add_constraint()
        converse.enforcement_literal.append(~result)
        converse.bool_and.literals.extend([~literal for literal in literals])

    def _add_constraint(self) -> Any:
        self.check_time()
        return self.proto.constraints.add()

    def _iter_slices(self, count: int) -> Iterator[slice]:
        for start in range(0, count, _TIME_CHECK_INTERVAL):
            self.check_time()
            yield slice(start, start + _TIME_CHECK_INTERVAL)

    def check_time(self) -> None:
        """Raise `TimeLimitError` if no time remains."""
        if self.get_remaining_seconds() == 0:
            raise TimeLimitError
