"""Belief propagation on a device, against exact inference and the host's belief propagation."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import structpred as sp
from structpred.backends import dispatch as backend_dispatch
from structpred.backends.torch_backend.propagation.messages import DeviceMessages
from structpred.backends.torch_backend.propagation.regions import HostRegionGroup
from structpred.inference.sum_product import (
    approximation,
    device_propagation,
    device_regions,
    dispatch,
    lowering,
)
from structpred.inference.sum_product.dispatch import InferencePlan, WorkLimits, iter_estimates
from structpred.nn import flat_distribution
from structpred.problem.flattening import flatten_graphs
from structpred.problem.limits import UNLIMITED
from testing.admm_backends import FAST_BACKENDS, needs_cuda, select_backend
from testing.categorical_models import list_lattice_edges
from testing.mixed_graphs import MixedGraphSampler


@pytest.fixture(params=FAST_BACKENDS)
def device(request, monkeypatch):
    """Trees take the torch operations, unless the back end is Triton."""
    monkeypatch.setattr(backend_dispatch.numba_backend, "supports_batch", lambda _: False)
    if request.param != "cuda-triton":
        monkeypatch.setattr(backend_dispatch, "_load_triton_backend", lambda _: None)
    return select_backend(request.param, monkeypatch)


@pytest.fixture
def small_regions(monkeypatch):
    """Make small factors take the forms that otherwise only large ones do."""
    monkeypatch.setattr(lowering, "_DENSE_CELLS", 1)
    monkeypatch.setattr(lowering, "MAX_DENSE_LOGIC_ARITY", 0)


def disable_elimination(monkeypatch):
    monkeypatch.setattr(dispatch, "plan_junction_tree", lambda *_, **__: None)


def use_plain_host_propagation(monkeypatch):
    """The smallest mini-buckets have the fixed points of ordinary belief propagation."""
    disable_elimination(monkeypatch)
    monkeypatch.setattr(approximation, "_FIRST_BUCKET_CELLS", 1)
    monkeypatch.setattr(approximation, "_MIN_ITERATIONS", approximation.MAX_ITERATIONS)
    monkeypatch.setattr(approximation._Search, "grow_buckets", lambda _, run: run)


def run_plans(graphs, device):
    """Return each graph's log-partition, and the marginals of its variables and factor scores."""
    limits, results = replace(UNLIMITED, device=device and str(device)), {}
    plans = [
        InferencePlan(flatten_graphs([g]), WorkLimits(20, 0.05, False), limits) for g in graphs
    ]
    for index, plan, (beliefs, _, _) in iter_estimates(plans):
        results[index] = np.r_[
            beliefs.log_partition,
            plan.lowering.compute_variable_marginals(beliefs),
            plan.lowering.compute_value_marginals(beliefs),
        ]
    return np.concatenate([results[index] for index in range(len(graphs))])


def build_acyclic_graph(add_factor, shape, is_categorical=False, mask=None):
    """Build a factor whose variables each have a side factor, so that there is no cycle."""
    generator, graph = np.random.default_rng(0), sp.FactorGraph()
    x = (graph.categorical if is_categorical else graph.binary)(generator.normal(size=shape), mask)
    add_factor(graph, x, lambda *shape: generator.normal(size=shape))
    literals = x[..., 0] if is_categorical else x
    side = graph.binary(generator.normal(size=literals.shape))
    graph.add(sp.Pair(literals, side, generator.normal(size=literals.shape)))
    return graph


def list_acyclic_graphs():
    factors = [
        (lambda x, _: sp.ExactlyOne(x), (3, 12)),
        (lambda x, _: sp.AtMostOne(~x), (2, 30)),
        (lambda x, _: sp.Or(x), (2, 3)),
        (lambda x, _: sp.Or(x[:-1], out=x[-1]), (5,)),
        (lambda x, _: sp.Budget(x, 3), (2, 20)),
        (lambda x, _: sp.Linear(x, np.arange(14) - 4, 7, 11), (14,)),
        (lambda x, _: sp.Knapsack(x, 37 * np.arange(20) % 101, 400), (20,)),
        (lambda x, draw: sp.Table(x, draw(2, 2, 2, 2)), (2, 3)),
        (lambda x, _: sp.Arborescence(x), (6, 6)),
        (lambda x, _: sp.Arborescence(x), (2, 7, 7)),
        (lambda x, _: sp.Arborescence(x, projective=True), (6, 6)),
        (lambda x, _: sp.Arborescence(x, single_root=True), (6, 6)),
        (lambda x, _: sp.SpanTree(x), (5, 5)),
        (lambda x, _: sp.SpanTree(x), (7, 7)),
        (lambda x, draw: sp.Segmentation(x, draw(2, 2)), (6, 3, 2)),
        (lambda x, _: sp.Alignment(x), (2, 4, 5)),
        (lambda x, _: sp.Path(x, [[0, 1], [0, 2], [1, 2], [1, 3], [2, 3], [2, 4]], 0, 3), (6,)),
    ]
    graphs = [
        build_acyclic_graph(lambda g, x, draw, build=build: g.add(build(x, draw)), shape)
        for build, shape in factors
    ]
    for add_factor, shape, mask in [
        (lambda g, y, draw: g.add(sp.Sequence(y, draw(3, 3))), (2, 9, 3), None),
        (lambda g, y, _: g.add(sp.Arborescence(y.swapaxes(0, 1))), (6, 6), np.arange(6) > 0),
    ]:
        graphs.append(build_acyclic_graph(add_factor, shape, is_categorical=True, mask=mask))
    return graphs


def build_lattice(scores, coupling):
    graph, side = sp.FactorGraph(), int(scores.shape[-2] ** 0.5)
    y, (first, second) = graph.categorical(scores), list_lattice_edges(side, side).T
    graph.add(sp.Table([y[..., first, :], y[..., second, :]], coupling))
    return graph, y


def test_every_device_routine_is_exact_on_trees(device, small_regions, monkeypatch):
    graphs = list_acyclic_graphs()
    expected = run_plans(graphs, None)
    assert np.isfinite(expected).all()
    disable_elimination(monkeypatch)
    monkeypatch.setattr(HostRegionGroup, "compute_marginals", None)
    monkeypatch.setattr(device_propagation, "_MAX_GROUP_CELLS", 400)
    np.testing.assert_allclose(run_plans(graphs, device), expected, atol=1e-5)


@pytest.mark.parametrize(("scale", "mask"), [(1, -np.inf), (1, -1e30), (300, -1e9)])
def test_masks_and_large_scores_are_exact_on_trees(device, monkeypatch, scale, mask):
    generator, graphs = np.random.default_rng(0), []
    for build_factor in sp.ExactlyOne, sp.Arborescence, sp.SpanTree, sp.Alignment:
        scores, graph = scale * generator.normal(size=(2, 10, 10)), sp.FactorGraph()
        scores[0, 2, 4:7] = scores[1, 5, 5] = mask
        x, side = graph.binary(scores[0]), graph.binary(scores[1])
        graph.add(build_factor(x))
        graph.add(sp.Implies(side, ~x))
        graphs.append(graph)
    expected = run_plans(graphs, None)
    disable_elimination(monkeypatch)
    np.testing.assert_allclose(run_plans(graphs, device), expected, atol=1e-4, rtol=0)


def test_factors_on_the_host_are_exact_on_trees(device, monkeypatch):
    def add_clamped_tree(graph, x, _):
        graph.add(sp.Arborescence(x))
        graph.clamp(x[2, 3], True)

    graphs = [
        build_acyclic_graph(add_clamped_tree, (6, 6)),
        build_acyclic_graph(lambda g, x, _: g.add(sp.Budget(x, 2)), (2, 40)),
        build_acyclic_graph(lambda g, x, _: g.add(sp.Budget(x, 2)), (2, 12)),
        build_acyclic_graph(lambda g, x, _: g.add(sp.Linear(x, lower=2900, upper=3000)), (6000,)),
    ]
    expected = run_plans(graphs[:3], None)
    use_plain_host_propagation(monkeypatch)
    expected = np.append(expected, run_plans(graphs[3:], None))
    monkeypatch.setattr(device_regions, "MAX_PATH_DEPTH", 20)
    monkeypatch.setattr(device_propagation, "MAX_PATH_DEPTH", 20)
    np.testing.assert_allclose(run_plans(graphs, device), expected, atol=1e-4)


def test_loopy_graphs_agree_with_the_host(device, monkeypatch):
    generator = np.random.default_rng(0)
    lattice, y = build_lattice(generator.normal(size=(36, 3)), generator.normal(size=(3, 3)) / 2)
    lattice.add(sp.Budget(y[:, 0], 9))
    lattice.clamp(y[0], 1)
    parse = sp.FactorGraph()
    arcs = parse.binary(generator.normal(size=(6, 6)))
    parse.add(sp.Arborescence(arcs))
    parse.add(sp.HeadAutomaton(arcs, generator.normal(size=(6, 6, 6)) / 3))
    matching = sp.FactorGraph()
    matching.add(sp.Matching(matching.binary(generator.normal(size=(10, 12)))))
    use_plain_host_propagation(monkeypatch)
    graphs = [lattice, parse, matching]
    actual = run_plans(graphs, device)
    monkeypatch.setattr(lowering, "_AUTOMATON_CELLS", -1e9)  # a chain of tables converges slowly
    np.testing.assert_allclose(actual, run_plans(graphs, None), atol=1e-4)


def test_results_are_valid_for_every_family(device, small_regions, monkeypatch):
    sampler = MixedGraphSampler(0, 2)
    cases = [sampler.draw_case() for _ in range(40)]
    disable_elimination(monkeypatch)
    limits = replace(UNLIMITED, device=str(device))
    plans = [InferencePlan(flatten_graphs([c.graph]), WorkLimits(0, 0), limits) for c in cases]
    assert sum(plan.runs_on_device for plan in plans) > 20
    for index, _, (beliefs, lower, upper) in iter_estimates(plans):
        assert lower - 1e-9 <= np.logaddexp.reduce(cases[index].totals) <= upper
        assert beliefs.log_partition < np.inf
        assert ((beliefs.unary >= 0) & (beliefs.unary <= 1 + 1e-9)).all()


def test_infer_marginals_uses_the_device_only_for_intractable_examples(device, monkeypatch):
    scores = np.random.default_rng(0).normal(size=(3, 900, 3))
    scores[1, 60:, 1:] = -np.inf  # two rows remain
    graph, y = build_lattice(scores, coupling := 0.3 * np.eye(3))
    batch_sizes, propagate_beliefs = [], device_propagation.propagate_beliefs
    monkeypatch.setattr(
        device_propagation,
        "propagate_beliefs",
        lambda batch, *rest: batch_sizes.append(len(batch)) or propagate_beliefs(batch, *rest),
    )
    actual = sp.infer_marginals(graph, batched=True, device=device)
    exact = sp.infer_marginals(build_lattice(scores[1], coupling)[0])
    estimate = run_plans([build_lattice(scores[2], coupling)[0]], None)
    assert batch_sizes == [2] and actual.method == "belief propagation" and not actual.is_exact
    assert actual.lower_bound[1] == actual.upper_bound[1] == pytest.approx(exact.log_partition)
    assert (actual.lower_bound > 0).all()
    assert actual.log_partition[2] == pytest.approx(estimate[0], rel=1e-4)
    np.testing.assert_allclose(actual[y][2].ravel(), estimate[1:2701], atol=0.01)
    assert np.array_equal(sp.infer_marginals(graph, batched=True, device=device)[y], actual[y])
    expired = sp.infer_marginals(graph, batched=True, device=device, time_limit=0)
    np.testing.assert_allclose(expired[y].sum(-1), 1)


def test_an_unusable_device_is_an_error():
    with pytest.raises(ValueError, match=r"device must be an available .* not 'cuda:99'"):
        sp.infer_marginals(sp.FactorGraph(), device="cuda:99")


def test_losses_and_gradients_agree_with_the_host(device, monkeypatch):
    def compute_gradients(score_device):
        generator = torch.Generator().manual_seed(0)
        inputs = [
            (scale * torch.randn(shape, generator=generator)).double().to(score_device)
            for scale, shape in [(1.0, (2, 16, 3)), (0.4, (3, 3))]
        ]
        graph, y = build_lattice(*(each.requires_grad_() for each in inputs))
        gold = {y[:, :2]: [[0, 1], [2, 2]]}
        loss = sp.nn.compute_nll_loss(graph, gold, batched=True, approximate=True)
        distribution = sp.nn.StructuredDistribution(graph, batched=True, approximate=True)
        outputs = loss, distribution.entropy().sum(), distribution.marginals[y][0, 5, 1]
        assert not distribution.is_exact and loss.device == inputs[0].device
        return outputs, [torch.autograd.grad(each, inputs, retain_graph=True) for each in outputs]

    use_plain_host_propagation(monkeypatch)
    expected = compute_gradients("cpu")
    monkeypatch.setattr(dispatch, "approximate_beliefs", None)
    if device.type == "cpu":
        monkeypatch.setattr(flat_distribution, "select_propagation_device", str)
    actual = compute_gradients(device)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3, check_device=False)


@needs_cuda
def test_no_iteration_synchronises(small_regions, monkeypatch):
    def run_checked_iteration(messages):
        torch.cuda.set_sync_debug_mode("error")
        try:
            run_iteration(messages)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    run_iteration = DeviceMessages.run_iteration
    monkeypatch.setattr(DeviceMessages, "run_iteration", run_checked_iteration)
    disable_elimination(monkeypatch)
    assert np.isfinite(run_plans(list_acyclic_graphs(), "cuda")).all()
