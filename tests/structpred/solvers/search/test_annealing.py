import numpy as np
import pytest

import structpred as sp
from structpred.solvers.search import table_moves
from structpred.solvers.search.annealing import run_annealing
from testing.anytime import create_incumbent, run_method
from testing.hard_graphs import build_random_clauses, build_spin_glass
from testing.mixed_graphs import MixedGraphSampler


def build_ladder(seed, length, scale=1.0):
    """A spin glass that is long, so hard for one run, and narrow, so easy for elimination."""
    rng, graph = np.random.default_rng(seed), sp.FactorGraph()
    y = graph.categorical(scale * rng.normal(size=(length, 4, 2)) / 10)
    for first, second in (y[1:], y[:-1]), (y[:, 1:], y[:, :-1]):
        couplings = scale * rng.normal(size=(*first.shape[:2], 1, 1))
        graph.add(sp.Table([first, second], couplings * np.eye(2)))
    return graph


@pytest.mark.parametrize("seed", range(4))
def test_annealing_reaches_the_enumerated_optimum(seed):
    sampler = MixedGraphSampler(seed, factors_per_family=2)
    for case in (sampler.draw_case() for _ in range(25)):
        incumbent, tolerance = create_incumbent(case.graph), 1e-9 * case.magnitude
        if run_method(run_annealing, incumbent, 0.03, case.totals.max() - tolerance):
            assert incumbent.score == pytest.approx(case.totals.max(), abs=tolerance)
        assert incumbent.bound == np.inf


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_annealing_solves_a_spin_glass_at_any_scale(scale):
    graph = build_ladder(0, 100, scale)
    incumbent, optimum = create_incumbent(graph), sp.solve(graph, "exact").score
    run_method(run_annealing, incumbent, 1.0, optimum - 1e-9 * scale)
    assert incumbent.score == pytest.approx(optimum, rel=1e-9)


def test_annealing_satisfies_clauses_without_an_incumbent():
    incumbent = create_incumbent(build_random_clauses(1, 150, 4.0))
    run_method(run_annealing, incumbent, 1.0, target=-1e9)
    assert incumbent.score > -np.inf


def test_annealing_is_deterministic_and_yields_short_steps():
    first, second = (create_incumbent(build_spin_glass(0, 60, 4, 0.3)) for _ in range(2))
    steps = run_method(run_annealing, first, 0.2)
    assert steps == run_method(run_annealing, second, 0.2)
    assert np.array_equal(first.assignment, second.assignment)
    assert max(steps) < 0.025


def test_annealing_skips_global_factors():
    graph = build_spin_glass(0, 40)
    graph.add(sp.Budget(graph.variables("y")[:, 0], 5))
    assert run_method(run_annealing, create_incumbent(graph), 1.0) == []


def test_crossover_takes_the_better_of_each_region():
    graph = sp.FactorGraph()
    y = graph.categorical(np.array([[0, 1.0], [0, 1.0], [0, 0], [0, -1.0], [0, -1.0]]))
    graph.add(sp.Table([y[:-1], y[1:]], 0.1 * np.eye(2)))
    model = create_incumbent(graph).tabulation.model
    elite, donor = np.zeros(5, np.int64), np.array([1, 1, 0, 1, 1])
    index, scratch = table_moves.index_tables(model), np.zeros((3, 5), np.int32)
    gain, _ = table_moves.cross_assignments(model, index, donor, elite, scratch)
    assert (elite.tolist(), gain) == ([1, 1, 0, 0, 0], pytest.approx(1.9))
