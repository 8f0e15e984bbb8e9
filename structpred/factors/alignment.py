"""A monotone alignment of two sequences, as in dynamic time warping."""

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FactorGroup
from structpred.factors.dag_path import DAG_PATH, build_dag_layout, check_edge_count
from structpred.factors.matrices import gather_submatrices, get_literal_matrices, group_by_length
from structpred.factors.structure import Structure
from structpred.variables import Variables, get_graph_identity


class Alignment(Structure):
    """The cells that are on in `x[..., i, j]` form a path from the first cell to the last.

    Each step goes to the next row, the next column, or both. Rows and columns of padding are left
    out, and other masked cells stay off.

    Args:
        x: Binary variables of shape `[..., row, column]`.

    Raises:
        ValueError: If `x` has fewer than two axes, or no row or column.
    """

    def __init__(self, x: Variables) -> None:
        get_graph_identity("Alignment", x)
        if x.ndim < 2 or 0 in x.shape[-2:]:
            raise ValueError(f"Alignment takes a [row, column] matrix, not shape {x.shape}")
        super().__init__(x, x.shape[:-2], "alignment")

    def build_factor_groups(self) -> list[FactorGroup]:
        matrices, factor_groups = get_literal_matrices(self.variables), []
        is_valid = (
            self.graph_identity.has_non_padding(matrices, 2),
            self.graph_identity.has_non_padding(matrices, 1),
        )
        for indices, (rows, columns) in group_by_length(*is_valid):
            scopes = gather_submatrices(matrices, indices, rows, columns)
            sizes, layout = (
                np.full(len(indices), scopes[0].size),
                build_alignment_layout(*scopes.shape[1:]),
            )
            factor_groups.append(
                FactorGroup(DAG_PATH, sizes, scopes.ravel(), indices, layout=layout)
            )
        return factor_groups


def build_alignment_layout(row_count: int, column_count: int) -> Array:
    """Node 0 is the start, and node `1 + i` is cell `i`. An edge turns on the cell of its head."""
    check_edge_count("Alignment", 3 * row_count * column_count)
    nodes = 1 + np.arange(row_count * column_count).reshape(row_count, column_count)
    steps = (nodes[:-1], nodes[1:]), (nodes[:, :-1], nodes[:, 1:]), (nodes[:-1, :-1], nodes[1:, 1:])
    edge_sets = [(tails, heads, heads - 1) for tails, heads in steps]
    return build_dag_layout(1 + nodes.size, (0, 1, 0), *edge_sets)
