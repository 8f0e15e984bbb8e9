"""A task's label inventory, collected from training data, and its transition system."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sdp.conversion.unify import get_head_rank
from sdp.graphs.dag import (
    ENHANCED_ONLY,
    LABELLED_ROOT,
    ROOT,
    TERMINAL,
    Dag,
    Edge,
    Scheme,
    drop_empty_values,
)
from sdp.transition_parser import transitions
from sdp.transition_parser.constraints import (
    HAS_HEAD,
    SCHEME_CONSTRAINTS,
    UNLABELLED,
    SchemeConstraints,
    classify_node_label,
    compute_node_label_flags,
)
from sdp.transition_parser.transitions import (
    ACTION_DTYPE,
    KINDS,
    LABEL_TRAITS_DTYPE,
    TransitionSystem,
)

_PRIMARY_KINDS = ("NODE", "LEFT-EDGE", "RIGHT-EDGE")
_REMOTE_KINDS = ("LEFT-REMOTE", "RIGHT-REMOTE")


def select_target_edges(dag: Dag, labelled: bool = True) -> list[Edge]:
    """Return the training edges: one per node pair, except for allowed parallel remote edges."""
    parallel = labelled and SCHEME_CONSTRAINTS[dag.scheme].parallel_edges
    edges: dict[object, Edge] = {}
    for edge in sorted(dag.edges, key=lambda edge: edge.remote):
        key = edge[:3] if parallel and edge.remote else edge[:2]
        edges.setdefault(key, edge if labelled else edge._replace(label=UNLABELLED))
    return list(edges.values())


@dataclass(frozen=True)
class TransitionTask:
    name: str
    scheme: Scheme
    labelled: bool
    bottom_up: bool
    #: The (transition, label) pairs of the labelled transitions.
    actions: list[tuple[str, str]]
    #: The label that attaches parentless nodes to the root if parsing stops before FINISH.
    leftover_label: str
    remote_labels: list[str]
    #: The node types observed at each endpoint of a remote edge: the label of the incoming
    #: primary edge, and whether all primary children are tokens.
    remote_parents: list[tuple[str, bool]]
    remote_children: list[tuple[str, bool]]
    #: CoNLL-U: the labels on the root's edges besides UD's own.
    root_labels: list[str] = field(default_factory=list)
    #: CoNLL-U: the graphs are those of DEPS, and need not be trees.
    enhanced_only: bool = False

    @classmethod
    def build_from_dags(
        cls, name: str, dags: Sequence[Dag], bottom_up: bool, labelled: bool
    ) -> "TransitionTask":
        actions: set[tuple[str, str]] = set()
        root_label_counts: Counter[str] = Counter()
        remote_types: set[tuple[str, tuple[str, bool], tuple[str, bool]]] = set()
        for dag in dags:
            edges = select_target_edges(dag, labelled)
            actions.update(_list_edge_actions(dag, edges, bottom_up))
            if labelled:
                actions.update(("LABEL", label) for label in dag.labels.values())
            root_label_counts.update(
                e.label for e in edges if e.parent == ROOT and e.label != TERMINAL
            )
            incoming_labels = {e.child: e.label for e in edges if not e.remote} | {ROOT: ""}
            inner_units = {e.parent for e in edges if not e.remote and e.child not in dag.tokens}
            for parent, child, label, _ in (edge for edge in edges if edge.remote):
                endpoint_types = [
                    (incoming_labels[node], node not in inner_units) for node in (parent, child)
                ]
                remote_types.add((label, endpoint_types[0], endpoint_types[1]))
        is_conllu = dags[0].scheme == "conllu"
        ud_root_labels = SCHEME_CONSTRAINTS["conllu"].root_labels
        return cls(
            name,
            dags[0].scheme,
            labelled,
            bottom_up,
            sorted(actions, key=lambda action: (KINDS.index(action[0]), action[1])),
            max(root_label_counts, key=root_label_counts.__getitem__, default=UNLABELLED),
            sorted({each[0] for each in remote_types}),
            sorted({each[1] for each in remote_types}),
            sorted({each[2] for each in remote_types}),
            sorted(root_label_counts.keys() - ud_root_labels) if is_conllu and labelled else [],
            all(dag.side.get(ENHANCED_ONLY) for dag in dags),
        )

    @cached_property
    def constraints(self) -> SchemeConstraints:
        """The scheme's constraints, relaxed for CoNLL-U data that does not follow UD."""
        constraints = SCHEME_CONSTRAINTS[self.scheme]
        if self.root_labels:
            labels = {*constraints.root_labels, *self.root_labels}
            constraints = replace(constraints, root_labels=labels, only_at_root=False)
        if self.enhanced_only:
            constraints = replace(constraints, allows_unattached_tokens=True)
        return constraints

    def build_side_record(self) -> dict[str, bool]:
        """Return the `Dag.side` entries required to convert a predicted DAG back to arcs."""
        return drop_empty_values(
            {ENHANCED_ONLY: self.enhanced_only, LABELLED_ROOT: bool(self.root_labels)}
        )

    @cached_property
    def labels(self) -> list[str]:
        """The labels of edges and of nodes. Index 0 is the null label."""
        return ["", *sorted({label for _, label in self.actions}.union(self.remote_labels))]

    @cached_property
    def label_indices(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels) if index}

    @cached_property
    def has_node_labels(self) -> bool:
        return any(kind == "LABEL" for kind, _ in self.actions)

    @cached_property
    def system(self) -> TransitionSystem:
        unlabelled = [(kind, 0, 0, 0, 0, 0) for kind in range(transitions.FINISH + 1)]
        actions = np.concatenate(
            [np.array(unlabelled, ACTION_DTYPE), self.encode_actions(self.actions)]
        )
        action_indices = np.zeros((len(KINDS), len(self.labels)), np.int32)
        action_indices[actions["kind"], actions["label"]] = np.arange(len(actions))
        traits = [(0, 0)] + [
            (get_head_rank(label, self.scheme), classify_node_label(label))
            for label in self.labels[1:]
        ]
        constraints = self.constraints
        return TransitionSystem(
            actions,
            action_indices,
            np.array(traits, LABEL_TRAITS_DTYPE),
            self.bottom_up,
            constraints.allows_unattached_tokens,
            constraints.parallel_edges and self.labelled,
            HAS_HEAD * constraints.needs_head,
        )

    def encode_actions(self, actions: Iterable[tuple[str, str]]) -> np.ndarray:
        rows = []
        for kind, label in actions:
            if kind == "LABEL":
                flags = compute_node_label_flags(label)
            else:
                flags = self.constraints.compute_edge_flags(label)
            rows.append((KINDS.index(kind), self.label_indices[label], *flags))
        return np.array(rows, ACTION_DTYPE)


def _list_edge_actions(
    dag: Dag, edges: Sequence[Edge], bottom_up: bool
) -> Iterable[tuple[str, str]]:
    for parent, child, label, remote in edges:
        kinds: tuple[str, ...] = ()
        if not remote:
            kinds = _PRIMARY_KINDS + ("IMPLICIT",) * (not dag.yield_masks[child])
        elif not bottom_up:
            kinds = _REMOTE_KINDS + ("REMOTE-NODE",) * (not dag.yield_masks[parent])
        yield from ((kind, label) for kind in kinds)
