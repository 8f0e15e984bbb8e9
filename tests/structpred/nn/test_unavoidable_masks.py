"""Queries whose small results must survive huge scores, against the same graph without them."""

from fractions import Fraction
from operator import mul

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch.distributions import kl_divergence

import structpred as sp
from testing.structure_cases import StructureCase

FLOAT32_MIN = torch.finfo(torch.float32).min


def compute_queries(case, scores, has_side_factor):
    leaves = [scores.float().requires_grad_(), *case.create_leaves(dtype=torch.float32)[1:]]
    graph, x = case.build_graph(*leaves)
    if has_side_factor:  # the graph is then no set of independent structures
        graph.add(sp.AtMostOne(graph.binary(np.zeros((len(scores), 2)))))
    gold = {x: case.encode_values(torch.stack([each[0] for each, _ in case.assignments]))}
    distribution = sp.nn.StructuredDistribution(graph, batched=True)
    values = [
        distribution.marginals[x].square().flatten(1).sum(1),
        distribution.entropy(),
        distribution.log_prob(gold),
        sp.nn.compute_nll_loss(graph, gold, batched=True, reduction="none"),
    ]
    gradients = [torch.autograd.grad(v.sum(), leaves, retain_graph=True) for v in values]
    marginals = sp.infer_marginals(graph, batched=True)
    np.testing.assert_allclose(distribution.log_partition.detach(), marginals.log_partition, 1e-6)
    return values, gradients, marginals[x]


@pytest.mark.parametrize("has_side_factor", [False, True])
@pytest.mark.parametrize("mask_score", [-1e9, FLOAT32_MIN])
@pytest.mark.parametrize("kind", ["chain", "categorical", "single-root tree", "projective tree"])
def test_mask_on_all_states_or_heads_changes_no_probability(kind, mask_score, has_side_factor):
    case, results = StructureCase(kind, row_count=3), []
    for score in mask_score, 0.0:
        scores = case.scores[0].clone()
        scores.select(1 if case.kind.is_categorical else 2, -1).fill_(score)
        results.append(compute_queries(case, scores, has_side_factor))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("has_side_factor", [False, True])
@pytest.mark.parametrize("mask_score", [-1e9, FLOAT32_MIN])
def test_mask_on_a_span_of_every_tree_changes_no_probability(mask_score, has_side_factor):
    case, results = StructureCase("span tree", row_count=3), []
    for score in mask_score, 0.0:
        scores = case.scores[0].clone()
        scores[:, 0, 0] = score
        results.append(compute_queries(case, scores, has_side_factor))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("has_side_factor", [False, True])
@pytest.mark.parametrize("spans", [(1, 1), (1, 6), np.diag_indices(8)], ids=str)
def test_mask_on_spans_of_every_tree_changes_no_query(spans, has_side_factor):
    is_real, results = np.array([0, 1, 1, 1, 0, 1, 1, 0], bool), []
    for score in FLOAT32_MIN, 0.0:
        graph, scores = sp.FactorGraph(), np.random.default_rng(0).normal(size=(8, 8))
        scores[spans] = score
        x = graph.binary(scores, mask=is_real[:, None] & is_real)
        graph.add(sp.SpanTree(x))
        if has_side_factor:
            graph.add(sp.AtMostOne(x[[1, 5], [2, 6]]))
        best = sp.solve(graph)
        distribution = sp.nn.StructuredDistribution(graph)
        results.append(
            [
                *(each[x] for each in [best, *sp.top_k(graph, 3)]),
                sp.infer_marginals(graph)[x],
                sp.draw_samples(graph, 20, seed=0)[x],
                distribution.marginals[x].numpy(),
                sp.nn.compute_nll_loss(graph, {x: best[x]}).item(),
            ]
        )
    torch.testing.assert_close(*results, atol=1e-6, rtol=0)


def build_exclusive_graph(scores):
    graph = sp.FactorGraph()
    x = graph.binary(scores)
    graph.add(sp.AtMostOne(x))
    return sp.nn.StructuredDistribution(graph), x


def compute_exclusive_log_probabilities(scores):
    return torch.cat([scores, scores.new_zeros(1)]).log_softmax(0)


@pytest.mark.parametrize("rare_score", [-8.0, -15.0, -30.0, -200.0])
def test_gradient_of_the_logarithm_of_a_tiny_marginal(rare_score):
    scores = torch.tensor([0.3, rare_score, -0.5, rare_score], dtype=float, requires_grad=True)
    distribution, x = build_exclusive_graph(scores)
    actual = distribution.marginals[x][1:].log().sum()
    expected = compute_exclusive_log_probabilities(scores)[1:-1].sum()
    gradients = [torch.autograd.grad(each, scores) for each in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=0)


def test_gradient_of_a_divergence_from_a_mask_on_a_negligible_state():
    scores = torch.tensor([0.3, -60.0, -0.5], dtype=float, requires_grad=True)
    other_scores = torch.tensor([1.0, -1e12, 0.2], dtype=float)
    actual = kl_divergence(*(build_exclusive_graph(each)[0] for each in (scores, other_scores)))
    log_p, log_q = map(compute_exclusive_log_probabilities, (scores, other_scores))
    expected = log_p.exp() @ (log_p - log_q)
    gradients = [torch.autograd.grad(each, scores) for each in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-7, rtol=0)


def test_infeasible_example_of_several_structures_has_no_probability():
    scores = torch.zeros(2, 2, 3, 2)
    scores[0, 0, 1] = -torch.inf
    graph = sp.FactorGraph()
    y = graph.categorical(scores)
    graph.add(sp.Sequence(y, torch.zeros(2, 2)))
    distribution = sp.nn.StructuredDistribution(graph, batched=True)
    entropy = 6 * np.log(2)
    assert distribution.entropy().tolist() == pytest.approx([0, entropy])
    log_probabilities = distribution.log_prob({y: torch.zeros(2, 2, 3, dtype=torch.long)})
    assert log_probabilities.tolist() == pytest.approx([-np.inf, -entropy])
    assert distribution.marginals[y].sum((1, 2, 3)).tolist() == [0, 6]


def mask_items_until_unavoidable(case):
    """Mask items at random until each assignment of the first row has two, and some have more."""
    indicators, generator = case.assignments[0][0].double(), torch.Generator().manual_seed(0)
    is_masked = torch.zeros(indicators.shape[1:], dtype=torch.bool)
    for item in torch.randperm(is_masked.numel(), generator=generator):
        is_masked.view(-1)[item] = True
        if (counts := (indicators * is_masked).flatten(1).sum(1)).min() >= 2:
            break
    assert counts.max() > counts.min()
    return is_masked, counts


@pytest.mark.parametrize("kind", ["span tree", "projective tree", "segmentation", "alignment"])
def test_distribution_is_over_the_assignments_with_the_fewest_masks(kind):
    case = StructureCase(kind, row_count=1)
    indicators, (is_masked, counts) = case.assignments[0][0], mask_items_until_unavoidable(case)
    scores, *others = case.create_leaves()
    unmasked = case.score_assignments(0, scores.masked_fill(is_masked, 0.0), *others)
    log_probabilities = unmasked.masked_fill(counts > counts.min(), -torch.inf).log_softmax(0)
    probabilities = log_probabilities.exp().detach()
    expected = torch.tensordot(probabilities, indicators.double(), 1)

    graph, x = case.build_graph(scores.masked_fill(is_masked, FLOAT32_MIN), *others)
    distribution = sp.nn.StructuredDistribution(graph, batched=True)
    marginals = sp.infer_marginals(graph, batched=True)
    for actual in marginals[x], distribution.marginals[x].detach():
        np.testing.assert_allclose(actual[0], expected, atol=1e-9)
    for actual in marginals.log_partition, distribution.log_partition.detach():
        np.testing.assert_allclose(actual, [counts.min() * FLOAT32_MIN], 1e-12)
    np.testing.assert_allclose(sp.draw_samples(graph, 2000, 0)[x].mean(0)[0], expected, atol=0.05)
    entropy = torch.special.entr(probabilities).sum().item()
    assert distribution.entropy().item() == pytest.approx(entropy, abs=1e-8)

    best, worst = probabilities.argmax(), counts.argmax()
    (found,) = case.find_assignments(0, torch.from_numpy(sp.solve(graph)[x]))
    assert probabilities[found].item() == pytest.approx(probabilities.max().item())
    loss = sp.nn.compute_nll_loss(graph, {x: indicators[best][None]}, batched=True)
    results = [
        (each, *torch.autograd.grad(each, scores, retain_graph=True))
        for each in (loss, -log_probabilities[best])
    ]
    torch.testing.assert_close(*results, atol=1e-9, rtol=0)
    log_probability = distribution.log_prob({x: indicators[worst][None]}).item()
    assert log_probability == pytest.approx((counts.max() - counts.min()).item() * FLOAT32_MIN)

    plain = sp.nn.StructuredDistribution(case.build_graph(scores, *others)[0], batched=True)
    plain_logs = case.score_assignments(0, scores, *others).log_softmax(0).detach()
    divergence = kl_divergence(distribution, plain).item()
    assert divergence == pytest.approx(-entropy - (probabilities @ plain_logs).item(), abs=1e-8)
    excess_count = (plain_logs.exp() @ counts - counts.min()).item()
    assert kl_divergence(plain, distribution).item() == pytest.approx(-FLOAT32_MIN * excess_count)
    assert kl_divergence(distribution, distribution).item() == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("scores", [[FLOAT32_MIN, -1e9], [-1e30, -1e12, -1e20], [1e20]])
@pytest.mark.parametrize("kind", ["chain by step", "tree", "path"])
def test_masks_of_several_sizes_with_padding_match_rational_arithmetic(kind, scores):
    case, rng = StructureCase(kind), np.random.default_rng(0)
    arrays = [
        np.where(rng.random(each.shape) < 0.7, rng.choice(scores, each.shape), each)
        for each in case.scores
    ]
    graph, x = case.build_graph(*map(torch.from_numpy, arrays))
    marginals = sp.infer_marginals(graph, batched=True)
    for row, parts in enumerate(case.assignments[:3]):
        counts = torch.cat([each.flatten(1) for each in parts[: len(arrays)]], 1).long().tolist()
        values = [Fraction(value) for array in arrays for value in array[row].ravel()]
        totals = [sum(map(mul, each, values)) for each in counts]
        probabilities = softmax([float(total - max(totals)) for total in totals])
        expected = np.tensordot(probabilities, parts[0], 1)
        np.testing.assert_allclose(marginals[x][row], expected, atol=1e-6)
        assert marginals.log_partition[row] == pytest.approx(float(max(totals)), rel=1e-9, abs=5)
