"""The one-to-one alignment of two labelled graphs' nodes that matches the most triples.

The integer program has a variable for each pair of nodes and for each pair of edges. An edge pair
needs the pairs of its endpoints; edge pairs that exclude each other share one such constraint,
which makes the relaxation nearly always tight.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

import structpred as sp
from structpred.files import InputError

#: The timeout of one solve. The problem is NP-hard, though real graphs take milliseconds.
TIMEOUT_SECONDS = 120
_BATCH_SIZE = 256


class Triples(NamedTuple):
    """A graph as Smatch triples, with nodes indexed from 0."""

    node_count: int
    #: (node, attribute) pairs.
    attributes: set[tuple[int, Hashable]]
    #: (source, target, label) edges between distinct nodes.
    relations: set[tuple[int, int, str]]
    #: The graph's location, for error messages.
    location: str = ""

    @property
    def triple_count(self) -> int:
        return len(self.attributes) + len(self.relations)


def count_matches(pairs: Sequence[tuple[Triples, Triples]]) -> list[int]:
    """Count the triples that each pair of graphs shares under its optimal alignment.

    Args:
        pairs: The gold and the system graph of each sentence.

    Returns:
        A proven maximum for each pair.

    Raises:
        InputError: An alignment was not proved optimal within `TIMEOUT_SECONDS`.
    """
    return [
        count
        for start in range(0, len(pairs), _BATCH_SIZE)
        for count in _solve_batch(pairs[start : start + _BATCH_SIZE])
    ]


def _solve_batch(pairs: Sequence[tuple[Triples, Triples]]) -> list[int]:
    """Solve the pairs as the connected components of one factor graph."""
    attribute_rows: list[tuple[int, ...]] = []
    relation_rows: list[tuple[int, ...]] = []
    pair_indices: list[int] = []  # the index of the pair that each node belongs to
    for index, (gold, system) in enumerate(pairs):
        offsets = len(pair_indices), len(pair_indices) + gold.node_count
        pair_indices += [index] * (gold.node_count + system.node_count)
        attribute_rows += _join_on_label(gold.attributes, system.attributes, offsets)
        relation_rows += _join_on_label(gold.relations, system.relations, offsets)
    graph, x, scores, nodes = _build_graph(
        np.array(attribute_rows, np.int64).reshape(-1, 2),
        np.array(relation_rows, np.int64).reshape(-1, 4),
        len(pair_indices),
    )
    solution = sp.solve(graph, "exact", time_limit=TIMEOUT_SECONDS)
    if solution.interrupted:
        raise KeyboardInterrupt
    if solution.gap < 0.5:  # the scores are integers
        counts = np.bincount(np.take(pair_indices, nodes), scores * solution[x], len(pairs))
        return counts.astype(int).tolist()
    if len(pairs) > 1:
        return [count for pair in pairs for count in _solve_batch([pair])]
    raise InputError(
        f"{pairs[0][0].location}: no alignment was proved optimal within {TIMEOUT_SECONDS} s; "
        f"at most {int(solution.bound)} triples match"
    )


def _join_on_label(
    gold: Iterable[tuple], system: Iterable[tuple], offsets: tuple[int, int]
) -> list[tuple[int, ...]]:
    """Return the gold nodes, then the system nodes, of each pair of equally labelled triples."""
    nodes_by_label = defaultdict(list)
    for *nodes, label in system:
        nodes_by_label[label].append([offsets[1] + node for node in nodes])
    rows = []
    for *nodes, label in gold:
        shifted = [offsets[0] + node for node in nodes]
        rows += [(*shifted, *other) for other in nodes_by_label.get(label, ())]
    return rows


def _build_graph(
    attribute_rows: np.ndarray, relation_rows: np.ndarray, node_count: int
) -> tuple[sp.FactorGraph, Any, np.ndarray, np.ndarray]:
    """Return the factor graph, its variables, their scores, and each variable's gold node."""
    edge_pairs, edge_scores = np.unique(relation_rows, axis=0, return_counts=True)
    node_pairs = np.concatenate([edge_pairs[:, [0, 2]], edge_pairs[:, [1, 3]], attribute_rows])
    keys, variables = np.unique(node_pairs @ [node_count, 1], return_inverse=True)
    gold_nodes, system_nodes = np.divmod(keys, node_count)
    sources, targets, attributed = np.split(variables, [len(edge_pairs), 2 * len(edge_pairs)])
    scores = np.concatenate([np.bincount(attributed, minlength=len(keys)), edge_scores])

    graph = sp.FactorGraph()
    x = graph.binary(scores)
    aligned, matched = x[: len(keys)], x[len(keys) :]
    graph.add(sp.AtMostOne(aligned, groups=gold_nodes))
    graph.add(sp.AtMostOne(aligned, groups=system_nodes))
    for endpoints, other_columns in ((sources, (1, 3)), (targets, (0, 2))):
        for column in other_columns:
            # With one endpoint aligned, an edge of either graph matches at most one edge.
            _, first, groups = np.unique(
                endpoints * node_count + edge_pairs[:, column],
                return_index=True,
                return_inverse=True,
            )
            scope = sp.concatenate([matched, ~aligned[endpoints[first]]])
            graph.add(sp.AtMostOne(scope, groups=np.concatenate([groups, np.arange(len(first))])))
    return graph, x, scores, np.concatenate([gold_nodes, edge_pairs[:, 0]])
