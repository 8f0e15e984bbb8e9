"""The oracle: the actions that lead from a configuration on a gold path to the gold graph.

The eager oracle (Hershcovich et al., 2017) builds every edge as early as possible. The bottom-up
oracle defers a unit's parent edge until the buffer contains none of its descendants, so the label
is predicted from the complete unit, and a continuous tree needs no SWAP.

Both maintain one invariant: stack and buffer are sorted by swap index, except for a node that SWAP
is moving down the stack, and a node moves down only if all its unbuilt edges lead to nodes below
it.
"""

from typing import NamedTuple

import numpy as np

from sdp.graphs.dag import ROOT
from sdp.transition_parser.state import (
    MISSING,
    ParserConfiguration,
    get_buffer_node,
    get_stack_node,
    make_record_dtype,
)
from sdp.transition_parser.transitions import (
    FINISH,
    IMPLICIT,
    LABEL,
    LEFT_EDGE,
    LEFT_REMOTE,
    NODE,
    REDUCE,
    REMOTE_NODE,
    RIGHT_EDGE,
    RIGHT_REMOTE,
    SHIFT,
    SWAP,
    TransitionSystem,
    apply_action,
    is_unit_creating,
)
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation

#: `state_index` is the node's index in the configuration, or `MISSING` before it is created.
#: `parent` is the primary parent.
GOLD_NODE_DTYPE = make_record_dtype("state_index", "parent", "label", "has_yield")
GOLD_EDGE_DTYPE = make_record_dtype("parent", "child", "label", "remote", "unbuilt")
#: Sentinels in `oracle_edges`: a non-oracle action, and an oracle action that builds no edge.
NON_ORACLE_ACTION, NO_EDGE = -2, -1


class GoldGraph(NamedTuple):
    """A graph to build or, with a leading axis on each array, a batch of them."""

    nodes: np.ndarray
    edges: np.ndarray
    #: The gold node index of each node of the configuration.
    gold_node_indices: np.ndarray


@jit_kernel_without_allocation
def compute_oracle_actions(
    state: ParserConfiguration, system: TransitionSystem, gold: GoldGraph, oracle_edges: np.ndarray
) -> None:
    """Fill `oracle_edges` with each action's gold edge index, `NO_EDGE` or `NON_ORACLE_ACTION`."""
    oracle_edges[:] = NON_ORACLE_ACTION
    s0, b0 = get_stack_node(state, 0), get_buffer_node(state, 0)
    top = gold.gold_node_indices[s0]
    if gold.nodes[top].label and not state.nodes[s0].label:
        oracle_edges[system.action_indices[LABEL, gold.nodes[top].label]] = NO_EDGE
        return
    is_incomplete = system.bottom_up and _has_descendant_in_buffer(state, gold, top)
    unbuilt_count = off_stack_count = buildable_count = 0
    for edge_index, edge in enumerate(gold.edges):
        if not edge.unbuilt or (edge.parent != top and edge.child != top):
            continue
        other = gold.nodes[edge.parent + edge.child - top].state_index
        unbuilt_count += 1
        off_stack_count += other == MISSING or not state.nodes[other].is_on_stack
        kind = _find_edge_transition(state, system, gold, edge, other)
        if kind != MISSING and not (is_incomplete and _should_defer_edge(state, gold, edge, kind)):
            oracle_edges[system.action_indices[kind, edge.label]] = edge_index
            buildable_count += 1
    if buildable_count and system.bottom_up:
        _keep_child_edges(gold, top, oracle_edges)
    elif buildable_count:
        can_shift = s0 != ROOT and b0 != MISSING
        if can_shift and _is_only_unbuilt_edge(gold, gold.gold_node_indices[b0], top):
            oracle_edges[SHIFT] = NO_EDGE
    elif s0 != ROOT and not unbuilt_count:
        oracle_edges[REDUCE] = NO_EDGE
    elif s0 != ROOT and not off_stack_count and not is_incomplete:
        oracle_edges[SWAP] = NO_EDGE
    else:
        oracle_edges[FINISH if b0 == MISSING else SHIFT] = NO_EDGE


@jit_inline
def _find_edge_transition(
    state: ParserConfiguration,
    system: TransitionSystem,
    gold: GoldGraph,
    edge: np.record,
    other: int,
) -> int:
    """Return the transition that builds `edge` between the stack top and `other`, or `MISSING`."""
    is_top_parent = edge.parent == gold.gold_node_indices[get_stack_node(state, 0)]
    if other == MISSING:
        if is_top_parent:
            is_implicit = not edge.remote and not gold.nodes[edge.child].has_yield
            has_action = system.action_indices[IMPLICIT, edge.label] != 0
            return IMPLICIT if is_implicit and has_action else MISSING
        if edge.remote:
            return MISSING if gold.nodes[edge.parent].has_yield else REMOTE_NODE
        return NODE
    if other != get_stack_node(state, 1):
        return MISSING
    if edge.remote:
        return LEFT_REMOTE if is_top_parent else RIGHT_REMOTE
    return LEFT_EDGE if is_top_parent else RIGHT_EDGE


@jit_inline
def _has_descendant_in_buffer(state: ParserConfiguration, gold: GoldGraph, ancestor: int) -> bool:
    for depth in range(state.counts[0].buffer):
        node = gold.gold_node_indices[get_buffer_node(state, depth)]
        while node != MISSING and node != ancestor:
            node = gold.nodes[node].parent
        if node == ancestor:
            return True
    return False


@jit_inline
def _should_defer_edge(
    state: ParserConfiguration, gold: GoldGraph, edge: np.record, kind: int
) -> bool:
    """Return whether to defer `edge` while the stack top has a descendant in the buffer."""
    if kind == LEFT_EDGE:
        return _has_descendant_in_buffer(state, gold, edge.child)
    return kind != IMPLICIT


@jit_inline
def _keep_child_edges(gold: GoldGraph, top: int, oracle_edges: np.ndarray) -> None:
    """Drop the parent edges of `top` if a child edge can be built: an attached unit is reduced."""
    has_child = False
    for edge_index in oracle_edges:
        has_child |= edge_index >= 0 and gold.edges[edge_index].parent == top
    for action, edge_index in enumerate(oracle_edges):
        if has_child and edge_index >= 0 and gold.edges[edge_index].child == top:
            oracle_edges[action] = NON_ORACLE_ACTION


@jit_inline
def _is_only_unbuilt_edge(gold: GoldGraph, child: int, parent: int) -> bool:
    """Return whether the edge from `parent` is the only unbuilt edge incident to `child`."""
    weighted_count = 0
    for edge in gold.edges:
        if edge.unbuilt and (edge.parent == child or edge.child == child):
            weighted_count += 1 if edge.parent == parent else 2
    return weighted_count == 1


@jit_inline
def apply_oracle_action(
    state: ParserConfiguration,
    system: TransitionSystem,
    gold: GoldGraph,
    action: int,
    edge_index: int,
) -> None:
    """Apply an oracle action, and record in `gold` the edge and the node that it builds."""
    if edge_index != NO_EDGE:
        edge = gold.edges[edge_index]
        edge.unbuilt = False
        if is_unit_creating(system.actions[action].kind):
            gold_unit = edge.parent + edge.child - gold.gold_node_indices[get_stack_node(state, 0)]
            unit = state.counts[0].nodes
            gold.nodes[gold_unit].state_index, gold.gold_node_indices[unit] = unit, gold_unit
    apply_action(state, system, action)
