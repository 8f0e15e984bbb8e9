"""The base of the writers' models, which reuse each factor family's encoding for CP-SAT."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from structpred.arrays import Array
from structpred.factors.base import Family
from structpred.factors.encoding import Model
from structpred.factors.table import TABLE
from structpred.files import InputError, StrPath
from structpred.problem.flat import Problem


class BinaryModel(Model):
    """A model of Boolean variables only. A subclass defines `add_row` and `add_exactly_one`.

    The objective is `constant` plus `scores`, which are finite, and is maximised.
    """

    def __init__(self) -> None:
        super().__init__(None, lambda: math.inf)
        self.constant = 0.0
        self._digit_weights: dict[int, list[int]] = {}  # by the first digit of each integer
        self._one_hot_scopes: set[tuple[int, ...]] = set()

    def add_row(self, weights: dict[int, Any], lower: Any, upper: Any) -> None:
        """Bound a weighted sum of variables. `weights` has no zero, and a bound may be infinite."""
        raise NotImplementedError

    def add_exactly_one(self, scope: tuple[int, ...]) -> None:
        raise NotImplementedError

    def exactly_one(self, literals: Iterable[int]) -> None:
        """Skip a tautology, and a repetition: each table restates those of its variables."""
        scope = tuple(literals)
        is_tautology = len(scope) == 2 and scope[0] == ~scope[1]
        if not is_tautology and scope not in self._one_hot_scopes:
            self._one_hot_scopes.add(scope)
            self.add_exactly_one(scope)

    def add_problem(self, path: StrPath, problem: Problem) -> None:
        """Add the variables and the factors of `problem`, which is to be written to `path`."""
        self.booleans(problem.scores.tolist())
        self.add_factors(path, problem)

    def add_factors(self, path: StrPath, problem: Problem) -> None:
        literals = problem.factors.literals
        signed_literals = ((literals >> 1) ^ -(literals & 1)).tolist()
        for family, edges, layout, values in problem.iter_factors():
            if family.encode is None:
                raise InputError(
                    f"{path}: the format needs each CustomFactor as constraints; "
                    "define encode(self, model, literals)"
                )
            self.add_factor(family, signed_literals[edges], layout, values)

    def add_factor(self, family: Family, literals: list[int], layout: Array, values: Array) -> None:
        assert family.encode is not None
        if family is TABLE and not literals and values.max(initial=-math.inf) > -math.inf:
            self.constant += float(values[0])
        else:
            family.encode(self, literals, layout, values)

    def booleans(self, scores: Sequence[float]) -> list[int]:
        variables = list(range(len(self.scores), len(self.scores) + len(scores)))
        self.scores.extend(0.0 if score == -math.inf else float(score) for score in scores)
        for variable, score in zip(variables, scores, strict=True):
            if score == -math.inf:
                self.at_least_one([~variable])
        return variables

    def integer(self, highest: int) -> int:
        """Add binary digits, the last of which is scaled so that their weights sum to `highest`."""
        weights = [1 << bit for bit in range(int(highest).bit_length() - 1)]
        weights.append(int(highest) - sum(weights))
        first_digit = self.booleans([0.0] * len(weights))[0]
        self._digit_weights[first_digit] = weights
        return first_digit

    def linear(
        self,
        terms: Sequence[int],
        weights: Sequence[Any],
        lower: Any,
        upper: Any,
        only_if: Any = None,
    ) -> None:
        digits = [
            (digit, weight * digit_weight)
            for term, weight in zip(terms, weights, strict=True)
            for digit, digit_weight in enumerate(self._digit_weights.get(term, (1,)), term)
        ]
        if only_if is None:
            return self.bound_sum(digits, lower, upper)
        # Big-M rows: a false `only_if` moves each bound to the extreme value of the sum.
        minimum, maximum = _compute_sum_range([weight for _, weight in digits])
        if lower > minimum:
            self.bound_sum([*digits, (~only_if, lower - minimum)], lower, math.inf)
        if upper < maximum:
            self.bound_sum([*digits, (~only_if, upper - maximum)], -math.inf, upper)

    def bound_sum(self, terms: Iterable[tuple[int, Any]], lower: Any, upper: Any) -> None:
        """Bound a sum of pairs of a literal and a weight. A bound that always holds is dropped."""
        weights: defaultdict[int, Any] = defaultdict(int)
        constant = 0
        for literal, weight in terms:
            if literal < 0:
                literal, weight, constant = ~literal, -weight, constant + weight
            weights[literal] += weight
        minimum, maximum = _compute_sum_range(weights.values())
        lower, upper = lower - constant, upper - constant
        if lower > minimum or upper < maximum:
            self.add_row(
                {variable: weight for variable, weight in weights.items() if weight},
                lower if lower > minimum or lower == upper else -math.inf,
                upper if upper < maximum or lower == upper else math.inf,
            )

    def or_equals(self, literals: Sequence[int], result: int) -> None:
        self.at_least_one([*literals, ~result])
        for literal in literals:
            self.at_least_one([~literal, result])


def _compute_sum_range(weights: Collection[Any]) -> tuple[Any, Any]:
    return sum(w for w in weights if w < 0), sum(w for w in weights if w > 0)
