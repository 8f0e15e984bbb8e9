"""`Transitive`: links that form a clustering, by the triangle inequalities."""

from math import prod
from typing import TYPE_CHECKING

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import Factor
from structpred.factors.clique_cuts import find_violated_stars, find_violated_triangles
from structpred.factors.clique_partitioning import find_clustering
from structpred.factors.counting import ExactlyOne
from structpred.factors.lazy import LazyConstraint
from structpred.factors.linear import Linear
from structpred.factors.logic import Or
from structpred.variables import Variables

if TYPE_CHECKING:
    from structpred.solution import Solution

_MIN_COST = 1e-300  # a triangle of links without scores still needs a positive priority
_MAX_EXPANDED_TRIANGLES = 3_000_000


class Transitive(LazyConstraint):
    """Links form a clustering: if two sides of a triangle are on, so is the third.

    The triangles are generated lazily. A masked pair is never in one cluster.

    Args:
        x: Binary variables of shape `[..., item, item]`, where `x[..., i, j]` with `i < j` links
            the items `i` and `j`. The other entries are off, unless they repeat a link's variable.

    Raises:
        TypeError: If `x` is not an array of variables.
        ValueError: If its last two axes differ in length.
    """

    def __init__(self, x: Variables) -> None:
        super().__init__(x)
        if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
            raise ValueError(f"Transitive: x needs the shape [..., item, item], not {x.shape}")
        identity, size = x.graph_identity, x.shape[-1]
        literals = identity.clear_padding_negation(x.literals)
        literals = literals.reshape(prod(x.shape[:-2]), size, size)
        self._is_link = np.tri(size, k=-1, dtype=bool).T
        self._links = Variables(identity, literals)
        others = literals[:, ~self._is_link]
        is_off = ~identity.is_padding(others)
        is_off &= np.isin(others >> 1, literals[:, self._is_link] >> 1, invert=True)
        (group,) = ExactlyOne(~Variables(identity, others[is_off][:, None])).factor_groups
        self.factor_groups = (group._replace(source_indices=np.zeros_like(group.source_indices)),)

    def separate_factors(self, solution: "Solution") -> Factor:
        """Find violated triangles.

        Args:
            solution: A candidate for the whole graph.

        Returns:
            A clause for some of the paths of two links between each unlinked pair.
        """
        values = self._mirror_links(solution.assignment[self._links], 0.0)
        return self._build_clauses(*find_violated_triangles(values, np.ones(values.shape)))

    def separate_relaxation(self, values: Array, scores: Array) -> list[Factor]:
        """Find violated triangle inequalities, and the star inequalities that generalise them.

        Args:
            values: A value from 0 to 1 for each entry of `x`.
            scores: A score for each entry.

        Returns:
            Clauses for the triangles, and linear factors for the stars.
        """
        values = self._mirror_links(values, 0.0)
        costs = np.abs(self._mirror_links(scores, np.inf)).clip(_MIN_COST)
        clauses = self._build_clauses(*find_violated_triangles(values, costs))
        matrix, center, leaves = find_violated_stars(values)
        return [clauses, self._build_stars(matrix, center, leaves)] if len(matrix) else [clauses]

    def repair_assignment(self, values: Array, scores: Array) -> Array:
        """Find a good clustering by local search.

        Args:
            values: The values to start from, from 0 to 1 for each entry of `x`.
            scores: A score for each entry.

        Returns:
            The value of each entry under that clustering.
        """
        weights, values = self._mirror_links(scores, -np.inf), self._mirror_links(values, 0.0)
        labels = np.array(list(map(find_clustering, weights, values))).reshape(values.shape[:2])
        is_linked = (labels[:, :, None] == labels[:, None]) & self._is_link
        # An entry outside the upper triangle may repeat a link.
        literals = self._links.literals
        return np.isin(literals, literals[is_linked]).reshape(self.variables.shape)

    def expand_factors(self) -> Factor:
        """List all triangles.

        Returns:
            Three clauses for each triangle.

        Raises:
            ValueError: If there would be more than 3,000,000.
        """
        matrix_count, size, _ = self._links.shape
        if (count := matrix_count * size * (size - 1) * (size - 2) // 2) > _MAX_EXPANDED_TRIANGLES:
            raise ValueError(
                f"this operation needs all {count:,} factors of {self!r}, but at most "
                f"{_MAX_EXPANDED_TRIANGLES:,} can be listed; solve and top_k have no such limit"
            )
        is_allowed = self._mirror_links(np.ones(self._links.shape), 0.0) > 0
        is_path = is_allowed[..., None] & is_allowed[:, :, None] & self._is_link
        return self._build_clauses(*is_path.nonzero())

    def _mirror_links(self, array: Array, padding_value: float) -> Array:
        """Return symmetric matrices with the links' entries of `array`, and zero diagonals."""
        is_padding = self.graph_identity.is_padding(self._links.literals)
        entries = np.where(is_padding, padding_value, array.reshape(self._links.shape))
        upper = np.where(self._is_link, entries, 0.0)
        return upper + upper.swapaxes(1, 2)

    def _get_links(self, matrix: Array, i: Array, j: Array) -> Variables:
        return self._links[matrix, np.minimum(i, j), np.maximum(i, j)]

    def _build_clauses(self, matrix: Array, apex: Array, i: Array, j: Array) -> Factor:
        """If `apex` is linked to `i` and to `j`, then those are linked."""
        sides = [~self._get_links(matrix, apex, item) for item in (i, j)]
        return Or([*sides, self._get_links(matrix, i, j)])

    def _build_stars(self, matrix: Array, center: Array, leaves: Array) -> Factor:
        """The links from `center` to `leaves` exceed those among `leaves` by at most 1."""
        members = np.column_stack([center, leaves])
        first, second = np.triu_indices(members.shape[1], 1)
        i, j = members[:, first], members[:, second]
        links, weights = self._get_links(matrix[:, None], i, j), np.where(first == 0, 1.0, -1.0)
        return Linear(links, weights, upper=1, where=(i >= 0) & (j >= 0))
