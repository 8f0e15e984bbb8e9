"""Constraints whose factors are generated only when a solution violates them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from structpred.arrays import Array
from structpred.factors.base import Factor
from structpred.variables import Variables, get_graph_identity

if TYPE_CHECKING:
    from structpred.solution import Solution

Factors = Factor | Iterable[Factor] | None


class LazyConstraint(Factor):
    """The base class of a constraint with too many factors to list.

    A subclass defines `separate_factors`; the other methods are optional. `solve` adds the
    violated factors to a copy of the graph and solves again, until none is returned.

    Args:
        x: The constrained variables, in any shape. They are kept as `self.variables`.

    Raises:
        TypeError: If `x` is not an array of variables.
    """

    def __init__(self, x: Variables) -> None:
        super().__init__(get_graph_identity(type(self).__name__, x), ())
        self.variables = x

    def separate_factors(self, solution: "Solution") -> Factors:
        """Find factors of the constraint that an assignment violates.

        Args:
            solution: A candidate for the whole graph. Read it with `solution[x]`.

        Returns:
            Factors without scores that hold for every assignment that satisfies the constraint.
            There is none if and only if `solution` satisfies it. In a batch, return one for each
            example that does not.
        """
        name = type(self).__name__
        raise NotImplementedError(f"{name} must define separate_factors(self, solution)")

    def separate_relaxation(self, values: Array, scores: Array) -> Factors:
        """Find factors that a fractional point violates, which tightens the bound early.

        Args:
            values: The relaxation's values, from 0 to 1, shaped like `self.variables`.
            scores: Their scores; `-inf` or `inf` where a variable must be off or on.

        Returns:
            Any factors that the constraint implies; by default, none.
        """
        return None

    def repair_assignment(self, values: Array, scores: Array) -> Any:
        """Propose values that satisfy the constraint, so that a time limit leaves an assignment.

        Args:
            values: The latest values, from 0 to 1, shaped like `self.variables`.
            scores: Their scores; `-inf` or `inf` where a variable must be off or on.

        Returns:
            Booleans shaped like `self.variables`, which the solver verifies; by default, None.
        """
        return None

    def expand_factors(self) -> Factors:
        """List the whole constraint, for marginals, SparseMAP and files.

        Returns:
            Factors of the classes `Or`, `And`, `Implies`, `ExactlyOne` and `AtMostOne`.

        Raises:
            ValueError: If the constraint cannot be listed, which is the default.
        """
        raise ValueError(
            f"{type(self).__name__} is a lazy constraint, but this operation needs all its "
            "factors; define expand_factors(self), or add the factors to the graph"
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(lazy, shape={self.variables.shape})"


def list_factors(constraint: LazyConstraint, factors: Factors) -> list[Factor]:
    """Validate what a method of `constraint` returned, and drop empty batches of factors."""
    if factors is None:
        return []
    factor_list = list(factors) if isinstance(factors, Iterable) else [factors]
    for factor in factor_list:
        if not isinstance(factor, Factor) or isinstance(factor, LazyConstraint):
            raise TypeError(
                f"{type(constraint).__name__} must return factors, such as sp.Or(x), not {factor!r}"
            )
    return [factor for factor in factor_list if len(factor)]
