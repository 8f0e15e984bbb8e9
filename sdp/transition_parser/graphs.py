"""Conversion of DAGs to the oracle's arrays, and of terminal configurations to DAGs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sdp.graphs import Sentence
from sdp.graphs.dag import PUNCTUATION, ROOT, TERMINAL, Dag, Edge, is_punctuation
from sdp.transition_parser.oracle import GOLD_EDGE_DTYPE, GOLD_NODE_DTYPE, GoldGraph
from sdp.transition_parser.state import MISSING, ParserConfiguration, create_initial_states
from sdp.transition_parser.task import TransitionTask, select_target_edges


class EncodedDag(NamedTuple):
    """One gold graph as arrays. Transitions must build the edges flagged `unbuilt`."""

    token_count: int
    nodes: np.ndarray
    edges: np.ndarray

    @classmethod
    def encode_dag(cls, dag: Dag, task: TransitionTask) -> "EncodedDag":
        label_indices, token_count = task.label_indices, len(dag.sentence)
        edges = [
            (parent, child, label_indices[label], remote, not (remote and task.bottom_up))
            for parent, child, label, remote in select_target_edges(dag, task.labelled)
        ]
        parents = {child: parent for parent, child, _, remote, _ in edges if not remote}
        labels = {node: label_indices[label] for node, label in dag.labels.items() if task.labelled}
        nodes = [
            (
                node if node <= token_count else MISSING,
                parents.get(node, MISSING),
                labels.get(node, 0),
                bool(yield_mask),
            )
            for node, yield_mask in enumerate(dag.yield_masks)
        ]
        return cls(token_count, np.array(nodes, GOLD_NODE_DTYPE), np.array(edges, GOLD_EDGE_DTYPE))


def initialize_oracle_batch(targets: Sequence[EncodedDag]) -> tuple[ParserConfiguration, GoldGraph]:
    """Return initial configurations, and a padded copy of `targets` that the oracle mutates."""
    max_node_count = max(len(target.nodes) for target in targets)
    max_edge_count = max(len(target.edges) for target in targets)
    states = create_initial_states(
        [target.token_count for target in targets], min_capacity=max(max_node_count, max_edge_count)
    )
    gold = GoldGraph(
        np.zeros((len(targets), max_node_count), GOLD_NODE_DTYPE),
        np.zeros((len(targets), max_edge_count), GOLD_EDGE_DTYPE),
        np.tile(np.arange(max_node_count, dtype=np.int32), (len(targets), 1)),
    )
    for row, target in enumerate(targets):
        gold.nodes[row, : len(target.nodes)] = target.nodes
        gold.edges[row, : len(target.edges)] = target.edges
    return states, gold


def build_dags(
    states: ParserConfiguration, task: TransitionTask, sentences: Sequence[Sentence]
) -> list[Dag]:
    return [_build_dag(states, row, task, sentence) for row, sentence in enumerate(sentences)]


def _build_dag(
    states: ParserConfiguration, row: int, task: TransitionTask, sentence: Sentence
) -> Dag:
    counts, label_names, token_count = states.counts[row, 0], task.labels, len(sentence)
    nodes = states.nodes[row, : counts["nodes"]]
    edge_records = states.edges[row, 1 : 1 + counts["edges"]].tolist()
    edges = [
        Edge(parent, child, label_names[label] if child > token_count else TERMINAL, remote == 1)
        for parent, child, label, remote, _, _ in edge_records
    ]
    if not counts["finished"]:
        edges += _attach_orphans(nodes, task, sentence)
    node_labels = enumerate(nodes["label"].tolist() if task.has_node_labels else ())
    labels = {node: label_names[index] for node, index in node_labels if index}
    return Dag(sentence, edges, task.scheme, labels, side=task.build_side_record())


def _attach_orphans(nodes: np.ndarray, task: TransitionTask, sentence: Sentence) -> list[Edge]:
    """Return edges that attach parentless nodes to the root, if parsing stopped before FINISH."""
    edges, unit = [], len(nodes)
    for node in np.flatnonzero(nodes["parent_edge"] == 0)[1:].tolist():
        if node > len(sentence):
            edges.append(Edge(ROOT, node, task.leftover_label))
        elif nodes[node]["parents"] or not task.system.allows_unattached_tokens:
            is_punctuation_token = task.scheme == "ucca" and is_punctuation(
                sentence.forms[node - 1]
            )
            label = PUNCTUATION if is_punctuation_token else task.leftover_label
            edges += [Edge(ROOT, unit, label), Edge(unit, node, TERMINAL)]
            unit += 1
    return edges
