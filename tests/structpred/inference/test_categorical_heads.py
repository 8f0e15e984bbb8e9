"""Trees whose arcs are the states of a categorical variable for each dependent."""

import numpy as np
import pytest
import torch

import structpred as sp


def build_labelled_trees(arc_scores, label_scores, is_real, **options):
    """`label_scores[..., dependent, head, label]` join each head to a label."""
    graph = sp.FactorGraph()
    heads = graph.categorical(arc_scores, is_real)
    labels = graph.categorical(torch.zeros_like(label_scores[..., 0, :]), is_real)
    graph.add(sp.Arborescence(heads.swapaxes(-1, -2), **options))
    graph.add(sp.Table([heads, labels], label_scores))
    return graph, heads


@pytest.mark.parametrize("options", [{}, {"single_root": True, "projective": True}])
def test_categorical_heads_equal_binary_arcs(options):
    torch.manual_seed(0)
    arc_scores = torch.randn(3, 14, 14, dtype=float, requires_grad=True)
    label_scores = torch.randn(3, 14, 14, 2, dtype=float, requires_grad=True)
    is_real = (torch.arange(14) > 0) & (torch.arange(14) < torch.tensor([[14], [9], [2]]))
    graph, heads = build_labelled_trees(arc_scores, label_scores, is_real, **options)
    reference = sp.FactorGraph()
    arcs = reference.binary((arc_scores + label_scores.logsumexp(-1)).mT, is_real[:, None])
    reference.add(sp.Arborescence(arcs, **options))

    actual, expected = (sp.nn.StructuredDistribution(g, True) for g in (graph, reference))
    assert actual.is_exact
    torch.testing.assert_close(actual.log_partition, expected.log_partition)
    torch.testing.assert_close(actual.marginals[heads], expected.marginals[arcs].mT)

    tree = expected.mode[arcs].mT
    for nodes in slice(None), slice(1, 5):
        losses = (
            sp.nn.compute_nll_loss(graph, {heads[:, nodes]: tree.int().argmax(-1)[:, nodes]}),
            sp.nn.compute_nll_loss(reference, {arcs.swapaxes(1, 2)[:, nodes]: tree[:, nodes]}),
        )
        torch.testing.assert_close(*losses)
        inputs = arc_scores, label_scores
        gradients = [torch.autograd.grad(loss, inputs, retain_graph=True) for loss in losses]
        torch.testing.assert_close(*gradients)

    samples = sp.draw_samples(graph, 2000, seed=0, batched=True)
    assert samples.is_exact
    frequencies = samples[heads.states].mean(0)
    np.testing.assert_allclose(frequencies, actual.marginals[heads].detach(), atol=0.05)


def test_root_with_a_head_is_infeasible():
    graph, _ = build_labelled_trees(torch.zeros(8, 8), torch.zeros(8, 8, 2), None)
    marginals = sp.infer_marginals(graph)
    assert marginals.is_exact and marginals.log_partition == -np.inf
