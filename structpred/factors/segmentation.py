"""A semi-Markov segmentation: labelled segments that cover a sequence."""

from math import prod
from typing import Any

import numpy as np

from structpred.arrays import Array, check_broadcast, gather_scores, get_shape, make_flat_indices
from structpred.factors.base import FactorGroup
from structpred.factors.dag_path import DAG_PATH, NO_ITEM, build_dag_layout, check_edge_count
from structpred.factors.matrices import group_by_length
from structpred.factors.structure import Structure
from structpred.variables import Variables, get_graph_identity


class Segmentation(Structure):
    """The segments that are on in `x[..., start, length − 1, label]` cover each position once.

    Segments that pass the end stay off. A position is padding, and is left out, if all the
    segments that start there are masked. To forbid those segments instead, score them `-inf`.

    Args:
        x: Binary variables of shape `[..., start, length − 1, label]`.
        transitions: Scores that broadcast to `[..., label, label]`. Entry `[a, b]` is added
            wherever a segment with label `b` follows one with label `a`.

    Raises:
        ValueError: If `x` has fewer than three axes, or `transitions` does not broadcast.
    """

    def __init__(self, x: Variables, transitions: Any = None) -> None:
        get_graph_identity("Segmentation", x)
        if x.ndim < 3 or 0 in x.shape[-2:]:
            raise ValueError(
                f"Segmentation takes variables of shape [..., start, length − 1, label], "
                f"not {x.shape}"
            )
        if transitions is not None:
            expected_shape = (*x.shape[:-3], x.shape[-1], x.shape[-1])
            check_broadcast(get_shape(transitions), expected_shape, "Segmentation: transitions")
        super().__init__(x, x.shape[:-3], "segmentation", transitions=transitions)

    def build_factor_groups(self) -> list[FactorGroup]:
        length, max_length, label_count = self.variables.shape[-3:]
        segments = self.graph_identity.clear_padding_negation(self.variables.literals)
        segments = segments.reshape(prod(self.shape), length, max_length * label_count)
        factor_groups = []
        for indices, (starts,) in group_by_length(self.graph_identity.has_non_padding(segments)):
            scopes, has_transitions = segments[indices[:, None], starts], bool(self.transitions)
            layout = _build_layout(starts.shape[1], max_length, label_count, has_transitions)
            sizes = np.full(len(indices), scopes[0].size)
            factor_group = FactorGroup(DAG_PATH, sizes, scopes.ravel(), indices, layout=layout)
            factor_groups.append(self._add_transitions(factor_group, starts.shape[1]))
        return factor_groups

    def _add_transitions(self, factor_group: FactorGroup, length: int) -> FactorGroup:
        if self.transitions is None:
            return factor_group
        values, label_count = self.transitions.values, self.variables.shape[-1]
        matrices = np.broadcast_to(
            make_flat_indices(values), (*self.shape, label_count, label_count)
        )
        positions = matrices.reshape(prod(self.shape), -1)[factor_group.source_indices].ravel()
        scores = gather_scores(positions, {"Segmentation: transitions": values})
        return factor_group._replace(
            scores=scores, value_counts=label_count**2, value_repeats=length - 1
        )


def _build_layout(length: int, max_length: int, label_count: int, has_transitions: bool) -> Array:
    """A node for each boundary or, with transitions, for each label on each of its two sides."""
    edge_count = length * label_count * (max_length + has_transitions * label_count)
    check_edge_count("Segmentation", edge_count)
    starts, offsets, labels = np.ogrid[:length, :max_length, :label_count]
    items, ends = (starts * max_length + offsets) * label_count + labels, starts + offsets + 1
    if not has_transitions:
        return build_dag_layout(length + 1, (starts, ends, items))
    # A segment goes from `start_nodes[start, label]` to `end_nodes[end - 1, label]`.
    nodes = 1 + np.arange(2 * length * label_count).reshape(length, 2, label_count)
    start_nodes, end_nodes, last_node = nodes[:, 0], nodes[:, 1], nodes.size + 1
    heads = np.where(ends <= length, end_nodes[ends.clip(max=length) - 1, labels], last_node + 1)
    transition_items = items.size + np.arange(label_count**2).reshape(label_count, label_count)
    return build_dag_layout(
        last_node + 1,
        (0, start_nodes[0], NO_ITEM),
        (start_nodes[starts, labels], heads, items),
        (end_nodes[:-1, :, None], start_nodes[1:, None, :], transition_items),
        (end_nodes[-1], last_node, NO_ITEM),
    )
