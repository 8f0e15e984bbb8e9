"""A maximisation over categorical variables with dense tables, as arrays that kernels take."""

from collections.abc import Iterator
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array

DenseTable = tuple[tuple[int, ...], Array]  # a scope, and scores with an axis for each member


class CategoricalModel(NamedTuple):
    """An assignment scores `constant`, one unary score a variable and one cell a table."""

    state_offsets: Array  # variable `v` has the states `state_offsets[v]:state_offsets[v + 1]`
    unary_scores: Array
    scope_offsets: Array  # table `t` is over two or more distinct variables, in any order
    scope_variables: Array
    table_starts: Array  # table `t` is in row-major order from `table_scores[table_starts[t]]`
    table_scores: Array  # read-only: tables may share it with each other and with a problem
    constant: float

    @property
    def variable_count(self) -> int:
        return len(self.state_offsets) - 1

    @property
    def state_counts(self) -> Array:
        return np.diff(self.state_offsets)

    def iter_tables(self) -> Iterator[DenseTable]:
        """Yield the constant, each variable's unary scores and each table."""
        yield (), np.array(self.constant)
        for v, (start, stop) in enumerate(pairwise(self.state_offsets.tolist())):
            yield (v,), self.unary_scores[start:stop]
        state_counts, variables = self.state_counts.tolist(), self.scope_variables.tolist()
        scopes = (variables[start:stop] for start, stop in pairwise(self.scope_offsets.tolist()))
        for scope, start in zip(scopes, self.table_starts.tolist(), strict=True):
            shape = [state_counts[v] for v in scope]
            yield tuple(scope), self.table_scores[start : start + prod(shape)].reshape(shape)
