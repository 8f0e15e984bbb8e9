"""Greedy vertex elimination on a model's primal graph, with incrementally updated fill."""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation

# The priorities: least weighted fill; lowest index; first to become adjacent to an eliminated one
MIN_FILL, NATURAL, BREADTH_FIRST = range(3)
# The entries of `FillGraph.counters`
TABLE_COUNT, ELIMINATED_COUNT, LINK_COUNT, OPERATION_COUNT, STATUS = range(5)
RUNNING, FINISHED, OVER_LIMIT, OUT_OF_LINKS = range(4)

_ELIMINATED = -1  # as a degree
_WEIGHT_PER_BIT = 16  # weights are integers, so that a fill of 0 stays exact


class FillGraph(NamedTuple):
    """An undirected graph as linked lists and a hash set, and the state of its elimination."""

    # For each vertex
    state_counts: Array
    weights: Array  # proportional to the logarithm of its state count
    degrees: Array
    neighbor_weights: Array  # the total weight of its neighbours
    fills: Array  # the sum of the weight products of its non-adjacent pairs of neighbours
    touch_times: Array  # the step at which its first neighbour was eliminated
    first_links: Array
    links: Array  # rows of (neighbour, next link). Link 0 ends a list.
    edge_set: Array  # open addressing, with 0 in empty slots
    # A tournament tree whose leaves are the vertices: each node's least priority and its vertex
    priorities: Array
    winners: Array
    clique: Array  # scratch
    is_stale: Array
    stale_vertices: Array  # those with outdated priorities; the last entry is their count
    order: Array
    bucket_cells: Array  # for each step: the joint state count of its vertex and neighbours
    counters: Array


def create_fill_graph(state_counts: Array, edge_capacity: int) -> FillGraph:
    """Create a graph without edges, whose priorities are all outdated."""
    count = len(state_counts)
    degrees, neighbor_weights, fills, first_links, clique, order = np.zeros((6, count), np.int64)
    return FillGraph(
        state_counts,
        np.rint(_WEIGHT_PER_BIT * np.log2(state_counts)).astype(np.int64),
        degrees,
        neighbor_weights,
        fills,
        np.full(count, count),
        first_links,
        np.empty((2 * edge_capacity + 2, 2), np.int32),
        np.zeros(2 << edge_capacity.bit_length(), np.int64),
        np.full(2 * count, np.inf),
        np.arange(-count, count),
        clique,
        np.ones(count, np.bool_),
        np.arange(count + 1),
        order,
        np.zeros(count),
        np.zeros(STATUS + 1, np.int64),
    )


@jit_inline
def _find_slot(edge_set: Array, u: int, v: int) -> tuple[int, int]:
    """Return the slot of the edge between `u` and `v`, which is empty if absent, and its key."""
    key, mask = (min(u, v) << 32) + max(u, v), len(edge_set) - 1
    slot = (key * 0x2545F4914F6CDD1D >> 32) & mask
    while edge_set[slot] != 0 and edge_set[slot] != key:
        slot = (slot + 1) & mask
    return slot, key


@jit_inline
def _mark_stale(is_stale: Array, stale_vertices: Array, v: int) -> None:
    if not is_stale[v]:
        is_stale[v] = True
        stale_vertices[stale_vertices[-1]] = v
        stale_vertices[-1] += 1


@jit_inline
def _join_clique(graph: FillGraph, size: int) -> None:
    """Add the missing edges among the first `size` vertices of `graph.clique`."""
    links, weights, counters = graph.links, graph.weights, graph.counters
    counters[OPERATION_COUNT] += size * size // 2 + 1
    for i in range(size):
        for j in range(i):
            u, v = graph.clique[i], graph.clique[j]
            slot, key = _find_slot(graph.edge_set, u, v)
            if graph.edge_set[slot] != 0:
                continue
            if counters[LINK_COUNT] + 2 >= len(links):
                counters[STATUS] = OUT_OF_LINKS
                return
            graph.edge_set[slot] = key
            if graph.degrees[u] > graph.degrees[v]:
                u, v = v, u
            common_weight, link, previous = 0, graph.first_links[u], 0
            while link:
                w = int(links[link, 0])
                if graph.degrees[w] != _ELIMINATED:
                    previous = link
                    if graph.edge_set[_find_slot(graph.edge_set, v, w)[0]] != 0:
                        common_weight += weights[w]
                        graph.fills[w] -= weights[u] * weights[v]
                        _mark_stale(graph.is_stale, graph.stale_vertices, w)
                elif previous:
                    links[previous, 1] = links[link, 1]
                else:
                    graph.first_links[u] = links[link, 1]
                link = links[link, 1]
            counters[OPERATION_COUNT] += graph.degrees[u] + 4
            for _ in range(2):
                graph.fills[u] += weights[v] * (graph.neighbor_weights[u] - common_weight)
                graph.neighbor_weights[u] += weights[v]
                graph.degrees[u] += 1
                link = counters[LINK_COUNT] = counters[LINK_COUNT] + 1
                links[link, 0], links[link, 1] = v, graph.first_links[u]
                graph.first_links[u] = link
                u, v = v, u


@jit_inline
def _update_priorities(graph: FillGraph, rule: int, max_weight: float, noise: Array) -> None:
    count, priorities, winners = len(graph.degrees), graph.priorities, graph.winners
    for index in range(graph.stale_vertices[-1]):
        v = graph.stale_vertices[index]
        graph.is_stale[v] = False
        weight = graph.neighbor_weights[v]
        if graph.degrees[v] == _ELIMINATED or weight > max_weight:
            priority = np.inf
        elif rule == NATURAL:
            priority = float(v)
        else:
            priority = graph.fills[v] * noise[(v + weight) % len(noise)] + weight / 1024
            if rule == BREADTH_FIRST and graph.fills[v] > 0:
                priority = graph.touch_times[v] + priority / (priority + 1024) + 1
            elif rule == BREADTH_FIRST:
                priority = 0.0
        node = count + v
        priorities[node] = priority
        while node > 1:
            left = node & ~1
            child = left + (priorities[left + 1] < priorities[left])
            node >>= 1
            priorities[node], winners[node] = priorities[child], winners[child]
    graph.counters[OPERATION_COUNT] += 6 * graph.stale_vertices[-1]
    graph.stale_vertices[-1] = 0


@jit_inline
def _collect_neighbors(graph: FillGraph, v: int) -> int:
    """Write the neighbours of `v` to `graph.clique`, and return their number."""
    size, link = 0, graph.first_links[v]
    while link:
        if graph.degrees[graph.links[link, 0]] != _ELIMINATED:
            graph.clique[size] = graph.links[link, 0]
            size += 1
        link = graph.links[link, 1]
    return size


@jit_inline
def _remove_simplicial_vertex(graph: FillGraph, v: int, size: int) -> float:
    """Remove `v`, whose neighbours are `graph.clique[:size]`. Return its bucket's cell count."""
    step, weights = graph.counters[ELIMINATED_COUNT], graph.weights
    cells, clique_weight = float(graph.state_counts[v]), graph.neighbor_weights[v] + weights[v]
    for index in range(size):
        u = graph.clique[index]
        cells *= graph.state_counts[u]
        graph.fills[u] -= weights[v] * (graph.neighbor_weights[u] + weights[u] - clique_weight)
        graph.neighbor_weights[u] -= weights[v]
        graph.degrees[u] -= 1
        graph.touch_times[u] = min(graph.touch_times[u], step)
        _mark_stale(graph.is_stale, graph.stale_vertices, u)
    graph.degrees[v] = _ELIMINATED
    _mark_stale(graph.is_stale, graph.stale_vertices, v)
    graph.order[step], graph.bucket_cells[step] = v, cells
    graph.counters[ELIMINATED_COUNT] += 1
    return cells


@jit_kernel_without_allocation
def eliminate_greedily(
    graph: FillGraph,
    scope_offsets: Array,
    scope_variables: Array,
    rule: int,
    noise: Array,
    max_cells: float,
    max_message_cells: float,
    operation_limit: float,
) -> float:
    """Add the scopes as cliques, then eliminate vertices. A later call resumes.

    Each fill is multiplied by an entry of `noise`. Return what remains of `max_cells`, the limit
    on the total of `graph.bucket_cells`. `max_message_cells` is approximate, as weights are.
    """
    counters = graph.counters
    max_weight = _WEIGHT_PER_BIT * np.log2(max_message_cells) + 1
    while counters[STATUS] == RUNNING and counters[OPERATION_COUNT] < operation_limit:
        table, v, size = counters[TABLE_COUNT], -1, 0
        if table < len(scope_offsets) - 1:
            counters[TABLE_COUNT] += 1
            for index in range(scope_offsets[table], scope_offsets[table + 1]):
                if graph.state_counts[scope_variables[index]] > 1:
                    graph.clique[size] = scope_variables[index]
                    size += 1
        elif counters[ELIMINATED_COUNT] == len(graph.order):
            counters[STATUS] = FINISHED
            break
        else:
            _update_priorities(graph, rule, max_weight, noise)
            if graph.priorities[1] == np.inf:
                counters[STATUS] = OVER_LIMIT
                break
            v = graph.winners[1]
            size = _collect_neighbors(graph, v)
        _join_clique(graph, size)
        if v >= 0 and counters[STATUS] == RUNNING:
            max_cells -= _remove_simplicial_vertex(graph, v, size)
            if max_cells < 0:
                counters[STATUS] = OVER_LIMIT
    return max_cells
