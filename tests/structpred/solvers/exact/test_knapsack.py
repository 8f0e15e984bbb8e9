"""The knapsack dynamic program, against enumeration, a textbook recurrence and CP-SAT."""

import numpy as np
import pytest

import structpred as sp
from structpred.factors.base import FREE
from structpred.problem.flattening import flatten_graphs
from structpred.problem.limits import UNLIMITED
from structpred.solvers.disjoint_factors import solve_disjoint_factors
from structpred.solvers.exact import knapsack
from structpred.solvers.portfolio.incumbent import Incumbent
from testing.hard_graphs import build_odd_cycle
from testing.random_graphs import GraphCase, draw_scores


def draw_linear_case(seed, is_two_sided):
    """Draw one factor whose weights are integers or, inexact in binary, tenths."""
    rng = np.random.default_rng(seed)
    style, size = rng.choice(["real", "ties", "forbidding"]), rng.integers(1, 12)
    case = GraphCase(draw_scores(rng, size, style, 1.0))
    x, bits = case.select_literals(rng.permutation(size), rng.random(size) < 0.3)
    weights, divisor = rng.integers(-9, 20, size), rng.choice([1, 10])
    sums = bits @ weights
    lower, upper = np.sort(rng.choice(sums, 2)) * 1.0
    if not is_two_sided:
        lower, upper = (-np.inf, lower) if seed % 2 else (upper, np.inf)
    factor = sp.Linear(x, weights / divisor, lower / divisor, upper / divisor)
    case.add_constraint(factor, (lower <= sums) & (sums <= upper))
    return case


def build_knapsacks(profits, weights, capacities):
    graph = sp.FactorGraph()
    graph.add(sp.Knapsack(graph.binary(profits), weights, capacities))
    return graph


def solve_knapsacks(*graphs):
    return solve_disjoint_factors(flatten_graphs(graphs), UNLIMITED, should_solve_knapsacks=True)


def solve_by_capacity_table(profits, weights, capacity):
    best = np.zeros(capacity + 1)
    for profit, weight in zip(profits, weights, strict=True):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + profit)
    return best[-1]


def test_batch_of_one_sided_factors_matches_enumeration():
    cases = [draw_linear_case(seed, is_two_sided=False) for seed in range(400)]
    cases = [case for case in cases if case.totals.max() > -np.inf]
    result = solve_knapsacks(*(case.graph for case in cases))
    assignments = np.split(result.assignment, np.cumsum([len(case.x) for case in cases[:-1]]))
    expected = [case.totals.max() for case in cases]
    assert list(map(GraphCase.get_score, cases, assignments)) == pytest.approx(expected)
    assert result.score == pytest.approx(expected)
    assert result.bound == pytest.approx(expected)


def test_two_sided_factor_is_solved_or_bounded():
    solved_count = 0
    for seed in range(200):
        case = draw_linear_case(seed, is_two_sided=True)
        problem = flatten_graphs([case.graph])
        if result := solve_knapsacks(case.graph):
            assert result.score[0] == pytest.approx(case.totals.max())
        problem.fixed[0] = seed % 2 and problem.scores[0] > -np.inf
        is_allowed = ((case.assignments == problem.fixed) | (problem.fixed == FREE)).all(1)
        incumbent, optimum = Incumbent(problem), case.totals[is_allowed].max()
        assert sum(knapsack.run_knapsack(incumbent)) > 0
        assert incumbent.score - 1e-12 <= optimum <= incumbent.bound + 1e-12
        solved_count += incumbent.is_solved
    assert 100 < solved_count < 200


@pytest.mark.parametrize("noise", [0, 0.5, 30])
def test_correlated_items_match_the_capacity_table(noise):
    """Without noise, the core exceeds one block of decisions and the initial storage."""
    rng = np.random.default_rng(0)
    weights = rng.integers(1, 300, (6, 200))
    profits, capacities = weights + 30 + noise * rng.normal(size=weights.shape), weights.sum(1) // 3
    result = solve_knapsacks(*map(build_knapsacks, profits, weights, capacities))
    expected = list(map(solve_by_capacity_table, profits, weights, capacities))
    assert result.score == pytest.approx(expected, rel=1e-12)


def test_large_weights_match_cpsat():
    rng = np.random.default_rng(0)
    weights = rng.integers(1, 10**12, 60)
    graph = build_knapsacks(rng.integers(1, 1000, 60), weights, weights.sum() // 2)
    assert solve_knapsacks(graph).score[0] == sp.solve(graph, "cpsat").score


def test_exhausted_storage_leaves_an_assignment_and_no_proof(monkeypatch):
    monkeypatch.setattr(knapsack, "_MAX_STORAGE_BYTES", 1 << 18)
    weights = np.random.default_rng(0).uniform(1, 2, 60)
    graph = build_knapsacks(weights, weights, 40.0)
    result = solve_knapsacks(graph)
    assert 39.9 < result.score[0] <= 40 <= result.bound[0] and not result.converged[0]
    incumbent = Incumbent(flatten_graphs([graph]))
    assert sum(knapsack.run_knapsack(incumbent)) > 0
    assert 39.9 < incumbent.score <= 40 and incumbent.bound == np.inf


def test_repeated_variables_are_declined():
    graph = sp.FactorGraph()
    x = graph.binary([1.0, 2.0])
    graph.add(sp.Knapsack(x[[0, 1, 0]], [2, 3, 2], 4))
    assert solve_knapsacks(graph) is None
    assert list(knapsack.run_knapsack(Incumbent(flatten_graphs([graph])))) == []


def test_ties_are_broken_in_a_list_as_alone():
    rng = np.random.default_rng(0)
    weights = rng.integers(2, 9, (8, 12))
    graphs = [build_knapsacks(row, row, capacity) for capacity, row in enumerate(weights, 20)]
    graphs[2:2] = build_odd_cycle(5), build_knapsacks([1.0, 1.0], [1, 2], -1)
    for graph, listed in zip(graphs, sp.solve(graphs, "exact"), strict=True):
        alone = sp.solve(graph, "exact")
        assert (alone.status, alone.score) == (listed.status, listed.score)
        assert np.array_equal(alone.assignment.array, listed.assignment.array)


def test_knapsacks_are_rounded_at_the_deadline():
    rng = np.random.default_rng(0)
    weights = rng.integers(1, 300, (60, 100))
    profits, capacities = weights + 30 + rng.random(weights.shape), weights.sum(1) // 3
    graph = build_knapsacks(profits, weights, capacities)
    stopped = sp.solve(graph, batched=True, time_limit=0)
    optima = sp.solve(graph, batched=True).scores
    assert set(stopped.statuses) == {"optimal", "feasible"}
    assert (stopped.bounds >= optima - 1e-9).all()
    assert (stopped.scores >= stopped.bounds - profits.max()).all()
