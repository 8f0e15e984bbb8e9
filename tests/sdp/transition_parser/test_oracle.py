from collections import Counter
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sdp.corpora import prepare_training_dags
from sdp.graphs import Sentence
from sdp.graphs.dag import Dag, Edge
from sdp.transition_parser import remotes
from sdp.transition_parser.coverage import replay_oracle
from sdp.transition_parser.features import REMOTE_ENDPOINT_FEATURES, FeatureSet
from sdp.transition_parser.graphs import EncodedDag, build_dags, initialize_oracle_batch
from sdp.transition_parser.legality import MAX_HEIGHT
from sdp.transition_parser.rollouts import run_oracle_rollouts
from sdp.transition_parser.task import TransitionTask

both_oracles = pytest.mark.parametrize("bottom_up", [False, True], ids=["eager", "bottom-up"])


def count_edges_by_yield(dag):
    """Return the edges as a multiset keyed by yields, independent of the unit indices."""
    return Counter((dag.yield_masks[e.parent], dag.yield_masks[e.child], *e[2:]) for e in dag.edges)


def run_oracle(dag, bottom_up, seed=0):
    task = TransitionTask.build_from_dags("", [dag], bottom_up, labelled=True)
    states, gold = initialize_oracle_batch([EncodedDag.encode_dag(dag, task)])
    templates = FeatureSet.build_from_table({}).compile_templates()
    rollouts = run_oracle_rollouts(states, task.system, templates, gold, seed)
    return task, states, gold, rollouts


@both_oracles
@settings(deadline=None, derandomize=True, max_examples=150)
@given(st.data(), st.sampled_from(["ucca", "amr"]), st.booleans(), st.integers(0, 99))
def test_any_oracle_action_sequence_rebuilds_the_graph(
    random_dags, bottom_up, data, scheme, implicit, seed
):
    dag = data.draw(random_dags(scheme, implicit))
    (result,) = replay_oracle([dag], bottom_up, seed)
    if (
        bottom_up
        and scheme == "ucca"
        and result.failure_reason == "a remote edge that a constraint forbids"
    ):
        # Random labels can violate UCCA's constraints on remote edges; AMR has no such constraints.
        (result,) = replay_oracle([replace(dag, scheme="amr")], bottom_up, seed)
    assert result.is_rebuilt


@both_oracles
@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.data(), st.integers(0, 99))
def test_gold_decisions_rebuild_primary_and_remote_edges(random_dags, bottom_up, data, seed):
    dag = data.draw(random_dags("amr", implicit=True))
    task, states, gold, _ = run_oracle(dag, bottom_up, seed)
    if bottom_up and task.remote_labels:
        templates = FeatureSet.build_from_table(REMOTE_ENDPOINT_FEATURES).compile_templates()
        pairs = remotes.find_candidates(states, task, templates)
        labels = remotes.compute_gold_labels(pairs, gold, task)
        probabilities = np.eye(1 + len(task.remote_labels))[labels]
        remotes.add_remote_edges(states, task, pairs, probabilities, threshold=0.5)
    assert count_edges_by_yield(
        build_dags(states, task, [dag.sentence])[0].validate()
    ) == count_edges_by_yield(dag)


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.data(), st.integers(0, 99))
def test_the_eager_oracle_meets_every_precondition(random_dags, data, seed):
    dag = data.draw(random_dags("amr"))  # the scheme with no constraints on these labels
    tree = nx.DiGraph(edge[:2] for edge in dag.edges if not edge.remote)
    assume(nx.dag_longest_path_length(tree) < MAX_HEIGHT)
    assert replay_oracle([dag], bottom_up=False, seed=seed)[0].illegal_step_count == 0


@both_oracles
def test_oracle_actions_override_constraints(bottom_up):
    edges = [Edge(0, 3, "H"), Edge(3, 4, "P"), Edge(3, 5, "S")]
    two_relations = Dag(Sentence(["a", "b"]), [*edges, (4, 1, "Terminal"), (5, 2, "Terminal")])
    *_, rollouts = run_oracle(two_relations, bottom_up)
    assert rollouts.illegal_step_counts[0] == 1
    assert rollouts.steps.legal[rollouts.is_oracle_action].all()
    assert replay_oracle([two_relations], bottom_up)[0].is_rebuilt


def test_only_the_eager_oracle_builds_a_very_long_remote_edge():
    edges = [edge for n in range(1, 71) for edge in ((0, 70 + n, "H"), (70 + n, n, "Terminal"))]
    dag = Dag(Sentence(["w"] * 70), [*edges, (140, 71, "A", True)])
    assert replay_oracle([dag], bottom_up=False)[0].is_rebuilt
    assert "more than 63 tokens" in replay_oracle([dag], bottom_up=True)[0].failure_reason


def test_exceeding_the_transition_limit_is_reported():
    chain = [Edge(0, 2, "H"), *(Edge(n, n + 1, "C") for n in range(2, 60)), (60, 1, "Terminal")]
    assert not replay_oracle([Dag(Sentence(["a"]), chain)], bottom_up=True)[0].is_rebuilt


@both_oracles
@pytest.mark.parametrize("path", ["sdp-trial-excerpt/psd.sdp", "amr-wiki25/wiki25.amr"])
def test_real_graphs_are_rebuilt(shared, path, bottom_up):
    dags = prepare_training_dags(shared / "data" / path, full=True)
    reasons = {each.failure_reason for each in replay_oracle(dags, bottom_up)} - {""}
    assert reasons <= ({"two remote edges on one pair"} if bottom_up else set())
