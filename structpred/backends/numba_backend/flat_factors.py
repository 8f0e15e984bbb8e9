"""Sum-product inference on one structured factor of a flat `Problem`."""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.backends.base import InferenceResult, Semiring
from structpred.backends.numba_backend import recurrences
from structpred.backends.numba_backend.programs import (
    CircuitProgram,
    FlatRows,
    Program,
    TreeProgram,
    run_program,
    run_sampler,
)
from structpred.factors.arborescence import PROJECTIVE_TREE, TREE, unpack_tree_layout
from structpred.factors.base import Family
from structpred.factors.dag_path import DAG_PATH, get_dag_edges
from structpred.factors.sequence import NO_BUDGET, SEQUENCE, get_budget, has_shared_matrix
from structpred.factors.span_tree import SPAN_TREE


class FactorProgram(NamedTuple):
    """The dynamic program of the factors that have one layout. An instance serves one thread."""

    program: Program
    length: int
    arc_indices: Array | None = None  # of a tree: each edge's flat index in `[head, dependent]`

    def __call__(
        self,
        scores: Array,
        values: Array,
        semiring: Semiring,
        sample_count: int = 1,
        rng: np.random.Generator | None = None,
    ) -> InferenceResult:
        """Run the program for some factors.

        Args:
            scores: `[row, edge]`: the score of each literal being on, which may be `-inf`.
            values: `[row or 1, value]`: the factor scores.
            semiring: What to compute.
            sample_count: The number of samples of each row, for `Semiring.SAMPLE`.
            rng: The source of those samples.

        Returns:
            Totals, and their gradients for `scores` and `values`, as `[sample × row, ...]`.
        """
        if self.arc_indices is not None:
            edge_scores, scores = scores, np.full((len(scores), self.length**2), -np.inf)
            scores[:, self.arc_indices] = edge_scores
        rows = FlatRows(self.program, np.full(len(scores), self.length), scores, values)
        is_sample = semiring is Semiring.SAMPLE
        result = run_sampler(rows, sample_count, rng) if is_sample else run_program(rows, semiring)
        if self.arc_indices is None:
            return result
        return result._replace(marginals=result.marginals[:, self.arc_indices])


def build_factor_program(family: Family, layout: Array, edge_count: int) -> FactorProgram | None:
    """Return a factor's program, or None if it is no structure or is a tree with parallel arcs."""
    length = int(layout[0]) if len(layout) else 0
    if family in (TREE, PROJECTIVE_TREE):
        return _build_tree_program(layout, edge_count)
    if family is SEQUENCE:
        budget = None if get_budget(layout) == NO_BUDGET else get_budget(layout)
        state_counts, is_shared = layout[1 : 1 + length], has_shared_matrix(layout)
        circuit = recurrences.build_chain_circuit(state_counts, is_shared, budget)
    elif family is SPAN_TREE:
        circuit = recurrences.build_span_tree_circuit(length)
    elif family is DAG_PATH:
        circuit = recurrences.build_dag_circuit(length, get_dag_edges(layout))
    else:
        return None
    return FactorProgram(CircuitProgram(circuit), length)


def _build_tree_program(layout: Array, edge_count: int) -> FactorProgram | None:
    node_count, is_single_root, is_projective, endpoints = unpack_tree_layout(layout, edge_count)
    arc_indices = endpoints[:, 0] * node_count + endpoints[:, 1]
    if len(np.unique(arc_indices)) < edge_count:
        return None
    if not is_projective:
        return FactorProgram(TreeProgram(node_count, is_single_root), node_count, arc_indices)
    circuit = recurrences.build_projective_tree_circuit(node_count, is_single_root)
    return FactorProgram(CircuitProgram(circuit), node_count, arc_indices)
