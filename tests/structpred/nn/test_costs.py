"""Costs given as arrays, against enumeration."""

import itertools

import numpy as np
import pytest
import torch

import structpred as sp
from structpred.nn import Hamming, hinge_loss, sparsemap_loss

TAGS = np.array([[0, 2, 1], [1, 1, -1]])


@pytest.fixture(params=["host", "device"])
def location(request, monkeypatch):
    """With "device", CPU tensors take the path of tensors on a device."""
    for module in ("snapshot", "graph", "nn.costs") if request.param == "device" else ():
        monkeypatch.setattr(f"structpred.{module}.is_on_device", torch.is_tensor)


@pytest.mark.parametrize("shape", [(), (3,), (2, 1), (2, 3), (2, 3, 3), (1, 1, 3)])
def test_categorical_costs_by_variable_or_by_state(location, shape):
    rng, graph = np.random.default_rng(len(shape)), sp.FactorGraph()
    scores, transitions, cost = (
        rng.normal(size=(2, 3, 3)),
        rng.normal(size=(3, 3)),
        rng.random(shape),
    )
    y = graph.categorical(torch.tensor(scores), mask=TAGS >= 0)
    graph.add(sp.Sequence(y, torch.tensor(transitions)))
    state_costs = np.broadcast_to(cost if len(shape) == 3 else np.expand_dims(cost, -1), (2, 3, 3))

    def compute_total(row, path):
        total = sum(transitions[step] for step in itertools.pairwise(path))
        for i, tag in enumerate(path):
            total += scores[row, i, tag] + state_costs[row, i, tag] * (tag != TAGS[row, i])
        return total

    expected = [
        max(compute_total(row, path) for path in itertools.product(range(3), repeat=length))
        - compute_total(row, TAGS[row, :length])
        for row, length in enumerate([3, 2])
    ]
    for argument in cost, {y: torch.tensor(cost)}, Hamming(2 * cost, 0):
        losses = hinge_loss(graph, {y: TAGS}, cost=argument, batched=True, reduction="none")
        assert losses.tolist() == pytest.approx(expected)


def test_binary_costs_follow_masks_negations_and_augment(location):
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    scores, mask = torch.tensor(rng.normal(size=(4, 5))), rng.random((4, 5)) < 0.8
    gold, cost = (rng.random((4, 5)) < 0.5) & mask, Hamming(rng.random((4, 5)), rng.random(5))
    x = graph.binary(scores, mask)
    augmented = scores + torch.tensor(np.where(gold, -cost.false_negative, cost.false_positive))
    expected = (augmented * torch.tensor(1.0 - 2 * gold)).relu()[mask].sum().item()
    assert hinge_loss(graph, {x: gold}, cost=cost) == pytest.approx(expected)
    swapped = Hamming(cost.false_negative, cost.false_positive)
    assert hinge_loss(graph, {~x: ~gold}, cost=swapped) == pytest.approx(expected)
    torch.testing.assert_close(cost.augment(scores, gold), augmented)


def test_sparsemap_loss_with_costs_is_that_of_the_augmented_scores():
    rng, gold, losses = np.random.default_rng(0), np.eye(3), []
    scores, costs = torch.tensor(rng.normal(size=(3, 3)), requires_grad=True), rng.random((3, 3))
    for graph_scores, cost in (scores, costs), (Hamming(costs, costs).augment(scores, gold), 0):
        graph = sp.FactorGraph()
        x = graph.binary(graph_scores)
        graph.add(sp.Matching(x))
        losses.append(sparsemap_loss(graph, {x: gold}, cost=cost))
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, scores) for loss in losses))


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        ([1, -2], r"cost\[1\] is -2; a cost must be"),
        ([1, np.nan], r"cost\[1\] is nan"),
        ([1, 2, 3], r"cost has shape \(3,\), which does not fit \(2,\)"),
        ("high", "cost must be real numbers"),
    ],
)
def test_bad_costs_are_rejected(cost, message):
    graph = sp.FactorGraph()
    with pytest.raises((TypeError, ValueError), match=message):
        hinge_loss(graph, {graph.binary([0.0, 1.0]): [0, 1]}, cost=cost)
