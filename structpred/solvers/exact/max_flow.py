"""A resumable maximum flow, by the algorithm of Boykov and Kolmogorov (2004).

A network represents a score of binary variables, one for each node: the sum of the excesses of the
nodes that are on, less the capacities of the arcs from a node that is on to one that is off.
Pushing flow does not change that score. Once no path leads from a positive excess to a negative
one, the nodes of the source trees maximise it. Excesses and capacities may be infinite. A NaN,
which arises only if every cut is infinite, counts as 0.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import cast_unsigned, jit_inline, jit_kernel_without_allocation

NONE = -1  # ends a linked list

_SECONDS_PER_OPERATION = 8e-9  # an operation visits one arc or one ancestor
_MIN_SLICE, _MAX_SLICE = 1 << 16, 1 << 21  # in operations

_ROOT, _ORPHAN = -1, -2  # in place of a parent
_INACTIVE = -2  # in place of the next active node
_QUEUE_HEAD, _QUEUE_TAIL, _TIME, _ORPHAN_COUNT, _WORK = range(5)
_MAX_TIME = 1 << 30  # timestamps restart before they can overflow

_NODE_FIELDS = "first_arc", "parent", "parent_arc", "next_active", "timestamp", "depth"
# `depth` is positive in a source tree, negative in a sink tree, and 0 outside the trees. It is
# exact as of `timestamp`. `parent_arc` points from the source towards the sink.
_NODE = np.dtype([("excess", float), *((name, np.int32) for name in _NODE_FIELDS)], align=True)
_ARC = np.dtype([("capacity", float), ("head", np.int32), ("next", np.int32)], align=True)


class FlowNetwork(NamedTuple):
    """A residual network and its search trees. Arc `a ^ 1` is the reverse of arc `a`."""

    nodes: Array
    arcs: Array
    orphans: Array  # a stack of the nodes that have lost their parents
    counters: Array

    @property
    def is_flow_maximal(self) -> bool:
        return self.counters[_QUEUE_HEAD] == NONE


def allocate_network(node_count: int, edge_count: int) -> FlowNetwork:
    """Allocate an uninitialised network with two arcs for each edge."""
    nodes, arcs = np.empty(node_count, _NODE), np.empty(2 * edge_count, _ARC)
    return FlowNetwork(nodes, arcs, np.empty(node_count, np.int32), np.zeros(5, np.int64))


def iterate_flow(network: FlowNetwork) -> Iterator[float]:
    """Maximise the flow in growing slices, and yield the work of each in about seconds."""
    work_limit = _MIN_SLICE
    while not network.is_flow_maximal:
        if network.counters[_TIME] > _MAX_TIME:
            initialize_trees(network, True)
        yield _SECONDS_PER_OPERATION * _push_flow(network, work_limit)
        work_limit = min(2 * work_limit, _MAX_SLICE)


@jit_inline
def link_edge(network: FlowNetwork, edge: int, tail: int, head: int) -> None:
    """Add arc `2 × edge`, from `tail` to `head`, and its reverse to the adjacency lists."""
    forward, backward = network.arcs[cast_unsigned(2 * edge)], network.arcs[2 * edge + 1]
    tail_node, head_node = network.nodes[cast_unsigned(tail)], network.nodes[cast_unsigned(head)]
    forward.head, forward.next, tail_node.first_arc = head, tail_node.first_arc, 2 * edge
    backward.head, backward.next, head_node.first_arc = tail, head_node.first_arc, 2 * edge + 1


@jit_kernel_without_allocation
def sweep_excesses(network: FlowNetwork, edge_count: int) -> None:
    """Along each edge in turn, move as much of the lower node's excess as fits to the higher node.

    Excesses of opposite signs cancel on the way, which leaves fewer paths to augment.
    """
    nodes, arcs = network.nodes, network.arcs
    for edge in range(edge_count):
        a = 2 * edge + (arcs[2 * edge].head < arcs[2 * edge + 1].head)
        forward, backward = arcs[cast_unsigned(a)], arcs[cast_unsigned(a ^ 1)]
        tail, head = nodes[cast_unsigned(backward.head)], nodes[cast_unsigned(forward.head)]
        flow = min(max(tail.excess, -backward.capacity), forward.capacity)
        if abs(flow) < np.inf:
            forward.capacity, backward.capacity = forward.capacity - flow, backward.capacity + flow
            tail.excess, head.excess = tail.excess - flow, head.excess + flow


@jit_kernel_without_allocation
def initialize_trees(network: FlowNetwork, are_sinks_active: bool) -> None:
    """Make each node with an excess a root. Passive sinks suit a flow that is near maximal."""
    network.counters[_QUEUE_HEAD], network.counters[_TIME] = NONE, 0
    for v, node in enumerate(network.nodes):
        node.parent, node.next_active, node.timestamp = _ROOT, _INACTIVE, 0
        node.depth = (node.excess > 0) - (node.excess < 0)
        if (node.depth > 0) | ((node.depth < 0) & are_sinks_active):
            _activate_node(network, v)


@jit_kernel_without_allocation
def _push_flow(network: FlowNetwork, work_limit: int) -> int:
    """Augment until the flow is maximal or `work_limit` is reached. Return the operation count."""
    counters = network.counters
    counters[_WORK] = 0
    while counters[_QUEUE_HEAD] != NONE and counters[_WORK] < work_limit:
        v = counters[_QUEUE_HEAD]
        node = network.nodes[cast_unsigned(v)]
        counters[_QUEUE_HEAD], node.next_active = node.next_active, _INACTIVE
        _grow_tree(network, v, work_limit)
    return counters[_WORK]


@jit_inline
def _activate_node(network: FlowNetwork, v: int) -> None:
    nodes, counters = network.nodes, network.counters
    if nodes[cast_unsigned(v)].next_active == _INACTIVE:
        if counters[_QUEUE_HEAD] == NONE:
            counters[_QUEUE_HEAD] = v
        else:
            nodes[cast_unsigned(counters[_QUEUE_TAIL])].next_active = v
        nodes[cast_unsigned(v)].next_active, counters[_QUEUE_TAIL] = NONE, v


@jit_inline
def _grow_tree(network: FlowNetwork, v: int, work_limit: int) -> None:
    """Attach the free neighbours of `v`, and augment along its arcs to the opposite trees."""
    nodes, arcs = network.nodes, network.arcs
    node = nodes[cast_unsigned(v)]
    is_sink = int(node.depth < 0)
    sign, a, work = 1 - 2 * is_sink, node.first_arc, 1
    while a != NONE and node.depth != 0:
        arc, work = arcs[cast_unsigned(a)], work + 1
        if arcs[cast_unsigned(a ^ is_sink)].capacity > 0:
            neighbor = nodes[cast_unsigned(arc.head)]
            if sign * neighbor.depth < 0:
                _augment_path(network, a ^ is_sink)
                _adopt_orphans(network)
                if network.counters[_WORK] < work_limit:
                    continue
                _activate_node(network, v)  # a node of high degree may take many slices
                break
            is_free = neighbor.depth == 0
            if is_free or (
                sign * neighbor.depth > sign * node.depth + 1
                and neighbor.timestamp <= node.timestamp
            ):
                neighbor.parent, neighbor.parent_arc = v, a ^ is_sink
                neighbor.depth, neighbor.timestamp = node.depth + sign, node.timestamp
                if is_free:
                    _activate_node(network, arc.head)
        a = arc.next
    network.counters[_WORK] += work


@jit_inline
def _augment_path(network: FlowNetwork, bridge: int) -> None:
    """Push the bottleneck capacity from a source root, through arc `bridge`, to a sink root."""
    nodes, arcs = network.nodes, network.arcs
    flow, work = arcs[cast_unsigned(bridge)].capacity, 0
    for is_sink in range(2):
        node = nodes[cast_unsigned(arcs[cast_unsigned(bridge ^ 1 ^ is_sink)].head)]
        while node.parent != _ROOT:
            flow, work = min(flow, arcs[cast_unsigned(node.parent_arc)].capacity), work + 2
            node = nodes[cast_unsigned(node.parent)]
        flow = min(flow, abs(node.excess))
    _push_along_arc(arcs, bridge, flow)
    for is_sink in range(2):
        v = arcs[cast_unsigned(bridge ^ 1 ^ is_sink)].head
        while nodes[cast_unsigned(v)].parent != _ROOT:
            parent = nodes[cast_unsigned(v)].parent
            if not _push_along_arc(arcs, nodes[cast_unsigned(v)].parent_arc, flow):
                _add_orphan(network, v)
            v = parent
        root = nodes[cast_unsigned(v)]
        root.excess += flow if is_sink else -flow
        if not abs(root.excess) > 0:
            _add_orphan(network, v)
    network.counters[_WORK] += work


@jit_inline
def _push_along_arc(arcs: Array, a: int, flow: float) -> bool:
    """Return whether the arc has capacity left."""
    arcs[cast_unsigned(a)].capacity -= flow
    arcs[cast_unsigned(a ^ 1)].capacity += flow
    return arcs[cast_unsigned(a)].capacity > 0


@jit_inline
def _add_orphan(network: FlowNetwork, v: int) -> None:
    network.nodes[cast_unsigned(v)].parent = _ORPHAN
    network.orphans[cast_unsigned(network.counters[_ORPHAN_COUNT])] = v
    network.counters[_ORPHAN_COUNT] += 1


@jit_inline
def _adopt_orphans(network: FlowNetwork) -> None:
    """Give each orphan the valid parent that is nearest to a root, or remove it from its tree."""
    nodes, arcs, counters = network.nodes, network.arcs, network.counters
    counters[_TIME] += 1
    while counters[_ORPHAN_COUNT] > 0:
        counters[_ORPHAN_COUNT] -= 1
        v = network.orphans[cast_unsigned(counters[_ORPHAN_COUNT])]
        node = nodes[cast_unsigned(v)]
        is_source = int(node.depth > 0)
        sign, a, best_arc, best_depth = 2 * is_source - 1, node.first_arc, NONE, len(nodes)
        while a != NONE:
            arc = arcs[cast_unsigned(a)]
            if (
                arcs[cast_unsigned(a ^ is_source)].capacity > 0
                and sign * nodes[cast_unsigned(arc.head)].depth > 0
            ):
                depth = _measure_depth(network, arc.head, sign)
                if 0 < depth < best_depth:
                    best_arc, best_depth = a, depth
            a = arc.next
            counters[_WORK] += 1
        if best_arc == NONE:
            _free_node(network, v)
        else:
            node.parent, node.parent_arc = arcs[cast_unsigned(best_arc)].head, best_arc ^ is_source
            node.depth, node.timestamp = sign * (best_depth + 1), counters[_TIME]


@jit_inline
def _measure_depth(network: FlowNetwork, v: int, sign: int) -> int:
    """Return the depth of `v` and record those of its ancestors, or 0 if one is an orphan."""
    nodes, time = network.nodes, network.counters[_TIME]
    node, length = nodes[cast_unsigned(v)], 0
    while node.timestamp != time and node.parent >= 0:
        node, length = nodes[cast_unsigned(node.parent)], length + 1
    network.counters[_WORK] += length
    if node.parent == _ORPHAN:
        return 0
    node.timestamp = time
    depth, node = sign * node.depth + length, nodes[cast_unsigned(v)]
    for i in range(length):
        node.depth, node.timestamp = sign * (depth - i), time
        node = nodes[cast_unsigned(node.parent)]
    return depth


@jit_inline
def _free_node(network: FlowNetwork, v: int) -> None:
    """Remove `v` from its tree, orphan its children, and activate the nodes that can reach it."""
    nodes, arcs = network.nodes, network.arcs
    node = nodes[cast_unsigned(v)]
    is_source = int(node.depth > 0)
    sign, a, node.depth = 2 * is_source - 1, node.first_arc, 0
    while a != NONE:
        arc = arcs[cast_unsigned(a)]
        neighbor = nodes[cast_unsigned(arc.head)]
        if sign * neighbor.depth > 0:
            if arcs[cast_unsigned(a ^ is_source)].capacity > 0:
                _activate_node(network, arc.head)
            if neighbor.parent == v:
                _add_orphan(network, arc.head)
        a = arc.next
        network.counters[_WORK] += 1


@jit_kernel_without_allocation
def compute_cut_capacity(network: FlowNetwork) -> float:
    """Return the residual capacity that leaves the source trees: a bound on the remaining flow."""
    total = 0.0
    for node in network.nodes:
        a = node.first_arc if node.depth > 0 else NONE
        while a != NONE:
            arc = network.arcs[a]
            total += arc.capacity if network.nodes[arc.head].depth <= 0 else 0.0
            a = arc.next
    return total
