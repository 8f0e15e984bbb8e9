"""`solve` and `sparsemap` on a device, against brute force and the compiled CPU solver."""

import time

import numpy as np
import pytest
import torch

import structpred as sp
from structpred.backends.torch_backend.admm.iterates import DeviceIterates
from structpred.problem.flattening import flatten_graphs
from structpred.solvers.device import unpresolved
from testing.admm_backends import (
    ALL_BACKENDS,
    FAST_BACKENDS,
    build_family_graph,
    needs_cuda,
    select_backend,
)
from testing.mixed_graphs import MixedGraphSampler
from testing.random_graphs import check_guarantees, draw_random_case
from testing.workloads import build_grid, build_ladder


@pytest.fixture(params=FAST_BACKENDS)
def device(request, monkeypatch):
    return select_backend(request.param, monkeypatch)


@pytest.fixture(params=["presolved", "unpresolved"])
def presolve_mode(request, monkeypatch):
    if request.param == "unpresolved":
        monkeypatch.setattr(unpresolved, "MIN_EDGE_COUNT", 1)


def build_loose_graph():
    return build_ladder(np.random.default_rng(0), 30, width=6)


def assert_equal_bounds(actual, expected):
    assert actual.bound == pytest.approx(expected.bound, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("solver", ["lp", "ad3", "exact"])
def test_graphs_of_every_family_against_brute_force(device, solver):
    samplers = [MixedGraphSampler(seed, factors_per_family=2) for seed in range(4)]
    cases = [sampler.draw_case() for sampler in samplers for _ in range(40)]
    graphs = [case.graph for case in cases]
    solutions = sp.solve(graphs, solver, device=device, max_iterations=96)
    assert sum(solution.iterations > 0 for solution in solutions) > 20
    for case, solution in zip(cases, solutions, strict=True):
        check_guarantees(case, solution, solver)


def test_unpresolved_graphs_against_brute_force(device, monkeypatch):
    monkeypatch.setattr(unpresolved, "MIN_EDGE_COUNT", 1)
    monkeypatch.setattr("structpred.solvers.pipelines.create_component_solver", None)
    cases = [draw_random_case(seed) for seed in range(200)]
    cases = [case for case in cases if is_eligible(case.graph)]
    solutions = sp.solve([case.graph for case in cases], "lp", device=device, max_iterations=200)
    assert {"optimal", "infeasible"} <= {solution.status for solution in solutions}
    for case, solution in zip(cases, solutions, strict=True):
        check_guarantees(case, solution, "lp")


def is_eligible(graph):
    """Whether a graph needs presolve neither for an empty scope nor for uneven scores."""
    problem = flatten_graphs([graph])
    return (
        np.diff(problem.factors.start).all()
        and not unpresolved.measure_scale(problem).is_badly_scaled[0]
    )


@pytest.mark.parametrize("scale", [1e-60, 1.0, 1e60])
def test_the_bound_is_that_of_the_cpu_solver_at_any_scale(device, presolve_mode, scale):
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    x = graph.binary(scale * rng.random(60))
    graph.add(sp.AtMostOne(x[rng.permuted(np.tile(np.arange(60), (50, 1)), axis=1)[:, :3]]))
    graph.add(sp.Pair(x[1:], x[:-1], scale * rng.normal(size=59)))
    graph.add(sp.Budget(x, 14))
    actual, expected = sp.solve(graph, "lp", device=device), sp.solve(graph, "lp")
    assert actual.converged
    assert actual.bound == pytest.approx(expected.bound, rel=1e-5, abs=0)
    np.testing.assert_allclose(actual.relaxed[x], expected.relaxed[x], atol=1e-2)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_a_tight_relaxation_is_certified(backend, monkeypatch):
    graphs = [build_grid(np.random.default_rng(seed), 2, state_count=3) for seed in range(2)]
    solutions = sp.solve(graphs, "lp", device=select_backend(backend, monkeypatch))
    for actual, expected in zip(solutions, sp.solve(graphs, "exact"), strict=True):
        assert (actual.status, actual.step) == ("optimal", "ad3")
        assert actual.score == pytest.approx(expected.score, abs=1e-12)


def test_exact_equals_cpsat_on_a_loose_relaxation(device):
    pytest.importorskip("ortools")
    graph = build_ladder(np.random.default_rng(0), 8)
    actual = sp.solve(graph, "exact", device=device, threads=2)
    assert actual.status == "optimal"
    assert actual.score == pytest.approx(sp.solve(graph, "cpsat").score, abs=1e-7)


@pytest.mark.parametrize(
    ("transition_shape", "budget"), [((3, 3), None), ((4, 5, 3, 3), None), ((3, 3), 1)]
)
def test_sequences_on_the_device_and_on_the_host(device, presolve_mode, transition_shape, budget):
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    y = graph.categorical(rng.normal(size=(4, 6, 3)), mask=np.arange(6) < np.c_[[6, 1, 4, 6]])
    graph.add(sp.Sequence(y, rng.normal(size=transition_shape), budget=budget))
    graph.add(sp.AtMostOne(y[..., 1:].swapaxes(0, 2)))
    actual = sp.solve(graph, "lp", device=device)
    assert actual.converged and actual.iterations > 0
    assert_equal_bounds(actual, sp.solve(graph, "lp"))
    assert_equal_bounds(actual, sp.solve(graph, "lp", warm_start=actual, max_iterations=0))


def test_results_are_reproducible_to_the_bit(device, presolve_mode):
    graphs = [build_family_graph(0, 200), build_loose_graph()]
    first, second = (sp.solve(graphs, "lp", device=device, max_iterations=24) for _ in range(2))
    assert [solution.bound for solution in first] == [solution.bound for solution in second]
    assert np.array_equal(first[0].batch_result.duals, second[0].batch_result.duals)


def test_limits_leave_a_valid_bound(device, presolve_mode):
    graph = build_loose_graph()
    relaxation = sp.solve(graph, "lp").bound
    for options, iterations in ({"max_iterations": 11}, 11), ({"time_limit": 0}, 0):
        solution = sp.solve(graph, "lp", device=device, **options)
        assert (solution.iterations, solution.converged) == (iterations, False)
        assert relaxation - 1e-4 < solution.bound < np.inf


def test_the_time_limit_stops_the_iterations(device, monkeypatch):
    run_iteration = DeviceIterates.run_iteration
    monkeypatch.setattr(
        DeviceIterates, "run_iteration", lambda self: (run_iteration(self), time.sleep(0.1))
    )
    assert sp.solve(build_loose_graph(), "lp", device=device, time_limit=0.5).iterations <= 5


def test_warm_starts_pass_between_the_device_and_the_cpu(device, presolve_mode):
    graph = build_loose_graph()
    for first_device, second_device in (device, None), (None, device):
        cold = sp.solve(graph, "lp", device=first_device)
        warm = sp.solve(graph, "lp", device=second_device, warm_start=cold, max_iterations=2)
        assert_equal_bounds(warm, cold)


def test_ctrl_c_returns_the_best_so_far_only_from_exact(device, monkeypatch):
    graph, run_iteration = build_loose_graph(), DeviceIterates.run_iteration

    def interrupt_tenth_iteration(self):
        self.call_count = getattr(self, "call_count", 0) + 1
        if self.call_count == 10:
            raise KeyboardInterrupt
        run_iteration(self)

    monkeypatch.setattr(DeviceIterates, "run_iteration", interrupt_tenth_iteration)
    with pytest.raises(KeyboardInterrupt):
        sp.solve(graph, "lp", device=device)
    solution = sp.solve(graph, "exact", device=device)
    assert (solution.interrupted, solution.iterations) == (True, 8)
    assert solution.score <= sp.solve(graph, "exact").score <= solution.bound


@pytest.mark.parametrize("name", ["cuda:99", "gpu", "meta", 1.5])
def test_an_unusable_device_is_an_error(name):
    with pytest.raises(ValueError, match=f"device must be an available .* not {name!r}: "):
        sp.solve(build_loose_graph(), device=name)


@pytest.mark.parametrize("name", ["cpu", torch.device("cpu")])
def test_the_cpu_device_is_the_compiled_solver(name, monkeypatch):
    monkeypatch.setattr(DeviceIterates, "__init__", None)
    graph = build_loose_graph()
    assert sp.solve(graph, device=name).bound == sp.solve(graph).bound


def test_cpsat_takes_no_device(device):
    with pytest.raises(ValueError, match="runs on the CPU"):
        sp.solve(build_loose_graph(), "cpsat", device=device)


def compute_sparsemap_gradients(side, score_device, with_sequence=False, **options):
    generator = torch.Generator().manual_seed(0)
    shapes = (side, side, 3), (3, 3), (side, side - 1), (side, side, 3)
    unary, table, pairs, direction = (
        torch.randn(shape, generator=generator, dtype=torch.float64).to(score_device)
        for shape in shapes
    )
    unary[0, 0, 0] = -torch.inf
    leaves = [scores.requires_grad_() for scores in (unary, table, pairs)]
    graph = sp.FactorGraph()
    y = graph.categorical(unary)
    graph.add(sp.Sequence(y, table) if with_sequence else sp.Table([y[1:], y[:-1]], table))
    graph.add(sp.Pair(y[:, 1:, 0], y[:, :-1, 1], pairs))
    graph.add(sp.Budget(y[..., 2], 1 + side // 4))
    marginals = sp.nn.sparsemap(graph, **options)
    assert marginals.converged
    loss = sp.nn.sparsemap_loss(graph, {y: torch.ones(side, side, dtype=int)}, **options)
    return marginals[y], *torch.autograd.grad((marginals[y] * direction).sum() + loss, leaves)


@pytest.mark.parametrize("with_sequence", [False, True])
def test_sparsemap_and_its_gradients_equal_those_of_the_cpu(device, with_sequence):
    actual = compute_sparsemap_gradients(4, "cpu", with_sequence, device=device)
    expected = compute_sparsemap_gradients(4, "cpu", with_sequence)
    assert all(gradient.any() for gradient in expected)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-6)


@needs_cuda
def test_sparsemap_iterates_on_the_gpu_of_its_scores(monkeypatch):
    expected = compute_sparsemap_gradients(45, "cpu")
    devices, run_iteration = set(), DeviceIterates.run_iteration
    monkeypatch.setattr(
        DeviceIterates,
        "run_iteration",
        lambda self: (run_iteration(self), devices.add(self.device)),
    )
    actual = compute_sparsemap_gradients(45, "cuda", device="cuda")
    assert devices == {tensor.device for tensor in actual}
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5, check_device=False)
