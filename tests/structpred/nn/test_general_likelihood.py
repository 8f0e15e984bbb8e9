"""Likelihood of graphs that are not independent structures, against enumeration with autograd."""

import numpy as np
import pytest
import torch
from torch.distributions import kl_divergence

import structpred as sp
from structpred.inference.sum_product import lowering
from testing.categorical_models import list_lattice_edges
from testing.mixed_graphs import MixedGraphSampler
from testing.random_graphs import list_assignments

SHAPES = (2, 4, 3), (2, 2), (3, 3), (2, 3), (2,), (3,)
ROWS = np.array([[0, 1], [2, 0], [1, 1]])
STATES = torch.cartesian_prod(*[torch.arange(3)] * 4, *[torch.arange(2)] * 2)


def draw_scores(seed):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator).double().requires_grad_() for shape in SHAPES]


def build_graph(emissions, flags, transitions, table, pair, sparse):
    graph = sp.FactorGraph()
    y, z = graph.categorical(emissions), graph.binary(flags)
    graph.add(sp.Sequence(y, transitions))
    graph.add(sp.Table([z[:, 0], y[:, 3]], table))
    graph.add(sp.Pair(y[:, 0, 1], ~z[:, 1], pair))
    graph.add(sp.Table([y[:, 1], z[:, 1]], sparse, states=ROWS))
    graph.add(sp.Budget(y[..., 0], 2))
    return graph, y, z


def score_assignments(emissions, flags, transitions, table, pair, sparse):
    """Return `[example, feasible assignment]`, and those assignments."""
    matches = (STATES[:, None, [1, 5]] == torch.tensor(ROWS)).all(-1)
    is_feasible = matches.any(1) & ((STATES[:, :4] == 0).sum(1) <= 2)
    y, z = STATES[is_feasible].split([4, 2], 1)
    totals = emissions[:, range(4), y].sum(-1) + flags @ z.T.double()
    totals = totals + transitions[y[:, :-1], y[:, 1:]].sum(1) + table[z[:, 0], y[:, 3]]
    totals = totals + pair[:, None] * ((y[:, 0] == 1) & (z[:, 1] == 0))
    return totals + matches[is_feasible].double() @ sparse, y, z


def check_values_and_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    weights = torch.linspace(-1, 2, actual.numel()).double().view(actual.shape)
    gradients = [
        torch.autograd.grad(each, inputs, weights, retain_graph=True) for each in (actual, expected)
    ]
    torch.testing.assert_close(*gradients)


def test_every_query_matches_enumeration():
    scores, other_scores = draw_scores(0), draw_scores(1)
    (graph, y, z), (totals, tags, flags) = build_graph(*scores), score_assignments(*scores)
    p, q = (sp.nn.StructuredDistribution(g, True) for g in (graph, build_graph(*other_scores)[0]))
    log_p, log_q = totals.log_softmax(1), score_assignments(*other_scores)[0].log_softmax(1)
    assert p.is_exact and p.batch_shape == (2,)
    check_values_and_gradients(p.log_partition, totals.logsumexp(1), scores)
    check_values_and_gradients(p.marginals[z], log_p.exp() @ flags.double(), scores)
    check_values_and_gradients(p.entropy(), -(log_p.exp() * log_p).sum(1), scores)
    divergence = (log_p.exp() * (log_p - log_q)).sum(1)
    check_values_and_gradients(kl_divergence(p, q), divergence, scores + other_scores)

    best = totals.argmax(1)
    assert torch.equal(p.mode[y], tags[best])
    check_values_and_gradients(p.log_prob(p.mode), log_p.amax(1), scores)
    loss = sp.nn.compute_nll_loss(graph, {y[:, 2]: [1, 1]}, batched=True, reduction="none")
    check_values_and_gradients(loss, -log_p[:, tags[:, 2] == 1].logsumexp(1), scores)

    torch.manual_seed(0)
    torch.testing.assert_close(
        p.sample((4000,))[z].double().mean(0), p.marginals[z], atol=0.03, rtol=0
    )
    assert p.log_prob(p.sample((2, 3))).isfinite().sum() == 2 * 3 * 2


@pytest.mark.parametrize("dense_cells", [1, 1 << 12])
def test_gradients_reach_the_scores_of_structures(dense_cells, monkeypatch):
    def compute_queries(arc_scores, siblings, grandparents, segment_scores, transitions):
        graph = sp.FactorGraph()
        arcs, segments = graph.binary(arc_scores), graph.binary(segment_scores)
        graph.add(sp.HeadAutomaton(arcs, siblings, grandparents))
        graph.add(sp.Segmentation(segments, transitions))
        graph.add(sp.Implies(arcs[0, 1], segments[0, 0, 1]))
        distribution = sp.nn.StructuredDistribution(graph)
        return distribution.log_partition, distribution.entropy(), distribution.marginals[arcs]

    monkeypatch.setattr(lowering, "_DENSE_CELLS", dense_cells)
    shapes = (3, 3), (3, 3, 3), (3, 3, 3), (2, 2, 2), (2, 2)
    scores = [torch.randn(shape).double().requires_grad_() for shape in shapes]
    assert torch.autograd.gradcheck(compute_queries, scores, fast_mode=True)


def test_entropy_and_likelihood_of_every_family():
    sampler = MixedGraphSampler(0, 2)
    for _ in range(30):
        case = sampler.draw_case()
        distribution = sp.nn.StructuredDistribution(case.graph)
        if case.totals.max() > -np.inf:
            expected = torch.distributions.Categorical(logits=torch.tensor(case.totals))
            torch.testing.assert_close(distribution.entropy(), expected.entropy())
            indices = [0, case.totals.argmax()]
            actual = distribution.log_prob({case.x: list_assignments(len(case.x))[indices]})
            torch.testing.assert_close(actual, expected.logits[indices])


def test_infeasible_gold_and_infeasible_graphs():
    scores = torch.zeros(2, 3, requires_grad=True)
    graph = sp.FactorGraph()
    x = graph.binary(scores)
    graph.add(sp.AtMostOne(x))
    with pytest.warns(RuntimeWarning, match="gold is infeasible"):
        loss = sp.nn.compute_nll_loss(graph, {x: [[1, 1, 0], [0, 1, 0]]}, batched=True)
    loss.backward()
    assert loss == torch.inf and loss.dtype == torch.float32
    assert scores.grad.tolist() == [[0, 0, 0], [0.25, -0.75, 0.25]]
    graph.clamp(x[0], True)
    distribution = sp.nn.StructuredDistribution(graph, batched=True)
    assert distribution.log_partition[0] == -torch.inf and distribution.entropy()[0] == 0
    assert not distribution.marginals[x][0].any() and not distribution.mode[x][0].any()
    with pytest.raises(ValueError, match="graph 0 is infeasible"):
        sp.nn.compute_nll_loss(graph, {x: np.zeros((2, 3))}, batched=True)


def test_approximation_is_used_only_on_request():
    def compute_loss(coupling, approximate):
        graph = sp.FactorGraph()
        x = graph.binary(torch.zeros(2500))
        graph.add(sp.Table(x[list_lattice_edges(50, 50)], coupling * torch.eye(2)))
        return sp.nn.compute_nll_loss(graph, {x: np.zeros(2500)}, approximate=approximate)

    coupling = torch.tensor(0.1, requires_grad=True)
    with pytest.raises(ValueError, match=r"intractable.*approximate=True.*hinge_loss"):
        compute_loss(coupling, False)
    compute_loss(coupling, True).backward()
    # At a high temperature, each of the 4,900 edges disagrees as if it were alone.
    assert coupling.grad.item() == pytest.approx(-4900 / (1 + np.exp(0.1)), rel=1e-3)


@pytest.mark.parametrize("is_partial", [False, True])
def test_costs_give_the_softmax_margin_loss(is_partial):
    scores, gold = draw_scores(0), torch.tensor([[1, 2, 0, 1], [0, 0, 2, 2]])
    (graph, y, _), (totals, tags, _) = build_graph(*scores), score_assignments(*scores)
    costs, count = torch.tensor([0.5, 2.0, 1.0, 3.0]).double(), 2 if is_partial else 4
    is_wrong = (tags != gold[:, None])[..., :count]
    expected = (totals + is_wrong.double() @ costs[:count]).logsumexp(1)
    expected = expected - totals.masked_fill(is_wrong.any(-1), -torch.inf).logsumexp(1)
    actual = sp.nn.compute_nll_loss(
        graph, {y[:, :count]: gold[:, :count]}, cost=costs[:count], batched=True, reduction="none"
    )
    check_values_and_gradients(actual, expected, scores)


def test_costs_apply_to_a_list_of_padded_structures():
    def compute_loss(scores, cost):
        graphs = [sp.FactorGraph(), sp.FactorGraph()]
        arrays = [graph.categorical(scores, tags >= 0) for graph in graphs]
        for graph, y in zip(graphs, arrays, strict=True):
            graph.add(sp.Sequence(y, transitions))
        return sp.nn.compute_nll_loss(graphs, [{y: tags} for y in arrays], cost=cost)

    emissions, _, transitions, *_ = draw_scores(0)
    tags = torch.tensor([[1, 2, 0, 1], [0, 2, -1, -1]])
    expected = compute_loss(emissions + 0.5 * (tags[..., None] != torch.arange(3)), 0)
    check_values_and_gradients(compute_loss(emissions, 0.5), expected, [emissions, transitions])


@pytest.mark.parametrize("has_infeasible_gold", [False, True])
@pytest.mark.filterwarnings("ignore:gold is infeasible")
def test_reduced_loss_of_a_batch_equals_that_of_its_examples(has_infeasible_gold):
    emissions = torch.randn(3, 4, 3, dtype=torch.float64, requires_grad=True)
    tags = torch.tensor([[0, 1, 2, 2], [2, 2, 0, -1], [1, int(has_infeasible_gold), -1, -1]])
    graph = sp.FactorGraph()
    y = graph.categorical(emissions, mask=tags >= 0)
    graph.add(sp.Sequence(y, np.eye(3)))
    graph.add(sp.AtMostOne(y[..., 1]))
    losses = [
        sp.nn.compute_nll_loss(graph, {y: tags}, batched=True, reduction=reduction).mean()
        for reduction in ("mean", "none")
    ]
    assert losses[0].isinf() == has_infeasible_gold
    torch.testing.assert_close(*[(each, *torch.autograd.grad(each, emissions)) for each in losses])
