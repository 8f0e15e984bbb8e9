from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st

from sdp.graphs import Sentence
from sdp.graphs.dag import ROOT, TERMINAL, Dag, Edge
from sdp.transition_parser.graphs import build_dags
from sdp.transition_parser.legality import mark_legal_actions
from sdp.transition_parser.state import ParserConfiguration, create_initial_states
from sdp.transition_parser.task import TransitionTask
from sdp.transition_parser.transitions import KINDS, apply_action


@st.composite
def _generate_dag(draw, scheme="ucca", implicit=False):
    """Group random parentless nodes into units, so yields have gaps; then add remote edges."""
    length = draw(st.integers(1, 9))
    labels = st.sampled_from(["A", "C", "E", "H"])
    parentless = list(range(1, length + 1))
    if scheme != "ucca":
        parentless = [token for token in parentless if token == 1 or draw(st.integers(0, 4))]
    edges, node_count = [], length + 1

    def create_edge(parent, child, remote=False):
        return Edge(parent, child, TERMINAL if child <= length else draw(labels), remote)

    while min(parentless) <= length or (node_count < 3 * length + 3 and draw(st.integers(0, 5))):
        min_children = 0 if implicit and node_count < 3 * length else 1
        children = draw(
            st.lists(st.sampled_from(parentless), min_size=min_children, max_size=3, unique=True)
        )
        if node_count >= 3 * length + 3:
            children = [node for node in parentless if node <= length]
        edges += [create_edge(node_count, child) for child in children]
        parentless = [node for node in parentless if node not in children] + [node_count]
        node_count += 1
    edges += [create_edge(ROOT, child) for child in parentless]

    remote_children = st.sampled_from(
        sorted({e.child for e in edges if scheme == "amr" or e.child > length})
    )
    for _ in range(draw(st.integers(0, 6))):
        parent, child = draw(st.integers(length + 1, node_count - 1)), draw(remote_children)
        if all(each[:2] != (parent, child) for each in edges):
            extended = [*edges, create_edge(parent, child, remote=True)]
            if len(Dag(Sentence(["w"] * length), extended).topological_order) == node_count:
                edges = extended
    concepts = {
        n: draw(labels).lower() for n in (0, *range(length + 1, node_count)) if scheme == "amr"
    }
    return Dag(Sentence(["w"] * length), edges, scheme, concepts).validate()


@pytest.fixture(scope="session")
def random_dags():
    return _generate_dag


@pytest.fixture(scope="session")
def discontinuous_dag():
    """`Ann , tired , gave it up`: "gave … up" is discontinuous, and "Ann" has a remote parent."""
    forms = ["Ann", ",", "tired", ",", "gave", "it", "up"]
    terminals = [(8, 1), (9, 2), (10, 3), (11, 4), (12, 5), (13, 6), (12, 7)]
    edges = [Edge(unit, token, TERMINAL) for unit, token in terminals]
    edges += [Edge(ROOT, 15, "H"), Edge(15, 8, "A"), Edge(15, 9, "U"), Edge(15, 14, "D")]
    edges += [Edge(14, 10, "S"), Edge(14, 8, "A", remote=True), Edge(15, 11, "U")]
    edges += [Edge(15, 12, "P"), Edge(15, 13, "A")]
    return Dag(Sentence(forms), edges).validate()


class TransitionDriver:
    """One sentence's configuration, driven by action names such as `SHIFT` and `NODE A`."""

    def __init__(self, task, sentence):
        self.task, self.sentence = task, sentence
        self.states = create_initial_states([len(sentence)])
        self.state = ParserConfiguration(*(part[0] for part in self.states))
        self.names = [
            f"{KINDS[kind]} {task.labels[label]}".strip()
            for kind, label in task.system.actions[["kind", "label"]].tolist()
        ]

    def apply_actions(self, script):
        for name in script.split(", "):
            assert name in self.legal_actions, f"{name} is not among {self.legal_actions}"
            apply_action(self.state, self.task.system, self.names.index(name))
        return self

    @property
    def legal_actions(self):
        flags = np.zeros(len(self.names), bool)
        mark_legal_actions(self.state, self.task.system, flags)
        return {self.names[index] for index in flags.nonzero()[0]}

    @property
    def dag(self):
        return build_dags(self.states, self.task, [self.sentence])[0]


@pytest.fixture(scope="session")
def create_driver():
    """Return a factory of `TransitionDriver`s, with the actions that its DAGs require."""

    def create_driver(dag, *others, bottom_up=False):
        task = TransitionTask.build_from_dags("", [dag, *others], bottom_up, labelled=True)
        # Test the scheme's constraints, regardless of the root labels of these DAGs.
        return TransitionDriver(replace(task, root_labels=[]), dag.sentence)

    return create_driver
