import itertools

import numpy as np
import pytest

import structpred as sp
from structpred.solvers.search.constrained_annealing import (
    is_quadratic_assignment,
    run_constrained_annealing,
)
from structpred.solvers.search.quadratic_model import build_quadratic_model
from structpred.solvers.search.swaps import find_assignment_grid
from testing import quadratic_assignment as qap
from testing.anytime import create_incumbent, run_method
from testing.hard_graphs import build_random_clauses, build_spin_glass
from testing.mixed_graphs import MixedGraphSampler


def search_graph(graph, work_limit, target=np.inf):
    incumbent = create_incumbent(graph)
    run_method(run_constrained_annealing, incumbent, work_limit, target)
    assert incumbent.bound == np.inf
    return incumbent


def find_grid(graph):
    model = build_quadratic_model(create_incumbent(graph).problem)
    return find_assignment_grid(model, np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(4))
def test_the_search_usually_reaches_the_enumerated_optimum(seed):
    sampler = MixedGraphSampler(seed, factors_per_family=2)
    outcomes = []
    for case in (sampler.draw_case() for _ in range(30)):
        target = case.totals.max() - 1e-9 * case.magnitude
        incumbent = search_graph(case.graph, 0.03, target)
        if incumbent.assignment is not None:
            score = case.get_score(incumbent.assignment[case.x.literals >> 1])
            assert incumbent.score == pytest.approx(score, abs=1e-9 * case.magnitude)
        outcomes.append(incumbent.score >= target)
    assert np.mean(outcomes) >= 0.9


@pytest.mark.parametrize("encoding", qap.ENCODINGS)
@pytest.mark.parametrize("kind", qap.KINDS)
def test_quadratic_assignment_costs_no_more_than_faq(kind, encoding):
    instance = qap.draw_instance(kind, 20, seed=0)
    graph, target = qap.build_graph(*instance, encoding), -qap.compute_faq_cost(*instance)
    assert is_quadratic_assignment(create_incumbent(graph).problem)
    assert find_grid(graph).variables.shape == (20, 20)
    assert search_graph(graph, 0.5, target).score >= target


@pytest.mark.parametrize("is_partial", [False, True])
@pytest.mark.parametrize("shape", [(5, 5), (4, 7), (6, 4)])
def test_matchings_with_forbidden_cells_reach_the_optimum(shape, is_partial):
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    unary = np.where(rng.random(shape) < 0.2, -np.inf, rng.normal(size=shape))
    couplings = rng.normal(size=shape + shape)
    x = graph.binary(unary)
    graph.add(sp.Matching(x, partial=is_partial))
    graph.add(sp.Pair(x[:, :, None, None], x, couplings))
    sizes = range(0 if is_partial else min(shape), min(shape) + 1)
    optimum = max(
        unary[rows, columns].sum() + couplings[rows, columns][:, rows, columns].sum()
        for size in sizes
        for rows in map(list, itertools.combinations(range(shape[0]), size))
        for columns in map(list, itertools.permutations(range(shape[1]), size))
    )
    assert (find_grid(graph) is None) == is_partial
    assert search_graph(graph, 0.2, optimum - 1e-9).score == pytest.approx(optimum)


def test_another_constraint_rules_out_plain_swaps():
    graph = qap.build_graph(*qap.draw_instance("uniform", 8, seed=0), "pairs")
    graph.add(sp.Budget(graph.variables("x")[:4, :4].ravel(), 1))
    assert find_grid(graph) is None
    assert search_graph(graph, 0.05).score > -np.inf


def test_unconstrained_tables_are_not_quadratic_assignment():
    assert not is_quadratic_assignment(create_incumbent(build_spin_glass(0, 30, 5)).problem)


@pytest.mark.parametrize("is_projective", [False, True])
def test_a_tree_with_a_budget_reaches_the_optimum(is_projective):
    graph = sp.FactorGraph()
    arcs = graph.binary(np.random.default_rng(0).normal(size=(14, 14)))
    graph.add(sp.Arborescence(arcs, single_root=True, projective=is_projective))
    graph.add(sp.Budget(arcs, 2))
    target = sp.solve(graph, "cpsat").score - 1e-6
    assert search_graph(graph, 0.5, target).score >= target


def test_clauses_are_satisfied_without_an_incumbent():
    assert search_graph(build_random_clauses(1, 150, 4.0), 1.0, target=-1e9).score > -np.inf


def test_the_search_is_deterministic_and_yields_short_steps():
    graph = build_spin_glass(0, 40, 3, 0.3)
    graph.add(sp.Budget(graph.variables("y")[:, 0], 5))
    first, second = create_incumbent(graph), create_incumbent(graph)
    steps = run_method(run_constrained_annealing, first, 0.2)
    assert steps == run_method(run_constrained_annealing, second, 0.2)
    assert np.array_equal(first.assignment, second.assignment)
    assert max(steps) < 0.025
