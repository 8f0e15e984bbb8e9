"""The layer and the losses under finite masks and offsets, against the same graphs without them."""

import numpy as np
import pytest
import torch

import structpred as sp
from structpred.nn import ConvergenceWarning, hinge_loss, sparsemap, sparsemap_loss
from structpred.variables import Categorical
from testing.random_factors import FACTOR_SAMPLERS
from testing.scaled_graphs import FLOAT32_MIN, MASKS, ScaledCase

pytestmark = pytest.mark.filterwarnings("error")


def compute_outputs(graph, x, scores, gold):
    """The marginals and both losses, with the gradient of each, as one vector."""
    leaf = torch.tensor(scores, requires_grad=True)
    graph.rescore(x, leaf)
    marginals = sparsemap(graph)[x].ravel()
    outputs = [marginals @ torch.arange(len(marginals)).double().cos()]
    outputs += [loss(graph, {x: gold}) for loss in (hinge_loss, sparsemap_loss)]
    gradients = [torch.autograd.grad(output, leaf)[0].ravel() for output in outputs]
    return torch.cat([marginals, torch.stack(outputs), *gradients]).detach().numpy()


@pytest.mark.parametrize("name", MASKS)
def test_an_avoidable_mask_acts_as_minus_infinity(name):
    for seed, kind in enumerate(list(FACTOR_SAMPLERS)[:-1], 202):
        finite = ScaledCase(seed, kind, MASKS[name])
        if finite.optimum < -1e3 or kind == "BinaryTable":
            continue
        infinite = ScaledCase(seed, kind, MASKS[name], lambda s: np.where(s < -1e3, -np.inf, s))
        gold = finite.assignments[finite.totals.argmax()]
        actual, expected = (
            compute_outputs(case.graph, case.x, case.graph.scores, gold)
            for case in (finite, infinite)
        )
        assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("mask", [-1e4, -1e14, FLOAT32_MIN])
def test_a_wholly_masked_row_leaves_the_others_alone(mask):
    graph = sp.FactorGraph()
    x = graph.binary([[1.0, 0.5, mask], [mask] * 3])
    graph.add(sp.ExactlyOne(x))
    expected = np.array([[0.75, 0.25, 0], [1 / 3] * 3])
    assert sparsemap(graph)[x].numpy() == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("offset", [1e5, 1e9])
@pytest.mark.parametrize(
    "make_factor",
    [
        lambda x, offset: sp.Matching(x),
        lambda x, offset: sp.AtMostOne(sp.concatenate([x, x.T])),
        lambda x, offset: sp.ExactlyOne(sp.concatenate([x, x.T])),
        lambda x, offset: sp.Sequence(
            Categorical(x.graph_identity, x.literals), np.eye(5) + offset
        ),
    ],
)
def test_an_offset_changes_nothing(make_factor, offset):
    def compute_with(offset):
        graph, scores = sp.FactorGraph(), np.random.default_rng(0).random((5, 5)) + offset
        x = graph.binary(scores)
        graph.add(make_factor(x, offset))
        return compute_outputs(graph, x, scores, np.eye(5))

    assert compute_with(offset) == pytest.approx(compute_with(20.0), abs=1e-5)


def test_a_huge_weight_that_is_off_does_not_change_the_gradient():
    def compute_with(weight):
        graph, scores = sp.FactorGraph(), np.array([0.6, 0.7, -5.0])
        x = graph.binary(scores)
        graph.add(sp.Linear(x, [1, 1, weight], lower=0.5))
        return compute_outputs(graph, x, scores, [1, 0, 0])

    assert compute_with(1e30) == pytest.approx(compute_with(1.0), abs=1e-6)


def test_scores_that_float64_cannot_resolve_are_not_reported_as_converged():
    graph = sp.FactorGraph()
    x = graph.binary([np.pi * 1e30, np.e * 1e30, 2**0.5 * 1e30, 0.5, 1.0])
    graph.add(sp.Budget(x[:3], 2))
    graph.add(sp.AtMostOne(x[2:]))
    with pytest.warns(ConvergenceWarning, match="huge scores"):
        assert not sparsemap(graph).converged
