"""Configurations of single factors, and the factor scores that they select."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from structpred.arrays import Array, compute_offsets, concatenate_ranges
from structpred.problem.evaluation import evaluate_assignment
from structpred.problem.flat import Problem, SubproblemOffsets


class FactorConfigurations(NamedTuple):
    """Weighted configurations of a problem's factors. A factor may have any number of them."""

    factor: Array
    weight: Array
    bits: Array  # the concatenated literal values of all configurations

    @classmethod
    def build_from_assignment(
        cls, problem: Problem, factors: Array, assignment: Array, weight: float
    ) -> Self:
        """Restrict a Boolean `assignment` to each of `factors`."""
        bits = gather_literal_values(problem, assignment)[list_factor_edges(problem, factors)] > 0
        return cls(factors, np.full(len(factors), weight), bits)

    def build_score_incidence(self, problem: Problem) -> sparse.csr_array:
        """Return a `[configuration, value]` matrix that counts the selected `factors.values`."""
        family_index, _, _, spans, layout, values = problem.factors
        edge_ranges = pairwise(compute_offsets(compute_scope_sizes(problem)[self.factor]).tolist())
        family_indices = family_index[self.factor].tolist()
        layout_starts = spans[self.factor, 0].tolist()
        # Small factors often repeat a configuration.
        index_cache: dict[tuple[int, int, bytes], Array] = {}
        rows = []
        for family, layout_start, (start, stop) in zip(
            family_indices, layout_starts, edge_ranges, strict=True
        ):
            bits = self.bits[start:stop]
            get_score_indices = problem.families[family].get_score_indices
            if (key := (family, layout_start, bits.tobytes())) not in index_cache:
                index_cache[key] = (
                    get_score_indices(layout[layout_start:], bits.astype(int))
                    if get_score_indices
                    else np.arange(0)
                )
            rows.append(index_cache[key])
        row_offsets = compute_offsets([len(row) for row in rows])
        columns = np.concatenate([np.arange(0), *rows]).astype(np.int64)
        columns += spans[self.factor, 1].repeat(np.diff(row_offsets))
        return sparse.csr_array(
            (np.ones(len(columns)), columns, row_offsets), (len(rows), len(values))
        )

    def compute_factor_scores(self, problem: Problem) -> Array:
        """Return the factor score of each configuration; `-inf` where it is infeasible."""
        disjoint_factors = problem.factors._replace(
            family_index=problem.factors.family_index[self.factor],
            start=compute_offsets(compute_scope_sizes(problem)[self.factor]),
            literals=2 * np.arange(len(self.bits), dtype=np.int32),
            spans=problem.factors.spans[self.factor],
        )
        subproblems = SubproblemOffsets(
            np.zeros(len(self.factor) + 1, np.int64), np.arange(len(self.factor) + 1)
        )
        return evaluate_assignment(
            problem._replace(factors=disjoint_factors, subproblems=subproblems), self.bits
        )

    def compute_custom_scores(self, problem: Problem) -> Array:
        """Return each configuration's `CustomFactor` score; 0 if infeasible or not custom."""
        is_callback = problem.get_family_mask("is_python_callback")[
            problem.factors.family_index[self.factor]
        ]
        scores = (
            self.compute_factor_scores(problem) if is_callback.any() else np.zeros(len(is_callback))
        )
        return np.where(is_callback & (scores > -np.inf), scores, 0.0)


def compute_scope_sizes(problem: Problem) -> Array:
    return np.diff(problem.factors.start)


def compute_edge_factors(problem: Problem) -> Array:
    return np.arange(len(problem.factors.family_index)).repeat(compute_scope_sizes(problem))


def list_factor_edges(problem: Problem, factors: Array) -> Array:
    """Return the concatenated edge indices of `factors`."""
    return concatenate_ranges(problem.factors.start[factors], compute_scope_sizes(problem)[factors])


def gather_literal_values(problem: Problem, values: Array) -> Array:
    """For each edge, the value of its literal, given the variables' values."""
    literals = problem.factors.literals
    return np.where(literals & 1, 1.0 - values[literals >> 1], values[literals >> 1])
