"""Adding auxiliary variables and tables to a tabulated problem."""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array, compute_offsets
from structpred.factors.base import ON
from structpred.problem.categorical import CategoricalModel
from structpred.problem.domains import NO_VARIABLE, CategoricalDomains

NO_SOURCE = -1


class LiteralStates(NamedTuple):
    """Each literal is on in one state of a categorical variable, or else in all the others."""

    variables: Array
    states: Array
    is_positive: Array

    def evaluate_states(self, literal_indices: Array, states: Array) -> Array:
        """Whether each of the literals is on when its variable has the state in `states`."""
        return (states == self.states[literal_indices]) == self.is_positive[literal_indices]


class ModelBuilder:
    """Extends a model. Its variables and its table scores stay at the start of their arrays.

    The first new variable has a single state, and is the variable of every fixed literal.
    """

    def __init__(self, model: CategoricalModel, domains: CategoricalDomains, fixed: Array) -> None:
        self._model, self._domains, self._fixed = model, domains, fixed
        self.state_counts = np.append(model.state_counts, 1)  # without the auxiliary variables
        self._variable_count, self._cell_count = len(self.state_counts), len(model.table_scores)
        unary_scores = np.append(model.unary_scores, 0.0)
        self._variables = [(self.state_counts, unary_scores, np.full(len(unary_scores), NO_SOURCE))]
        arities = np.diff(model.scope_offsets)
        self._tables = [(arities, model.scope_variables, model.table_starts, model.table_scores)]

    def locate_literals(self, literals: Array) -> LiteralStates:
        domains, indices = self._domains, literals >> 1
        is_fixed = domains.categorical_index[indices] == NO_VARIABLE
        is_negated = np.where(is_fixed, self._fixed[indices] != ON, domains.is_negated[indices])
        return LiteralStates(
            np.where(is_fixed, self._model.variable_count, domains.categorical_index[indices]),
            np.where(is_fixed, 0, domains.state[indices]),
            is_negated == literals & 1,
        )

    def add_variables(
        self, state_counts: Array, scores: Array | float = 0.0, sources: Array | int = NO_SOURCE
    ) -> Array:
        """Return the new variables. `sources` locate `scores` in the problem's values."""
        size, first = state_counts.sum(), self._variable_count
        self._variables.append((state_counts, np.full(size, scores), np.full(size, sources)))
        self._variable_count += len(state_counts)
        return np.arange(first, self._variable_count)

    def add_constraints(self, scopes: Array, sizes: Array, is_allowed: Array) -> None:
        """Add a table for each row of `scopes`, given their cell counts and concatenated cells."""
        starts = self._cell_count + compute_offsets(sizes)[:-1]
        arities, scores = np.full(len(scopes), scopes.shape[1]), np.where(is_allowed, 0.0, -np.inf)
        self._tables.append((arities, scopes.ravel(), starts, scores))
        self._cell_count += len(scores)

    def tie_literals(self, variable: int, literals: Array, is_on: Array) -> None:
        """Make each of `literals` equal to `is_on[literal, state]` of the auxiliary `variable`."""
        located = self.locate_literals(literals)
        counts = self.state_counts[located.variables]
        literal_indices, states = list_states(counts)
        values = located.evaluate_states(literal_indices, states)
        scopes = np.stack([located.variables, np.full(len(literals), variable)], 1)
        is_allowed = is_on[literal_indices] == values[:, None]
        self.add_constraints(scopes, counts * is_on.shape[1], is_allowed.ravel())

    def forbid_literals(self, literals: Array) -> None:
        (constant,) = self.add_variables(np.ones(1, np.int64))
        self.tie_literals(constant, literals, np.zeros((len(literals), 1), bool))

    def build_model(self) -> tuple[CategoricalModel, Array]:
        """Return the model, and the source of each unary score."""
        counts, unary_scores, sources = map(np.concatenate, zip(*self._variables, strict=True))
        arities, scopes, starts, scores = map(np.concatenate, zip(*self._tables, strict=True))
        tables = compute_offsets(arities), scopes, starts, scores
        return CategoricalModel(
            compute_offsets(counts), unary_scores, *tables, self._model.constant
        ), sources


def list_states(counts: Array) -> tuple[Array, Array]:
    """Return the pairs of an index `i` and a state below `counts[i]`, in lexicographic order."""
    indices = np.arange(len(counts)).repeat(counts)
    return indices, np.arange(len(indices)) - compute_offsets(counts)[indices]
