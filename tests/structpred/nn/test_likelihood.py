"""The interface of `compute_nll_loss` and `StructuredDistribution`.

`backends/test_structure_contract.py` checks each structure's values against enumeration.
"""

from math import comb, log

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

import structpred as sp
from testing.structure_cases import StructureCase


def build_chain(emissions, transitions):
    graph = sp.FactorGraph()
    y = graph.categorical(emissions, name="y")
    graph.add(sp.Sequence(y, transitions))
    return graph, y


def compute_log_count(shape, build_factor):
    graph = sp.FactorGraph()
    graph.add(build_factor(graph.binary(np.zeros(shape))))
    return sp.nn.StructuredDistribution(graph).log_partition.item()


@pytest.mark.parametrize(
    ("shape", "build_factor", "count"),
    [
        ((30, 30), sp.SpanTree, comb(58, 29) // 30),  # Catalan
        ((30, 30), sp.Arborescence, 30**28),  # Cayley
        ((30, 30), lambda x: sp.Arborescence(x, single_root=True), 29**28),
        ((30, 30), lambda x: sp.Arborescence(x, projective=True), comb(87, 29) // 59),
        ((10, 10), sp.Alignment, 1_462_563),  # central Delannoy
        ((30, 2, 1), sp.Segmentation, 1_346_269),  # Fibonacci
    ],
)
def test_zero_scores_count_the_structures(shape, build_factor, count):
    assert compute_log_count(shape, build_factor) == pytest.approx(log(count), rel=1e-12)


@pytest.mark.parametrize("reduction", ["sum", "mean", "none"])
def test_arrays_and_graphs_add_up_to_torch_losses(reduction):
    torch.manual_seed(0)
    logits, odds = torch.randn(2, 3, 4, 5, 6, requires_grad=True), torch.randn(2, 3, 7)
    tags, flags = torch.randint(6, (2, 3, 4, 5)), torch.rand(2, 3, 7) < 0.5
    graphs, golds = [], []
    for index in range(2):
        graph, y = build_chain(logits[index], 0.0)
        graph.binary(odds[index])  # latent
        graphs.append(graph)
        golds.append({y: tags[index], graph.binary(odds[index]): flags[index]})
    loss = sp.nn.compute_nll_loss(graphs, golds, batched=True, reduction=reduction)
    expected = cross_entropy(logits.view(-1, 6), tags.view(-1), reduction="none").view(6, -1).sum(1)
    expected += (
        binary_cross_entropy_with_logits(odds, flags.float(), reduction="none").sum(2).ravel()
    )
    expected = expected if reduction == "none" else getattr(expected, reduction)()
    torch.testing.assert_close(
        *[(each, torch.autograd.grad(each.sum(), logits)) for each in (loss, expected)]
    )


def test_long_chain_keeps_float32_precision():
    torch.manual_seed(0)
    emissions, transitions = torch.randn(1500, 3) + 100, torch.randn(3, 3)
    marginals = []
    for dtype in torch.float32, torch.float64:
        graph, y = build_chain(emissions.to(dtype), transitions.to(dtype))
        marginals.append(sp.nn.StructuredDistribution(graph).marginals[y])
    torch.testing.assert_close(*marginals, rtol=0, atol=1e-4, check_dtype=False)


def test_offset_of_a_variable_does_not_change_the_loss():
    losses, transitions = [], torch.tensor([[0.5, -1.0], [2.0, 0.0]])
    for offset in 0.0, -1e9:
        graph, y = build_chain(
            torch.tensor([[1.0, 0.0], [offset, offset], [0.0, 3.0]]), transitions
        )
        losses.append(sp.nn.compute_nll_loss(graph, {y: [0, 1, 0]}))
    torch.testing.assert_close(*losses)


def test_distribution_keeps_its_scores_and_a_loss_notices_a_change():
    emissions = torch.zeros(2, 2, requires_grad=True)
    graph, y = build_chain(emissions, 0.0)
    distribution = sp.nn.StructuredDistribution(graph)
    emissions.data[0, 0] = 5.0
    assert distribution.entropy().item() == pytest.approx(log(4))
    with pytest.raises(ValueError, match="the scores of y changed"):
        sp.nn.compute_nll_loss(graph, {y: [0, 0]})


def test_log_partition_has_second_derivatives():
    def compute_log_partition(*scores):
        return sp.nn.StructuredDistribution(build_chain(*scores)[0], batched=True).log_partition

    scores = [torch.randn(shape).double().requires_grad_() for shape in [(2, 3, 2), (2, 2)]]
    assert torch.autograd.gradgradcheck(compute_log_partition, scores)


def test_queries_work_in_inference_mode():
    with torch.inference_mode():
        graph, y = build_chain(torch.tensor([[0.0, 1.0], [3.0, 0.0]]), 2 * torch.eye(2))
        distribution = sp.nn.StructuredDistribution(graph)
        assert distribution.mode[y].tolist() == [0, 0]
        expected = torch.tensor([5.0, 0.0, 4.0, 3.0]).logsumexp(0)
        torch.testing.assert_close(distribution.log_partition, expected)


def test_results_take_slices_and_negations():
    graph, y = build_chain(torch.randn(2, 4, 3), torch.randn(3, 3))
    distribution = sp.nn.StructuredDistribution(graph, batched=True)
    marginals, samples = distribution.marginals, distribution.sample((5, 2))
    assert torch.equal(marginals[~y[1, :, 0]], 1 - marginals[y][1, :, 0])
    assert torch.equal(samples[y[:, 1:]], samples[y][..., 1:])
    assert torch.equal(samples[y[0, 0, 2]], samples[y][..., 0, 0] == 2)
    with pytest.raises(ValueError, match="made after this result"):
        marginals[graph.binary(0.0)]


def test_infeasible_gold_has_an_infinite_loss_and_spares_the_other_examples():
    emissions = torch.zeros(2, 2, 2, requires_grad=True)
    graph, y = build_chain(emissions, [[0.0, -np.inf], [0.0, 0.0]])
    with pytest.warns(RuntimeWarning, match="gold is infeasible"):
        loss = sp.nn.compute_nll_loss(graph, {y: [[0, 1], [1, 1]]}, batched=True, reduction="none")
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([np.inf, log(3)])
    assert not emissions.grad[0].any() and emissions.grad[1].abs().min() > 0.3


@pytest.mark.parametrize(
    ("change", "tags", "message"),
    [
        (lambda g, y: g.rescore(y, np.full((2, 3), -np.inf)), [0, 1], "graph 0 is infeasible"),
        (None, [0, 1, 2], r"y needs values of shape \(2,\), not \(3,\)"),
        (None, [[0, 1]], r"y needs values of shape \(2,\), not \(1, 2\)"),
        (None, [0, -100], r"y\[1\] is -100; .*y\[known\]"),
    ],
)
def test_errors_name_the_cause(change, tags, message):
    graph, y = build_chain(np.zeros((2, 3)), np.eye(3))
    if change:
        change(graph, y)
    with pytest.raises(ValueError, match=message):
        sp.nn.compute_nll_loss(graph, {y: tags})


def test_batched_needs_a_batch_axis():
    with pytest.raises(ValueError, match="a factor joins the first axis of y"):
        sp.nn.StructuredDistribution(build_chain(np.zeros((2, 3)), 0.0)[0], batched=True)


@pytest.mark.parametrize("length", [4, 6])
def test_transitions_with_only_a_batch_axis_raise(length):
    transitions = np.random.default_rng(0).normal(size=(3, 2, 2))
    with pytest.raises(ValueError, match=r"ambiguous.*transitions\[\.\.\., None, :, :\]"):
        build_chain(np.zeros((3, length, 2)), transitions)
    batch, _ = build_chain(np.zeros((3, length, 2)), transitions[..., None, :, :])
    rows = [build_chain(np.zeros((length, 2)), matrix)[0] for matrix in transitions]
    assert sp.solve(batch).score == pytest.approx(sum(each.score for each in sp.solve(rows)))


@pytest.mark.parametrize(
    ("edges", "source", "message"),
    [
        ([[0, 1], [1, 0]], 0, "have the cycle"),
        ([[0, 1]], 0, r"edges has shape \(1, 2\) and x has \(2,\)"),
        ([[0, 1], [1, -2]], 0, "cannot be negative"),
        ([[0, 1], [1, 2]], 5, "source is 5"),
    ],
)
def test_path_checks_its_edges(edges, source, message):
    with pytest.raises(ValueError, match=message):
        sp.Path(sp.FactorGraph().binary([0.0, 0.0]), edges, source, 1)


@pytest.mark.parametrize(("source", "target", "expected"), [(1, 1, 0), (2, 0, -np.inf), (1, 2, 3)])
def test_path_between_any_two_nodes(source, target, expected):
    graph = sp.FactorGraph()
    graph.add(sp.Path(graph.binary([2.0, 3.0]), [[0, 1], [1, 2]], source, target))
    assert sp.solve(graph).score == sp.solve(graph, "cpsat").score == expected
    assert sp.nn.StructuredDistribution(graph).log_partition == expected


@pytest.mark.parametrize("kind", ["tree", "single-root tree"])
def test_entropy_gradient_of_flat_and_peaked_trees_in_one_batch(kind):
    case = StructureCase(kind, row_count=3)
    (scores,) = case.create_leaves()
    scaled = scores * torch.tensor([1.0, 3.0, 60.0])[:, None, None]
    scaled = scaled + scaled.mT * torch.tensor([0.0, 0.0, 1.0])[:, None, None]  # strong cycles
    entropies = sp.nn.StructuredDistribution(case.build_graph(scaled)[0], batched=True).entropy()
    logs = [case.score_assignments(row, scaled).log_softmax(0) for row in range(3)]
    totals = entropies.sum(), -sum(each.exp() @ each for each in logs)
    gradients = [torch.autograd.grad(total, scores, retain_graph=True) for total in totals]
    torch.testing.assert_close(*gradients, atol=1e-8, rtol=0)


@pytest.mark.parametrize("kind", ["chain", "tree"])
def test_create_graph_does_not_change_a_first_derivative(kind):
    case = StructureCase(kind)
    graph, x = case.build_graph(*(leaves := case.create_leaves()))
    distribution = sp.nn.StructuredDistribution(graph, batched=True)
    total = distribution.entropy().sum() + distribution.marginals[x].square().sum()
    gradients = [
        torch.autograd.grad(total, leaves, create_graph=each, retain_graph=True)
        for each in (True, False)
    ]
    torch.testing.assert_close(*gradients)


def test_gradient_of_the_logarithm_of_a_tiny_marginal_of_a_tree():
    rows = [[20, 30, -40, 30], [0, 0, 10, -20], [40, -40, -20, -10], [10, -10, -30, -40]]
    scores, graph = torch.tensor(rows, dtype=torch.float64, requires_grad=True), sp.FactorGraph()
    x = graph.binary(scores)
    graph.add(sp.Arborescence(x))
    distribution = sp.nn.StructuredDistribution(graph)
    totals = distribution.marginals[x][2, 1].log(), distribution.log_prob({x[2, 1]: True})
    torch.testing.assert_close(
        *[torch.autograd.grad(total, scores, retain_graph=True) for total in totals]
    )
