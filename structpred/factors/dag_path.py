"""The family behind `Path`, `Alignment` and `Segmentation`: a path through an acyclic graph.

Nodes are numbered in topological order, and the path runs from the first to the last. The layout
holds the node count, the edge count and then a row `(tail, head, item)` for each edge, sorted by
tail. An item below the scope's size is the literal that the edge turns on. A higher one, less
that size, is the index of a score that the edge collects. `NO_ITEM` is neither.
"""

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import OFF, ON, FactorView, Family
from structpred.factors.counting import count_literal_states
from structpred.factors.encoding import Model
from structpred.factors.one_hot import fill_zeros
from structpred.jit.decorators import jit_callback_with_allocation

NO_ITEM = -1
MAX_EDGES = 1 << 26  # of 12 bytes each
_HEADER_SIZE = 2


def build_dag_layout(node_count: int, *edge_sets: tuple[Array | int, ...]) -> Array:
    """A layout from sets of edges, each given as tails, heads and items that broadcast.

    Edges whose head is not below `node_count` are dropped.
    """
    columns = (np.broadcast_arrays(*edge_set) for edge_set in edge_sets)
    edges = np.concatenate([np.stack(edge_columns, -1).reshape(-1, 3) for edge_columns in columns])
    edges = edges[edges[:, 1] < node_count]
    edges = edges[edges[:, 0].argsort(kind="stable")]
    return np.concatenate([[node_count, len(edges)], edges.ravel()]).astype(np.int32)


def check_edge_count(factor_name: str, edge_count: int) -> None:
    if edge_count > MAX_EDGES:
        raise ValueError(
            f"{factor_name}: the lattice has {edge_count:,} edges; the limit is {MAX_EDGES:,}"
        )


def get_dag_edges(layout: Array) -> Array:
    return layout[_HEADER_SIZE : _HEADER_SIZE + 3 * layout[1]].reshape(-1, 3)


@jit_callback_with_allocation
def _find_best_path(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    """Viterbi, maximising lexicographically the count of literals fixed on, then the score."""
    node_count, edges, size = factor.layout[0], factor.layout[_HEADER_SIZE:], len(unary_scores)
    totals, on_counts = np.empty(node_count), np.empty(node_count, np.int32)
    backpointers = np.empty(node_count, np.int32)
    for node in range(node_count):
        totals[node], on_counts[node] = 0.0, -1 if node else 0
    for offset in range(0, 3 * factor.layout[1], 3):
        tail, head, item = edges[offset], edges[offset + 1], edges[offset + 2]
        total, on_count = totals[tail], on_counts[tail]
        if item >= size:
            total += factor.values[item - size]
        elif item != NO_ITEM:
            total += -np.inf if factor.state[item] == OFF else unary_scores[item]
            on_count += factor.state[item] == ON
        is_allowed = on_counts[tail] >= 0 and total > -np.inf
        if is_allowed and (on_count, total) > (on_counts[head], totals[head]):
            totals[head], on_counts[head], backpointers[head] = total, on_count, offset
    node, factor_score = node_count - 1, 0.0
    if on_counts[node] != count_literal_states(factor.state)[0]:
        return -np.inf
    fill_zeros(choice)
    while node:
        node, item = edges[backpointers[node]], edges[backpointers[node] + 2]
        if item >= size:
            factor_score += factor.values[item - size]
        elif item != NO_ITEM:
            choice[item] = 1.0
    return factor_score


def _encode_flow(model: Model, literals: list[int], layout: Array, values: Array) -> None:
    """One unit of flow. A literal equals the flow over the edges that turn it on."""
    edges, size = get_dag_edges(layout), len(literals)
    item_scores = np.concatenate([np.zeros(size), values, [0.0]])  # the last is for NO_ITEM
    flows = model.booleans(item_scores[edges[:, 2]].tolist())
    balances: list[dict[int, int]] = [{} for _ in range(layout[0])]
    literal_flows: list[list[int]] = [[] for _ in literals]
    for flow, (tail, head, item) in zip(flows, edges.tolist(), strict=True):
        balances[tail][flow], balances[head][flow] = 1, -1
        if 0 <= item < size:
            literal_flows[item].append(flow)
    for node, balance in enumerate(balances):
        supply = (node == 0) - (node == len(balances) - 1)
        model.linear(list(balance), list(balance.values()), supply, supply)
    for literal, edge_flows in zip(literals, literal_flows, strict=True):
        model.sum_equals(edge_flows, literal)


def _get_score_indices(layout: Array, choice: Array) -> Array:
    """A scored edge is on the path if it joins two edges whose literals are on."""
    tails, heads, items = get_dag_edges(layout).T
    is_on = np.isin(items, np.flatnonzero(choice))
    is_used = (items >= len(choice)) & np.isin(tails, heads[is_on]) & np.isin(heads, tails[is_on])
    return items[is_used] - len(choice)


DAG_PATH = Family("path", _find_best_path, _encode_flow, get_score_indices=_get_score_indices)
