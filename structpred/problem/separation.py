"""Separation of lazy constraints, and the pool of the factors that it has generated."""

from collections.abc import Iterable, Sequence

import numpy as np

from structpred.arrays import Array, compute_offsets
from structpred.factors.base import Factor, FactorGroup
from structpred.factors.lazy import Factors, LazyConstraint, list_factors
from structpred.graph import FactorGraph
from structpred.problem.expansion import get_lazy_constraints, relax_lazy_constraints
from structpred.result import create_result
from structpred.solution import BatchInfo, Solution

_HASH_MULTIPLIER, _HASH_SHIFT = np.uint64(0x9E3779B97F4A7C15), np.uint64(29)


class FactorPool:
    """A relaxation of a graph with lazy constraints, which grows by their violated factors."""

    def __init__(self, graph: FactorGraph) -> None:
        self.constraints = get_lazy_constraints(graph)
        self.relaxation = relax_lazy_constraints(graph)
        self.generated_factors: list[tuple[LazyConstraint, Factor]] = []
        self._hashes: dict[str, Array] = {}  # by family, of the factors without values or layout

    def separate_assignment(
        self, assignment: Array, constraints: Sequence[LazyConstraint] | None = None
    ) -> list[LazyConstraint]:
        """Add factors that `assignment` violates, and return the constraints that gave some."""
        result = create_result(assignment, 0.0, np.inf, converged=False)
        offsets = np.array([0, len(assignment)])
        info = BatchInfo("row generation", False, 0.0, offsets, np.zeros(2, int))
        solution = Solution(
            result._replace(tolerance=np.zeros(1)), info, 0, self.relaxation.graph_identity, []
        )
        return [
            constraint
            for constraint in (self.constraints if constraints is None else constraints)
            if self._add_factors(constraint, constraint.separate_factors(solution))
        ]

    def separate_relaxation(self, values: Array, scores: Array) -> None:
        """Add factors that `values`, from 0 to 1 for each variable, violate."""
        for constraint in self.constraints:
            factors = constraint.separate_relaxation(*gather_arguments(constraint, values, scores))
            self._add_factors(constraint, factors)

    def reuse_factors(self, generated_factors: Iterable[tuple[LazyConstraint, Factor]]) -> None:
        """Add the factors of an earlier solve, except those of constraints that were removed."""
        for constraint, factor in generated_factors:
            if any(constraint is each for each in self.constraints):
                self._add_factors(constraint, factor)

    def _add_factors(self, constraint: LazyConstraint, factors: Factors) -> bool:
        """Add those that are new. Return whether there were any factors, new or not."""
        factor_list = list_factors(constraint, factors)
        for factor in factor_list:
            factor.prepare()
            _check_is_hard(constraint, factor)
            if len(factor := self._remove_duplicates(factor)):
                self.relaxation.add(factor)
                self.generated_factors.append((constraint, factor))
        return bool(factor_list)

    def _remove_duplicates(self, factor: Factor) -> Factor:
        """An unconverged relaxation violates factors that it already has."""
        group, *other_groups = factor.factor_groups
        if other_groups or len(group.scores.values) or len(group.layout):
            return factor
        known = self._hashes.get(group.family.name, np.empty(0, np.uint64))
        hashes = _hash_scopes(group)
        is_new = np.isin(hashes, known, invert=True)
        self._hashes[group.family.name] = np.concatenate([known, hashes[is_new]])
        group = group._replace(
            sizes=group.sizes[is_new],
            literals=group.literals[is_new.repeat(group.sizes)],
            source_indices=group.source_indices[is_new],
        )
        return Factor(factor.graph_identity, factor.shape, group)


def add_violated_factors(graph: FactorGraph, assignment: Array) -> FactorGraph:
    """Return a graph without lazy constraints that allows `assignment` only if `graph` does."""
    pool = FactorPool(graph)
    pool.separate_assignment(assignment)
    return pool.relaxation


def check_is_cut_off(violated: list[LazyConstraint], scores: Array) -> None:
    """Raise `ValueError` if no example's score is `-inf` under the factors that `violated` gave."""
    if (scores > -np.inf).all():
        raise ValueError(
            f"{type(violated[0]).__name__}.separate_factors returned only factors that the "
            "solution satisfies; it must return violated factors, or none"
        )


def gather_arguments(
    constraint: LazyConstraint, values: Array, scores: Array
) -> tuple[Array, Array]:
    """Convert `values` and `scores` by variable index to those of `constraint.variables`."""
    literals = constraint.variables.literals
    values, scores = values.take(literals >> 1), scores.take(literals >> 1)
    if (is_negated := literals & 1).any():
        return np.where(is_negated, 1 - values, values), np.where(is_negated, -scores, scores)
    return values, scores


def _check_is_hard(constraint: LazyConstraint, factor: Factor) -> None:
    for group in factor.factor_groups:
        if group.family.get_score_indices and np.nan_to_num(group.scores.values, neginf=0).any():
            raise ValueError(
                f"{type(constraint).__name__} returned {factor!r}, which has scores other than 0 "
                "and -inf; a lazy constraint cannot change the objective"
            )


def _hash_scopes(group: FactorGroup) -> Array:
    """Return a 64-bit hash of each factor's sequence of literals."""
    offsets = compute_offsets(group.sizes)
    positions = np.arange(offsets[-1]) - offsets[:-1].repeat(group.sizes)
    terms = ((positions + 1 << 32) + group.literals).astype(np.uint64)
    for _ in range(3):
        terms *= _HASH_MULTIPLIER
        terms ^= terms >> _HASH_SHIFT
    return np.diff(np.insert(terms.cumsum(), 0, 0)[offsets])
