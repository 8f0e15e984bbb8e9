from dataclasses import replace

import numpy as np
import pytest
import torch

from sdp.graph_parser.losses import compute_hinge_loss
from sdp.graph_parser.parts import OFF, CandidateArcs, PartScores
from sdp.settings import Settings


def convert_to_tensors(scores):
    def convert_fields(parts, *names):
        values = {name: torch.tensor(getattr(parts, name), requires_grad=True) for name in names}
        return replace(parts, **values)

    higher_order = [convert_fields(part, "unlabelled", "labelled") for part in scores.higher_order]
    return replace(convert_fields(scores, "predicate", "arc", "label"), higher_order=higher_order)


def compute_loss(scores, deterministic, gold):
    return compute_hinge_loss(scores, np.array(gold), deterministic, Settings(loss="hinge"))


def compute_hamming_cost(assignment, gold):
    predicted_arcs = {(arc, label) for arc, label in enumerate(assignment) if label != OFF}
    gold_arcs = {(arc, label) for arc, label in enumerate(gold) if label != OFF}
    return 0.6 * len(gold_arcs - predicted_arcs) + 0.4 * len(predicted_arcs - gold_arcs)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("task_count", "word_count"), [(1, 3), (3, 2)])
def test_hinge_is_equation_7_and_its_gradient_matches_differences(
    oracle, seed, task_count, word_count
):
    scores, deterministic = oracle.generate_scores(seed, task_count, word_count, label_count=2)
    score_by_assignment = {
        a: oracle.compute_score(scores, deterministic, a)
        for a in oracle.enumerate_assignments(scores)
    }
    feasible = [assignment for assignment, score in score_by_assignment.items() if score > -np.inf]
    gold = feasible[np.random.default_rng(seed).integers(len(feasible))]
    expected = (
        max(
            score + compute_hamming_cost(assignment, gold)
            for assignment, score in score_by_assignment.items()
        )
        - score_by_assignment[gold]
    )
    tensor_scores = convert_to_tensors(scores)
    loss = compute_loss(tensor_scores, deterministic, gold)
    assert loss.item() == pytest.approx(expected, abs=1e-5)

    def compute_perturbed_loss(predicate, arc):
        return compute_loss(
            replace(tensor_scores, predicate=predicate, arc=arc), deterministic, gold
        )

    assert torch.autograd.gradcheck(
        compute_perturbed_loss, (tensor_scores.predicate, tensor_scores.arc), atol=1e-4
    )


def test_gold_that_repeats_a_deterministic_label_keeps_its_best_arc():
    sentence, dependent = np.array([0, 0, 0, 1]), np.array([2, 3, 4, 2])
    candidates = CandidateArcs(
        0 * sentence, sentence, np.ones(4, int), dependent, (1, 2, 5), sentence < 0
    )
    label = np.array([[10.0], [11.0], [15.0], [-2.0]])
    scores = convert_to_tensors(PartScores(candidates, np.zeros(10), np.zeros(4), label, []))
    loss = compute_loss(scores, np.ones((1, 1), bool), [0, 0, OFF, 0])
    loss.backward()
    assert loss.item() == pytest.approx(5 + 2.6)
    assert scores.label.grad.ravel().tolist() == [0, -1, 1, -1]
