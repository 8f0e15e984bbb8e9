"""Match counts, from which precision, recall and F1 are computed."""

import math
from collections.abc import Iterable, Set
from operator import itemgetter
from typing import NamedTuple


class MatchCounts(NamedTuple):
    """The numbers of items in the gold graphs, in the system graphs, and in both."""

    gold: int = 0
    system: int = 0
    shared: int = 0

    @classmethod
    def compare_sets(cls, gold: Set[object], system: Set[object]) -> "MatchCounts":
        return cls(len(gold), len(system), len(gold & system))

    @classmethod
    def sum_counts(cls, counts: Iterable[tuple[int, int, int]]) -> "MatchCounts":
        """Return the elementwise sum, whose F1 is the micro-average."""
        rows = list(counts)
        return cls(*(sum(map(itemgetter(column), rows)) for column in range(3)))

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall; 0 if `shared` is 0."""
        return 2 * self.shared / max(self.gold + self.system, 1)

    def compute_scores(self, prefix: str) -> dict[str, float]:
        """Return P, R and F under `prefix`, with NaN where SemEval's scorer divides by zero."""
        return {
            prefix + "P": divide_or_nan(self.shared, self.system),
            prefix + "R": divide_or_nan(self.shared, self.gold),
            prefix + "F": self.f1 if self.shared else math.nan,
        }


def divide_or_nan(numerator: int, denominator: int) -> float:
    return numerator / denominator if denominator else math.nan
