"""A path between two nodes of a directed acyclic graph."""

from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from math import prod
from typing import Any

import numpy as np

from structpred.arrays import Array, convert_to_integers, raise_if_invalid
from structpred.factors.base import FactorGroup
from structpred.factors.dag_path import DAG_PATH, build_dag_layout
from structpred.factors.structure import Structure
from structpred.variables import Variables, get_graph_identity


class Path(Structure):
    """The edges that are on in `x[..., edge]` form a path from `source` to `target`.

    A masked edge stays off, and an example whose edges are all masked is left out.

    Args:
        x: Binary variables of shape `[..., edge]`.
        edges: Integers of shape `[edge, 2]`: the tail and the head of each edge. All examples
            share them.
        source: The node at which the path starts.
        target: The node at which it ends.

    Raises:
        ValueError: If `edges` has the wrong shape or a cycle, or if a node is negative or is in
            no edge.
    """

    def __init__(self, x: Variables, edges: Any, source: int, target: int) -> None:
        get_graph_identity("Path", x)
        edges = convert_to_integers(edges, "Path: edges")
        if x.ndim == 0 or edges.shape != (x.shape[-1], 2):
            raise ValueError(
                f"Path: edges must have shape (edge count, 2), with a row for each variable on "
                f"the last axis of x, but edges has shape {edges.shape} and x has {x.shape}"
            )
        raise_if_invalid(edges < 0, edges, "Path: edges", "a node cannot be negative")
        for name, node in ("source", source), ("target", target):
            if not (isinstance(node, int | np.integer) and node in edges):
                raise ValueError(f"Path: {name} is {node!r}, which is not a node of any edge")
        options = _sort_nodes(edges.tobytes(), int(source), int(target))
        super().__init__(x, x.shape[:-1], "path", options)

    def build_factor_groups(self) -> list[FactorGroup]:
        x, edge_count = self.variables, self.variables.shape[-1]
        rows = x.graph_identity.clear_padding_negation(x.literals)
        rows = rows.reshape(prod(self.shape), edge_count)
        indices = np.flatnonzero(x.graph_identity.has_non_padding(rows))
        sizes, layout = np.full(len(indices), edge_count), build_path_layout(self.options)
        return [FactorGroup(DAG_PATH, sizes, rows[indices].ravel(), indices, layout=layout)]


def build_path_layout(options: tuple[int, ...]) -> Array:
    source, target, edges = unpack_path_options(options)
    items = np.flatnonzero(edges[:, 0] >= source)
    tails, heads = (edges[items] - source).T
    # If the target comes first, the layout has two nodes and no edge: no path.
    edge_set = (tails, heads, items) if source <= target else (0, 2, 0)
    return build_dag_layout(target - source + 1 if source <= target else 2, edge_set)


def unpack_path_options(options: tuple[int, ...]) -> tuple[int, int, Array]:
    """The source, the target and the edges, with the nodes numbered in topological order."""
    return options[0], options[1], np.array(options[2:]).reshape(-1, 2)


@lru_cache(maxsize=16)  # a training loop builds the same path at every step
def _sort_nodes(edge_bytes: bytes, source: int, target: int) -> tuple[int, ...]:
    nodes = np.frombuffer(edge_bytes, np.int64).tolist()
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for tail, head in zip(nodes[::2], nodes[1::2], strict=True):
        sorter.add(head, tail)
    try:
        ranks = {node: rank for rank, node in enumerate(sorter.static_order())}
    except CycleError as error:
        cycle = " → ".join(map(str, error.args[1][:10]))
        raise ValueError(f"Path: edges must be acyclic, but have the cycle {cycle}") from None
    return tuple(ranks[node] for node in (source, target, *nodes))
