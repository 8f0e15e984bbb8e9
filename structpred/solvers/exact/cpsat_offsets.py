"""Exact removal of offsets from a CP-SAT objective. It shares no code with the other solvers."""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np

from structpred.arrays import Array
from structpred.factors.encoding import Model

_MIN_REDUCTION = 1e3  # of the sum of the magnitudes
_PREFIX_DIVISOR = 8  # a prefix of the variables rules out offsets in most problems

Scope = tuple[int, ...]


class OffsetRemovingModel(Model):
    """A model that records its exactly-one and at-most-one constraints over positive literals."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.is_equality: dict[Scope, bool] = {}

    def exactly_one(self, literals: Iterable[int]) -> None:
        super().exactly_one(scope := tuple(literals))
        if scope and min(scope) >= 0:
            self.is_equality[scope] = True

    def at_most_one(self, literals: Iterable[int]) -> None:
        super().at_most_one(scope := tuple(literals))
        if scope and min(scope) >= 0:
            self.is_equality.setdefault(scope, False)

    def remove_offsets(self, magnitude: float) -> tuple[Array, float] | None:
        """Subtract an offset from the scores of each scope, in rational arithmetic.

        An at-most-one gets a slack variable, which makes it an equality.

        Args:
            magnitude: The sum of the finite scores' magnitudes.

        Returns:
            An objective that differs from `scores` by a constant, and the sum of the errors of
            rounding it to floats. None unless the offsets are most of `magnitude`.
        """
        for count in len(self.scores) // _PREFIX_DIVISOR, len(self.scores):
            scopes, scores = self._sort_scopes(count), self.scores[:count]
            self._subtract_offsets(scores, scopes)
            remaining = sum(abs(score) for score in scores if score > -np.inf)
            if _MIN_REDUCTION * remaining >= magnitude:
                return None
        if remaining == 0:
            return None
        exact = [Fraction(score if score > -np.inf else 0) for score in self.scores]
        for (scope, _), offset in zip(scopes, self._subtract_offsets(exact, scopes), strict=True):
            if not self.is_equality[scope]:
                super().exactly_one([*scope, *self.booleans([0.0])])
                exact.append(-offset)
        error = sum(abs(score - Fraction(float(score))) for score in exact)
        return np.array(exact, float), float(error)

    def _sort_scopes(self, count: int) -> list[tuple[Scope, list[int]]]:
        """Each scope with its allowed variables below `count`, in breadth-first order."""
        scopes: list[tuple[Scope, list[int]]] = []
        incident: dict[int, list[int]] = {}
        for scope in self.is_equality:
            self.check_time()
            if variables := [v for v in scope if v < count and self.scores[v] > -np.inf]:
                for v in variables:
                    incident.setdefault(v, []).append(len(scopes))
                scopes.append((scope, variables))
        visited: dict[int, None] = {}
        for root in range(len(scopes)):
            queue = [root]
            for index in queue:
                if index not in visited:
                    self.check_time()
                    visited[index] = None
                    queue += [other for v in scopes[index][1] for other in incident.pop(v, ())]
        return [scopes[index] for index in visited]

    def _subtract_offsets(
        self, scores: list[Any], scopes: list[tuple[Scope, list[int]]]
    ) -> list[Any]:
        """Update `scores`, floats or fractions, in place. Return the offset of each scope.

        The offset is the best score that an earlier scope has shifted, if there is one. These
        scores form a spanning tree, whose potentials cancel the offsets of a sparse matrix too.
        """
        shifted: set[int] = set()
        offsets = []
        for _, variables in scopes:
            self.check_time()
            best = max(scores[v] for v in shifted.intersection(variables) or variables)
            offsets.append(offset := type(best)(float(best)))  # a slack's coefficient is a float
            for v in variables:
                scores[v] -= offset
            shifted.update(variables)
        return offsets
