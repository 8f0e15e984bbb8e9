from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdp.graphs import Sentence
from sdp.graphs.dag import ROOT, TERMINAL, Dag, Edge
from sdp.transition_parser import rollouts
from sdp.transition_parser.features import FeatureSet
from sdp.transition_parser.graphs import build_dags
from sdp.transition_parser.state import MAX_TRANSITIONS_PER_TOKEN, create_initial_states
from sdp.transition_parser.task import TransitionTask

WRAP_TOKEN = "SHIFT, NODE Terminal, REDUCE, SHIFT"


def build_label_dag(labels, scheme, length=3):
    """Return a DAG that defines the label inventory: each label as primary and as remote."""
    edges = [Edge(ROOT, length + 1, "top" if scheme == "sdp" else "H"), (length + 1, 1, TERMINAL)]
    for index, label in enumerate(labels.split(), length + 2):
        edges += [(length + 1, index, label), (index, 2, TERMINAL), (ROOT, index, label, True)]
    return Dag(Sentence(["w"] * length), edges, scheme)


def test_swap_lets_an_edge_cross_another_unit(create_driver, discontinuous_dag):
    driver = create_driver(Dag(Sentence(["gave", "it", "up"])), discontinuous_dag)
    driver.apply_actions(f"{WRAP_TOKEN}, {WRAP_TOKEN}, SHIFT, SWAP, RIGHT-EDGE Terminal, REDUCE")
    driver.apply_actions("NODE P, REDUCE, SHIFT")
    driver.apply_actions("RIGHT-EDGE H, SHIFT, RIGHT-EDGE A, REDUCE, REDUCE, FINISH")
    terminals = {(4, 1, TERMINAL), (5, 2, TERMINAL), (4, 3, TERMINAL)}
    assert {e[:3] for e in driver.dag.edges} == terminals | {(6, 4, "P"), (0, 6, "H"), (6, 5, "A")}


def test_preconditions(create_driver):
    driver = create_driver(build_label_dag("A C", "ucca"))
    assert driver.legal_actions == {"SHIFT"}
    assert driver.apply_actions("SHIFT").legal_actions == {
        "SHIFT",
        "NODE Terminal",
    }  # the root has no tokens
    assert driver.apply_actions("NODE Terminal").legal_actions == {
        "SHIFT",
        "REDUCE",
    }  # one primary parent
    driver.apply_actions("REDUCE, SHIFT, NODE A, SHIFT")
    assert (
        not {"RIGHT-EDGE C", "RIGHT-REMOTE C", "LEFT-REMOTE A"} & driver.legal_actions
    )  # cycle, duplicate
    assert "SWAP" not in driver.apply_actions("SWAP, SHIFT").legal_actions


@pytest.mark.parametrize(
    ("scheme", "script", "forbidden", "allowed"),
    [
        ("ucca", WRAP_TOKEN, "RIGHT-EDGE A", "RIGHT-EDGE H"),
        (
            "ucca",
            f"{WRAP_TOKEN}, NODE P, REDUCE, SHIFT, {WRAP_TOKEN}",
            "RIGHT-EDGE S",
            "RIGHT-EDGE A",
        ),
        ("ucca", f"{WRAP_TOKEN}, NODE A, REDUCE, SHIFT", "NODE F", "NODE A"),
        ("ucca", f"{WRAP_TOKEN}, RIGHT-EDGE F, {WRAP_TOKEN}", "RIGHT-EDGE A", "RIGHT-EDGE U"),
        ("ucca", f"{WRAP_TOKEN}, RIGHT-EDGE H, {WRAP_TOKEN}", "LEFT-REMOTE H", "LEFT-REMOTE A"),
        ("sdp", WRAP_TOKEN, "NODE top", "RIGHT-EDGE top"),
        (
            "sdp",
            f"{WRAP_TOKEN}, NODE head, REDUCE, SHIFT, {WRAP_TOKEN}",
            "RIGHT-EDGE head",
            "RIGHT-EDGE A",
        ),
        ("sdp", f"{WRAP_TOKEN}, NODE A, REDUCE, SHIFT, RIGHT-EDGE top", "REDUCE", "SHIFT"),
        ("conllu", WRAP_TOKEN, "RIGHT-EDGE head", "RIGHT-EDGE root"),
        ("conllu", WRAP_TOKEN, "NODE root", "NODE head"),
        ("amr", f"{WRAP_TOKEN}, NODE A, REDUCE, SHIFT", "NODE polarity", "NODE A"),
    ],
)
def test_task_constraints(create_driver, scheme, script, forbidden, allowed):
    driver = create_driver(build_label_dag("A P S F H U head polarity root", scheme)).apply_actions(
        script
    )
    assert allowed in driver.legal_actions
    assert forbidden in set(driver.names) - driver.legal_actions


@pytest.mark.parametrize(
    ("scheme", "is_allowed"), [("ucca", False), ("conllu", False), ("sdp", True)]
)
def test_only_some_schemes_leave_a_token_unattached(create_driver, scheme, is_allowed):
    assert (
        "REDUCE" in create_driver(build_label_dag("A", scheme)).apply_actions("SHIFT").legal_actions
    ) == is_allowed


def test_unfinished_parse_attaches_orphans_to_the_root(create_driver, discontinuous_dag):
    dag = create_driver(discontinuous_dag).apply_actions(f"{WRAP_TOKEN}, NODE A").dag.validate()
    at_root = {min(dag.yields[edge.child]): edge.label for edge in dag.outgoing[ROOT]}
    assert at_root == {1: "H", 2: "U", 3: "H", 4: "U", 5: "H", 6: "H", 7: "H"}


@settings(deadline=None, derandomize=True, max_examples=120)
@given(st.data(), st.sampled_from(["ucca", "sdp", "conllu", "amr"]), st.booleans(), st.booleans())
def test_random_scores_give_a_valid_graph_and_consistent_node_records(
    random_dags, data, scheme, bottom_up, labelled
):
    training_dag = replace(data.draw(random_dags("amr", implicit=True)), scheme=scheme)
    task = TransitionTask.build_from_dags("", [training_dag], bottom_up, labelled)
    templates = FeatureSet.build_from_table({}).compile_templates()
    random = np.random.default_rng(data.draw(st.integers(0, 999)))
    bias = random.normal(size=len(task.system.actions)) * 2  # large biases reach the limits
    sentences = [Sentence(["w"] * length) for length in (1, 2, 7)]
    states = create_initial_states([len(sentence) for sentence in sentences])
    steps = rollouts.find_first_decisions(states, task.system, templates)
    while len(steps.rows):
        scores = (bias + random.normal(size=steps.legal.shape)).astype(np.float32)
        steps = steps.take_first(
            rollouts.apply_greedy_actions(states, task.system, templates, steps, scores)
        )

    for row, dag in enumerate(build_dags(states, task, sentences)):
        dag.validate()
        counts = states.counts[row, 0]
        assert counts["transitions"] <= MAX_TRANSITIONS_PER_TOKEN * len(dag.sentence)
        for index in range(1, counts["nodes"]):
            node, tokens = states.nodes[row, index], dag.yields[index]
            assert node["yield_size"] == len(tokens)
            assert node["children"] == len(dag.outgoing[index])
            if tokens:
                assert (node["first"], node["last"]) == (min(tokens), max(tokens))
                assert node["head"] in tokens
                assert (node["gap_type"] == 1) == (max(tokens) - min(tokens) >= len(tokens))
