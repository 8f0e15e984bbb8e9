"""Factors over a dense array that a dynamic program can solve from the array's shape alone."""

from typing import Any

from structpred.factors.base import Factor, FactorGroup
from structpred.snapshot import Snapshot, take_snapshot
from structpred.variables import Variables


class Structure(Factor):
    """A structure for each index of the leading axes of `variables`.

    The factor groups that the host solvers need depend on the mask's values, and dynamic programs
    do not read them, so they are built on demand.

    Args:
        variables: The array that the structures cover.
        shape: The shape of the batch of structures.
        recurrence: The name of the back ends' dynamic program.
        options: The integers that parametrise it.
        transitions: The factor scores, if any.
    """

    def __init__(
        self,
        variables: Variables,
        shape: tuple[int, ...],
        recurrence: str,
        options: tuple[int, ...] = (),
        transitions: Any = None,
    ) -> None:
        self.graph_identity, self.shape, self.variables = variables.graph_identity, shape, variables
        self.recurrence, self.options = recurrence, options
        self.transitions: Snapshot | None = None
        if transitions is not None:
            self.transitions = take_snapshot(transitions, f"{type(self).__name__}: transitions")
        self._factor_groups: tuple[FactorGroup, ...] | None = None
        if self.transitions is not None and not self.transitions.is_valid:
            self._factor_groups = self._build_linked_groups()  # raises, unless they are padding

    def build_factor_groups(self) -> list[FactorGroup]:
        """The factors in flat arrays, with scores from `self.transitions.values`."""
        raise NotImplementedError

    @property
    def factor_groups(self) -> tuple[FactorGroup, ...]:  # type: ignore[override]
        if self._factor_groups is None:
            self._factor_groups = self._build_linked_groups()
        return self._factor_groups

    def _build_linked_groups(self) -> tuple[FactorGroup, ...]:
        """Build the factor groups, with the caller's tensor as the source for gradients."""
        factor_groups = self.build_factor_groups()
        if self.transitions is not None:
            sources = (self.transitions.source,)
            factor_groups = [
                factor_group._replace(scores=factor_group.scores._replace(sources=sources))
                if factor_group.scores.sources
                else factor_group
                for factor_group in factor_groups
            ]
        return tuple(factor_groups)
