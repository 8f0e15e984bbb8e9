"""Remote edges for the bottom-up system, whose transitions build only the primary tree.

Candidate node pairs are classified after the tree is complete.
"""

from typing import NamedTuple

import numpy as np

from sdp.graphs.dag import ROOT
from sdp.transition_parser.extraction import extract_features
from sdp.transition_parser.features import FeatureTemplates
from sdp.transition_parser.legality import can_add_edge, is_label_allowed
from sdp.transition_parser.oracle import GoldGraph
from sdp.transition_parser.state import (
    MAX_EDGES_PER_TOKEN,
    ParserConfiguration,
    compute_depth,
    get_batch_row,
    get_primary_parent,
)
from sdp.transition_parser.task import TransitionTask
from sdp.transition_parser.transitions import TransitionSystem, add_edge
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation

#: The maximum token distance of a remote edge. It keeps the cost linear in the sentence length.
MAX_DISTANCE = 63
_PATH_LENGTH_BUCKETS = 8
#: The cardinalities of a pair's path-shape and distance features. Two label features follow.
PAIR_FEATURE_SIZES = (
    2 * _PATH_LENGTH_BUCKETS * _PATH_LENGTH_BUCKETS,
    2 * (1 + int(np.sqrt(4 * MAX_DISTANCE))),
)
_PARENT_ROLE, _CHILD_ROLE = 1, 2


class RemoteCandidates(NamedTuple):
    """Candidate remote edges and their endpoint nodes."""

    rows: np.ndarray  # [endpoint]: the sentence index
    nodes: np.ndarray  # [endpoint]
    features: np.ndarray  # [endpoint, column]
    endpoints: np.ndarray  # [pair, 2]: the parent and the child
    paths: np.ndarray  # [pair, 4]: the tree path's shape, the distance, the two topmost labels


def find_candidates(
    states: ParserConfiguration, task: TransitionTask, templates: FeatureTemplates
) -> RemoteCandidates:
    """Return the node pairs whose types occur as endpoints of remote edges in training."""
    roles = np.zeros((len(task.labels), 2), np.int32)
    for role, node_types in (
        (_PARENT_ROLE, task.remote_parents),
        (_CHILD_ROLE, task.remote_children),
    ):
        for label, is_preterminal in node_types:
            roles[task.label_indices.get(label, 0), int(is_preterminal)] |= role
    nodes = states.nodes[:, : states.counts["nodes"].max()]
    incoming_labels = np.take_along_axis(states.edges["label"], nodes["parent_edge"], axis=1)
    is_preterminal = (nodes["height"] <= 1) & (nodes["implicit_children"] == 0)
    in_tree = (nodes["parent_edge"] > 0) | (np.arange(nodes.shape[1]) == ROOT)
    node_roles = roles[incoming_labels, is_preterminal.astype(int)] * in_tree
    rows, node_indices = map(np.ascontiguousarray, node_roles.nonzero())
    features = np.empty((len(rows), len(templates.columns)), np.float32)
    _extract_endpoint_features(states, task.system, templates, rows, node_indices, features)

    endpoint_blocks = []
    for row, offset in enumerate(np.searchsorted(rows, np.arange(len(nodes)))):
        row_nodes = node_roles[row].nonzero()[0]
        parents, children = (
            (node_roles[row, row_nodes] & role).nonzero()[0] for role in (_PARENT_ROLE, _CHILD_ROLE)
        )
        first, last = nodes["first"][row, row_nodes], nodes["last"][row, row_nodes]
        in_range = first[parents, None] - last[children] <= MAX_DISTANCE
        in_range &= first[children] - last[parents, None] <= MAX_DISTANCE
        in_range |= (first[parents, None] == 0) | (
            first[children] == 0
        )  # implicit units have no position
        parent, child = in_range.nonzero()
        endpoint_blocks.append(offset + np.stack([parents[parent], children[child]], axis=1))
    endpoints = np.concatenate(endpoint_blocks)
    paths = np.empty((len(endpoints), 4), int)
    pairs = RemoteCandidates(rows, node_indices, features, endpoints, paths)
    count = _extract_path_features(states, task.system, pairs)
    return pairs._replace(endpoints=pairs.endpoints[:count], paths=pairs.paths[:count])


@jit_kernel_without_allocation
def _extract_endpoint_features(
    states: ParserConfiguration,
    system: TransitionSystem,
    templates: FeatureTemplates,
    rows: np.ndarray,
    nodes: np.ndarray,
    features: np.ndarray,
) -> None:
    for index, row in enumerate(rows):
        extract_features(
            get_batch_row(states, row), system, templates, nodes[index], features[index]
        )


@jit_kernel_without_allocation
def _extract_path_features(
    states: ParserConfiguration, system: TransitionSystem, pairs: RemoteCandidates
) -> int:
    """Compute tree-path features, compact `pairs` to the admissible ones, and return the count."""
    count = 0
    for pair in range(len(pairs.endpoints)):
        parent_index, child_index = pairs.endpoints[pair, 0], pairs.endpoints[pair, 1]
        state = get_batch_row(states, pairs.rows[parent_index])
        parent, child = pairs.nodes[parent_index], pairs.nodes[child_index]
        up, down, up_label, down_label = _measure_tree_path(state, parent, child)
        if not down or (up == 0 and down == 1 and not system.parallel_edges):
            continue
        parent_node, child_node = state.nodes[parent], state.nodes[child]
        direction = int(child_node.first < parent_node.first)
        gap = max(parent_node.first - child_node.last, child_node.first - parent_node.last, 0)
        distance = min(gap, MAX_DISTANCE)
        up_bucket = min(up, _PATH_LENGTH_BUCKETS - 1)
        down_bucket = min(down, _PATH_LENGTH_BUCKETS - 1)
        path = pairs.paths[count]
        path[0] = 2 * (up_bucket * _PATH_LENGTH_BUCKETS + down_bucket) + direction
        path[1] = 2 * int(np.sqrt(4 * distance)) + direction
        path[2], path[3] = up_label, down_label
        pairs.endpoints[count, 0], pairs.endpoints[count, 1] = parent_index, child_index
        count += 1
    return count


@jit_inline
def _measure_tree_path(
    state: ParserConfiguration, start: int, end: int
) -> tuple[int, int, int, int]:
    """Return the lengths and topmost labels of the tree path's upward and downward segments."""
    up = down = up_label = down_label = 0
    depth_difference = compute_depth(state, start) - compute_depth(state, end)
    while start != end and (state.nodes[start].parent_edge or state.nodes[end].parent_edge):
        if up - down < depth_difference:
            up_label = state.edges[state.nodes[start].parent_edge].label
            start, up = get_primary_parent(state, start), up + 1
        else:
            down_label = state.edges[state.nodes[end].parent_edge].label
            end, down = get_primary_parent(state, end), down + 1
    return up, down, up_label, down_label


def compute_gold_labels(
    pairs: RemoteCandidates, gold: GoldGraph, task: TransitionTask
) -> np.ndarray:
    """Return each pair's class: 0 for no edge, else 1 plus its index in `task.remote_labels`."""
    rows, edge_indices = gold.edges["remote"].nonzero()
    edges, state_indices = gold.edges[rows, edge_indices], gold.nodes["state_index"]
    shape = (len(state_indices), 1 + state_indices.shape[1], 1 + state_indices.shape[1])
    coordinates = rows, state_indices[rows, edges["parent"]], state_indices[rows, edges["child"]]
    # A MISSING endpoint wraps to the last index, which no node has.
    gold_keys = np.ravel_multi_index(coordinates, shape, mode="wrap")
    pair_keys = np.ravel_multi_index(
        (pairs.rows[pairs.endpoints[:, 0]], *pairs.nodes[pairs.endpoints.T]), shape
    )
    _, pair_indices, gold_indices = np.intersect1d(pair_keys, gold_keys, return_indices=True)
    labels = np.zeros(len(pair_keys), np.int64)
    gold_labels = edges["label"][gold_indices]
    labels[pair_indices] = [
        1 + task.remote_labels.index(task.labels[label]) for label in gold_labels
    ]
    return labels


def add_remote_edges(
    states: ParserConfiguration,
    task: TransitionTask,
    pairs: RemoteCandidates,
    probabilities: np.ndarray,
    threshold: float,
) -> None:
    """Add the legal edges with probability above `threshold`, most probable first."""
    selected = np.flatnonzero(1 - probabilities[:, 0] > threshold)
    selected = selected[np.argsort(probabilities[selected, 0], kind="stable")]
    actions = task.encode_actions(("RIGHT-REMOTE", label) for label in task.remote_labels)
    endpoints = pairs.endpoints[selected]
    best_actions = actions[probabilities[selected, 1:].argmax(axis=1)]
    _add_legal_edges(
        states, task.system, pairs.rows[endpoints[:, 0]], pairs.nodes[endpoints], best_actions
    )


@jit_kernel_without_allocation
def _add_legal_edges(
    states: ParserConfiguration,
    system: TransitionSystem,
    rows: np.ndarray,
    endpoints: np.ndarray,
    actions: np.ndarray,
) -> None:
    for index, action in enumerate(actions):
        state = get_batch_row(states, rows[index])
        parent, child = endpoints[index, 0], endpoints[index, 1]
        has_capacity = state.counts[0].edges < MAX_EDGES_PER_TOKEN * state.counts[0].tokens
        if (
            has_capacity
            and can_add_edge(state, parent, child)
            and is_label_allowed(state, system, parent, child, action)
        ):
            add_edge(state, system, parent, child, action)
