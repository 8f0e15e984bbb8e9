from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
import torch

import structpred as sp
from sdp.graph_parser import mean_field
from sdp.graph_parser.decoding.factor_graph import DecodingGraph
from sdp.graph_parser.network.ensemble import StateShape
from sdp.graph_parser.network.higher_order import ArcPairScorer
from sdp.graph_parser.parts import OFF


def add_pair_scores(scores, kind, unlikely=()):
    candidates, log_odds = scores.candidates, np.zeros(len(scores.arc))
    log_odds[list(unlikely)] = -9
    torch.manual_seed(0)
    pairs = ArcPairScorer(0, kind, StateShape(1, 4), 3)(
        9 * torch.randn(*candidates.shape[1:], 4), candidates, log_odds, averaged_count=1
    )
    values = {
        "unlabelled": pairs.unlabelled.numpy(force=True) * 5.0,
        "labelled": pairs.labelled.numpy(),
    }
    values["unlabelled"] = values["unlabelled"].astype(float)
    return replace(scores, higher_order=[*scores.higher_order, replace(pairs, **values)])


@pytest.mark.parametrize(("kind", "end"), [("siblings", "head"), ("coparents", "dependent")])
def test_each_two_likely_arcs_that_share_a_word_are_paired_once(oracle, kind, end):
    scores, _ = oracle.generate_scores(0, task_count=2, word_count=6, arc_count=45)
    shared = getattr(scores.candidates, end)
    task_arcs = np.flatnonzero(scores.candidates.task == 0)[2:]
    expected = [[a, b] for a, b in combinations(task_arcs, 2) if shared[a] == shared[b]]
    assert sorted(add_pair_scores(scores, kind, [0, 1]).higher_order[-1].arcs.tolist()) == expected


@pytest.mark.parametrize("task_count", [1, 2])
def test_decoding_matches_brute_force(oracle, task_count):
    for seed in range(6):
        scores, deterministic = oracle.generate_scores(
            seed, task_count, word_count=5 - task_count, label_count=2, arc_count=7
        )
        scores = add_pair_scores(add_pair_scores(scores, "siblings"), "coparents")
        optimum = max(
            oracle.compute_score(scores, deterministic, assignment)
            for assignment in oracle.enumerate_assignments(scores)
        )
        graph = DecodingGraph.build_tight(scores, deterministic).graph
        assert sp.solve(graph, "exact").score == pytest.approx(optimum)


def test_a_mean_field_update_is_the_expected_score_given_the_other_arcs(oracle, monkeypatch):
    monkeypatch.setattr(mean_field, "_ITERATION_COUNT", 1)
    scores, deterministic = oracle.generate_scores(
        3, task_count=3, word_count=2, label_count=2, arc_count=5, strength=0.5
    )
    scores = replace(
        scores, predicate=0 * scores.predicate, label=np.nan_to_num(scores.label, neginf=-3)
    )

    def convert_to_tensors(parts, *names):
        return replace(
            parts, **{name: torch.tensor(getattr(parts, name)).float() for name in names}
        )

    first_order = replace(convert_to_tensors(scores, "arc", "label"), higher_order=[])
    probabilities = mean_field.compute_logits(first_order).softmax(dim=1).numpy()
    expected = np.zeros_like(probabilities)
    for assignment in product(range(OFF, 2), repeat=5):
        states = np.array(assignment) - OFF
        score = oracle.compute_score(scores, deterministic & False, assignment)
        for arc in range(5):
            expected[arc, states[arc]] += (
                score * np.delete(probabilities[range(5), states], arc).prod()
            )
    higher_order = [
        convert_to_tensors(part, "unlabelled", "labelled") for part in scores.higher_order
    ]
    actual = (
        mean_field.compute_logits(replace(first_order, higher_order=higher_order))
        * mean_field.TEMPERATURE
    )
    np.testing.assert_allclose(actual, expected - expected[:, :1], atol=1e-4)


def test_pair_scores_are_the_mean_of_those_of_each_member(oracle):
    candidates = oracle.generate_scores(0)[0].candidates
    scorer, log_odds = ArcPairScorer(0, "siblings", StateShape(2, 4), 3), np.zeros(len(candidates))
    states = torch.randn(2, *candidates.shape[1:], 4)
    single, expected = ArcPairScorer(0, "siblings", StateShape(1, 4), 3), 0
    for weight, member_states in zip(scorer.roles.weight.chunk(2, dim=1), states, strict=True):
        single.roles.load_state_dict({"weight": weight, "bias": scorer.roles.bias})
        expected += single(member_states, candidates, log_odds, averaged_count=1).unlabelled / 2
    actual = scorer(states.flatten(0, 1), candidates, log_odds, averaged_count=2).unlabelled
    assert len(actual) and torch.allclose(actual, expected, atol=1e-6)
