"""The transition set and its effect on a configuration (Hershcovich et al., 2017, §3)."""

from typing import NamedTuple

import numpy as np

from sdp.transition_parser.state import (
    IS_UNIT,
    MISSING,
    ParserConfiguration,
    get_buffer_node,
    get_primary_parent,
    get_stack_node,
    make_record_dtype,
)
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation

KINDS = (
    "SHIFT",
    "REDUCE",
    "SWAP",
    "FINISH",
    "NODE",
    "LEFT-EDGE",
    "RIGHT-EDGE",
    "REMOTE-NODE",
    "LEFT-REMOTE",
    "RIGHT-REMOTE",
    "IMPLICIT",
    "LABEL",
)
SHIFT, REDUCE, SWAP, FINISH, NODE, LEFT_EDGE, RIGHT_EDGE = range(7)
REMOTE_NODE, LEFT_REMOTE, RIGHT_REMOTE, IMPLICIT, LABEL = range(7, len(KINDS))

#: An action is a transition with a label. It sets flags on its edge's parent and child, and is
#: illegal if either has a forbidden flag. LABEL treats its node as the child.
ACTION_DTYPE = make_record_dtype(
    "kind",
    "label",
    "parent_flags",
    "child_flags",
    "forbidden_parent_flags",
    "forbidden_child_flags",
)
#: `priority` is an edge label's rank in head-terminal selection; the lowest rank is selected.
LABEL_TRAITS_DTYPE = make_record_dtype("priority", "category")


class TransitionSystem(NamedTuple):
    """One task's actions and constraints."""

    actions: np.ndarray  # ACTION_DTYPE; the first four are SHIFT, REDUCE, SWAP and FINISH
    action_indices: np.ndarray  # [kind, label]: the index of that action in `actions`
    labels: np.ndarray  # LABEL_TRAITS_DTYPE
    #: Whether a unit is attached to its parent only after all its children are attached.
    bottom_up: bool
    allows_unattached_tokens: bool
    parallel_edges: bool
    #: The flags that REDUCE requires of a unit.
    required_flags: int


@jit_kernel_without_allocation
def apply_action(state: ParserConfiguration, system: TransitionSystem, action_index: int) -> None:
    """Apply `system.actions[action_index]` to `state` in place, without checking legality."""
    counts, action = state.counts[0], system.actions[action_index]
    kind, s0, s1 = action.kind, get_stack_node(state, 0), get_stack_node(state, 1)
    if kind == SHIFT:
        b0 = get_buffer_node(state, 0)
        state.stack[counts.stack] = b0
        state.nodes[b0].was_shifted = state.nodes[b0].is_on_stack = True
        counts.stack += 1
        counts.buffer -= 1
    elif kind == REDUCE:
        state.nodes[s0].is_on_stack = False
        counts.stack -= 1
    elif kind == SWAP:
        counts.stack -= 1
        state.stack[counts.stack - 1] = s0
        _push_to_buffer(state, s1)
    elif kind == FINISH:
        counts.finished = True
    elif kind == LABEL:
        state.nodes[s0].label = action.label
        state.nodes[s0].flag_mask |= action.child_flags
    else:
        other = _create_unit(state, kind == IMPLICIT) if is_unit_creating(kind) else s1
        parent, child = (s0, other) if is_stack_top_parent(kind) else (other, s0)
        add_edge(state, system, parent, child, action)
    counts.transitions += 1
    counts.previous_action, counts.last_action = counts.last_action, action_index + 1


@jit_inline
def is_unit_creating(kind: int) -> bool:
    return (kind == NODE) | (kind == REMOTE_NODE) | (kind == IMPLICIT)


@jit_inline
def is_stack_top_parent(kind: int) -> bool:
    """Return whether the stack top is the parent of the edge that transition `kind` adds."""
    return (kind == LEFT_EDGE) | (kind == LEFT_REMOTE) | (kind == IMPLICIT)


@jit_inline
def is_remote(kind: int) -> bool:
    return REMOTE_NODE <= kind <= RIGHT_REMOTE


@jit_inline
def _push_to_buffer(state: ParserConfiguration, node: int) -> None:
    state.buffer[state.counts[0].buffer] = node
    state.counts[0].buffer += 1
    state.nodes[node].is_on_stack = False


@jit_inline
def _create_unit(state: ParserConfiguration, implicit: bool) -> int:
    nodes, unit, b0 = state.nodes, state.counts[0].nodes, get_buffer_node(state, 0)
    state.counts[0].nodes += 1
    nodes[unit].flag_mask, nodes[unit].implicit = IS_UNIT, implicit
    nodes[unit].swap_index = unit
    if b0 != MISSING:
        s0 = get_stack_node(state, 0)
        nodes[unit].swap_index = (nodes[s0].swap_index + nodes[b0].swap_index) / 2
    _push_to_buffer(state, unit)
    return unit


@jit_inline
def add_edge(
    state: ParserConfiguration, system: TransitionSystem, parent: int, child: int, action: np.record
) -> None:
    """Add the edge of `action`, and update the adjacency lists, counts and ancestors' yields."""
    state.counts[0].edges += 1
    edge_index, remote = state.counts[0].edges, is_remote(action.kind)
    edge, parent_node, child_node = state.edges[edge_index], state.nodes[parent], state.nodes[child]
    edge.parent, edge.child, edge.label, edge.remote = parent, child, action.label, remote
    edge.previous_out, parent_node.last_out = parent_node.last_out, edge_index
    edge.previous_in, child_node.last_in = child_node.last_in, edge_index
    child_node.first_in = child_node.first_in or edge_index
    parent_node.flag_mask |= action.parent_flags
    child_node.flag_mask |= action.child_flags
    parent_node.children += 1
    parent_node.remote_children += remote
    parent_node.implicit_children += child_node.implicit
    child_node.parents += 1
    child_node.remote_parents += remote
    if not remote:
        child_node.parent_edge = edge_index
        while parent != MISSING:
            _update_unit_attributes(state, system, state.nodes[parent])
            parent = get_primary_parent(state, parent)


@jit_inline
def _update_unit_attributes(
    state: ParserConfiguration, system: TransitionSystem, node: np.record
) -> None:
    """Recompute a unit's height, yield, gap type and head terminal from its primary children."""
    node.yield_size = node.gap_type = 0
    best_rank, edge_index = (0, 0), node.last_out
    while edge_index:
        edge = state.edges[edge_index]
        child, edge_index = state.nodes[edge.child], edge.previous_out
        if edge.remote:
            continue
        node.height = max(node.height, child.height + 1)
        if not child.yield_size:
            continue
        rank = system.labels[edge.label].priority, child.first
        if not node.yield_size or rank < best_rank:
            best_rank, node.head = rank, child.head
        node.first = min(node.first, child.first) if node.yield_size else child.first
        node.last = max(node.last, child.last)
        node.yield_size += child.yield_size
        if child.gap_type == 1:
            node.gap_type = 2
    if compute_gap_length(node):
        node.gap_type = 1


@jit_inline
def compute_gap_length(node: np.record) -> int:
    return node.last - node.first + 1 - node.yield_size if node.yield_size else 0
