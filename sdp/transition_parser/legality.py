"""Legality of actions: transition preconditions, size limits and the task's constraints."""

import numpy as np

from sdp.graphs.dag import ROOT
from sdp.transition_parser.state import (
    IS_UNIT,
    MAX_EDGES_PER_TOKEN,
    MAX_UNITS_PER_TOKEN,
    MISSING,
    ParserConfiguration,
    compute_depth,
    get_buffer_node,
    get_stack_node,
    is_token,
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
    is_stack_top_parent,
    is_unit_creating,
)
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation

MAX_HEIGHT = 20


@jit_kernel_without_allocation
def mark_legal_actions(
    state: ParserConfiguration, system: TransitionSystem, legal: np.ndarray
) -> None:
    """Set `legal[i]` to whether `system.actions[i]` is legal in `state`."""
    s0, s1 = get_stack_node(state, 0), get_stack_node(state, 1)
    transition_mask = _compute_transition_mask(state, system, s0, s1)
    for action_index, action in enumerate(system.actions):
        kind = action.kind
        is_legal = transition_mask >> kind & 1 == 1
        if is_legal and kind > FINISH:
            other = MISSING if is_unit_creating(kind) or kind == LABEL else s1
            parent, child = (s0, other) if is_stack_top_parent(kind) else (other, s0)
            is_legal = is_label_allowed(state, system, parent, child, action)
        legal[action_index] = is_legal


@jit_inline
def _compute_transition_mask(
    state: ParserConfiguration, system: TransitionSystem, s0: int, s1: int
) -> int:
    """Return a bit mask of the transitions whose preconditions hold."""
    counts, top, b0 = state.counts[0], state.nodes[s0], get_buffer_node(state, 0)
    if system.bottom_up:
        # The oracle is deterministic in both cases, which halves the number of classifier calls.
        if top.parent_edge and not top.implicit:
            return 1 << REDUCE
        if b0 > counts.tokens and not state.nodes[b0].was_shifted and not state.nodes[b0].implicit:
            return 1 << SHIFT

    mask = (b0 != MISSING) << SHIFT | (b0 == MISSING and s0 == ROOT) << FINISH
    mask |= _can_reduce(state, system, s0) << REDUCE
    mask |= (s1 > ROOT and state.nodes[s1].swap_index < top.swap_index) << SWAP
    mask |= (not is_token(state, s0) and not top.label) << LABEL
    if counts.edges >= MAX_EDGES_PER_TOKEN * counts.tokens:
        return mask
    if counts.nodes <= (1 + MAX_UNITS_PER_TOKEN) * counts.tokens:
        mask |= (s0 != ROOT and not top.parent_edge and top.height + 1 < MAX_HEIGHT) << NODE
        mask |= (s0 != ROOT) << REMOTE_NODE
        mask |= (not is_token(state, s0) and compute_depth(state, s0) < MAX_HEIGHT) << IMPLICIT
    if s1 != MISSING and can_add_edge(state, s0, s1):
        mask |= 1 << LEFT_REMOTE | _can_add_primary_edge(state, s0, s1) << LEFT_EDGE
    if s1 != MISSING and can_add_edge(state, s1, s0):
        mask |= 1 << RIGHT_REMOTE | _can_add_primary_edge(state, s1, s0) << RIGHT_EDGE
    return mask


@jit_inline
def _can_reduce(state: ParserConfiguration, system: TransitionSystem, node: int) -> bool:
    top = state.nodes[node]
    if is_token(state, node):
        return top.parent_edge > 0 or (system.allows_unattached_tokens and not top.parents)
    return top.parent_edge > 0 and top.flag_mask & system.required_flags == system.required_flags


@jit_inline
def _can_add_primary_edge(state: ParserConfiguration, parent: int, child: int) -> bool:
    child_node = state.nodes[child]
    return (
        not child_node.parent_edge and compute_depth(state, parent) + child_node.height < MAX_HEIGHT
    )


@jit_inline
def can_add_edge(state: ParserConfiguration, parent: int, child: int) -> bool:
    return child != ROOT and not is_token(state, parent) and not _is_ancestor(state, child, parent)


@jit_inline
def _is_ancestor(state: ParserConfiguration, ancestor: int, node: int) -> bool:
    """Search depth-first along all incoming edges. `next_pending` links the search's stack."""
    state.counts[0].searches += 1
    search_id, nodes = state.counts[0].searches, state.nodes
    nodes[node].next_pending = MISSING
    while node != MISSING and node != ancestor:
        edge_index, node = nodes[node].last_in, nodes[node].next_pending
        while edge_index:
            parent, edge_index = state.edges[edge_index].parent, state.edges[edge_index].previous_in
            if nodes[parent].search_id != search_id:
                nodes[parent].search_id, nodes[parent].next_pending = search_id, node
                node = parent
    return node == ancestor


@jit_inline
def is_label_allowed(
    state: ParserConfiguration, system: TransitionSystem, parent: int, child: int, action: np.record
) -> bool:
    """Return whether no flag or existing edge forbids `action`. `MISSING` denotes a new unit."""
    parent_flags = IS_UNIT if parent == MISSING else state.nodes[parent].flag_mask
    child_flags = IS_UNIT if child == MISSING else state.nodes[child].flag_mask
    if parent_flags & action.forbidden_parent_flags or child_flags & action.forbidden_child_flags:
        return False
    edge_index = 0 if child == MISSING else state.nodes[child].last_in
    while edge_index:
        edge = state.edges[edge_index]
        if edge.parent == parent and (edge.label == action.label or not system.parallel_edges):
            return False
        edge_index = edge.previous_in
    return True
