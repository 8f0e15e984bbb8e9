"""Feature extraction from a configuration. A missing value is 0, or -1 for a token index.

Numba can index a tuple dynamically only if it is homogeneous, hence the casts.
"""

import numpy as np

from sdp.transition_parser.features import AREAS, CODES, STEPS, FeatureTemplates
from sdp.transition_parser.state import (
    MISSING,
    ParserConfiguration,
    get_buffer_node,
    get_stack_node,
)
from sdp.transition_parser.transitions import TransitionSystem, compute_gap_length
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation

_STACK, _BUFFER = map(AREAS.index, "sb")
_LEFT_CHILD, _RIGHT_CHILD, _LEFT_PARENT = map(STEPS.index, "lrL")
_LAST_TOKEN_CODE = list(CODES).index(("node", ">"))
_FIRST_EDGE_CODE = list(CODES).index(("edge", "x"))
_FIRST_ACTION_CODE = list(CODES).index(("action", "A"))
_NODE_RATIO = list(CODES).index(("state", "r"))


@jit_kernel_without_allocation
def extract_features(
    state: ParserConfiguration,
    system: TransitionSystem,
    templates: FeatureTemplates,
    unit: int,
    row: np.ndarray,
) -> None:
    """Fill `row` of the feature matrix. `unit` is the node at the address `u`."""
    resolved = templates.resolved_nodes
    for index, address in enumerate(templates.addresses):
        node = unit
        if address.area == _STACK:
            node = get_stack_node(state, address.depth)
        elif address.area == _BUFFER:
            node = get_buffer_node(state, address.depth)
        node = _follow_step(state, node, address.step)
        resolved[index] = _follow_step(state, node, address.next_step)
    counts, separators = state.counts[0], _find_separators(state)
    for index, column in enumerate(templates.columns):
        code = column.code
        if code == _NODE_RATIO:
            row[index] = (counts.nodes - counts.tokens) / counts.tokens
        elif code >= _FIRST_ACTION_CODE:
            action = counts.previous_action if column.first else counts.last_action
            row[index] = _get_action_features(system, action)[code - _FIRST_ACTION_CODE]
        elif min(resolved[column.first], resolved[column.second]) == MISSING:
            row[index] = MISSING if code <= _LAST_TOKEN_CODE else 0
        elif code >= _FIRST_EDGE_CODE:
            parent, child = resolved[column.first], resolved[column.second]
            row[index] = _get_edge_features(state, parent, child)[code - _FIRST_EDGE_CODE]
        else:
            row[index] = _get_node_features(state, system, resolved[column.first], separators)[code]


@jit_inline
def _follow_step(state: ParserConfiguration, node: int, step: int) -> int:
    """Return the leftmost or rightmost child or parent, ordered by the yields' first tokens."""
    if node == MISSING or not step:
        return node
    to_child = step <= _RIGHT_CHILD
    sign = 1 if (step == _LEFT_CHILD) | (step == _LEFT_PARENT) else -1
    best = MISSING
    edge_index = state.nodes[node].last_out if to_child else state.nodes[node].last_in
    while edge_index:
        edge = state.edges[edge_index]
        other, edge_index = (
            (edge.child, edge.previous_out) if to_child else (edge.parent, edge.previous_in)
        )
        if best == MISSING or sign * state.nodes[other].first <= sign * state.nodes[best].first:
            best = other
    return best


@jit_inline
def _find_separators(state: ParserConfiguration) -> tuple[int, int]:
    """Return the first punctuation type between the heads of s0 and s1, and the token count."""
    first = count = 0
    if state.counts[0].stack > 1:
        head0 = state.nodes[get_stack_node(state, 0)].head
        head1 = state.nodes[get_stack_node(state, 1)].head
        for token in range(min(head0, head1) + 1, max(head0, head1) if head0 and head1 else 0):
            first = first or state.tokens[token].punctuation
            count += state.tokens[token].punctuation > 0
    return first, count


@jit_inline
def _get_node_features(
    state: ParserConfiguration,
    system: TransitionSystem,
    node_index: int,
    separators: tuple[int, int],
) -> tuple:
    """Return all features of a node, in the order of `CODES`."""
    node = state.nodes[node_index]
    return (
        node.head,
        node.first,
        node.last,
        state.edges[node.first_in].label,
        node.label,
        system.labels[node.label].category,
        np.int32(separators[0]),
        np.int32(separators[1]),
        node.gap_type,
        np.int32(compute_gap_length(node)),
        node.height,
        node.parents,
        node.children,
        node.implicit_children,
        node.remote_children,
        node.remote_parents,
        state.tokens[node.head].entity_position,
    )


@jit_inline
def _get_edge_features(state: ParserConfiguration, parent: int, child: int) -> tuple:
    edge_index = state.nodes[child].last_in
    while edge_index and state.edges[edge_index].parent != parent:
        edge_index = state.edges[edge_index].previous_in
    parent_head, child_head = state.nodes[parent].head, state.nodes[child].head
    distance = _compute_dependency_distance(state, parent_head, child_head)
    return int(edge_index > 0), np.int64(state.edges[edge_index].label), distance


@jit_inline
def _compute_dependency_distance(state: ParserConfiguration, start: int, end: int) -> int:
    """Return the tree distance between two tokens, negated if `end` is shallower than `start`."""
    tokens = state.tokens
    if not tokens[start].depth or not tokens[end].depth:
        return 0
    sign, length = -1 if tokens[end].depth < tokens[start].depth else 1, 0
    while start != end:
        if tokens[start].depth < tokens[end].depth:
            start, end = end, start
        start, length = tokens[start].head, length + 1
    return sign * length


@jit_inline
def _get_action_features(system: TransitionSystem, action_id: int) -> tuple:
    """Return an action's transition and label. `action_id` is its index plus 1, or 0 for none."""
    if not action_id:
        return 0, 0
    action = system.actions[action_id - 1]
    return action.kind + 1, np.int64(action.label)
