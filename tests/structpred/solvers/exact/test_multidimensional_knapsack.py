"""The search over knapsacks with several constraints, against enumeration and HiGHS."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, milp

import structpred as sp
from structpred.solvers.exact import multidimensional_knapsack
from testing.random_graphs import GraphCase, check_guarantees, draw_scores


def draw_case(seed):
    """Packing and covering rows in tenths, on literals that may be negated, repeated or fixed."""
    rng = np.random.default_rng(seed)
    is_negated = rng.random(12) < 0.3
    profits = draw_scores(rng, 12, ["real", "ties", "forbidding"][seed % 3], 1.0) + 1
    case = GraphCase(np.where(is_negated & (profits > -np.inf), -profits, profits))
    for _ in range(rng.integers(2, 5)):
        indices, is_covering = rng.choice(12, 10, replace=seed % 5 == 0), rng.random() < 0.3
        x, bits = case.select_literals(indices, is_negated[indices] ^ is_covering)
        tenths = rng.integers(-2 * (seed % 7 == 0), 12, 10)
        lower, upper = (tenths.sum() // 2, np.inf) if is_covering else (-np.inf, tenths.sum() // 2)
        lower = upper - 9 if seed % 11 == 0 and not is_covering else lower
        is_satisfied = (lower <= bits @ tenths) & (bits @ tenths <= upper)
        case.add_constraint(sp.Linear(x, tenths / 10, lower / 10, upper / 10), is_satisfied)
    return case


def test_random_knapsacks_match_enumeration():
    cases = [draw_case(seed) for seed in range(200)]
    solutions = sp.solve([case.graph for case in cases], "exact")
    for case, solution in zip(cases, solutions, strict=True):
        check_guarantees(case, solution, "exact")
    assert sum(s.step == "search" and s.iterations == 0 for s in solutions) > 80


@pytest.mark.parametrize("work_per_edge", [20_000, 20])
def test_a_batch_matches_highs_even_if_the_search_stops(monkeypatch, work_per_edge):
    monkeypatch.setattr(multidimensional_knapsack, "_WORK_PER_EDGE", work_per_edge)
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    profits, weights = rng.uniform(-1, 5, (4, 24)), rng.integers(30, 80, (3, 24))
    graph.add(sp.Knapsack(graph.binary(profits)[:, None], weights, 400))
    rows = LinearConstraint(weights, ub=400)
    options = {"constraints": rows, "integrality": 1, "bounds": (0, 1)}
    expected = [-milp(-row, **options, options={"mip_rel_gap": 0}).fun for row in profits]
    solutions = sp.solve(graph, batched=True)
    assert solutions.scores == pytest.approx(expected)
    assert solutions.bounds == pytest.approx(expected)
    assert (solutions[0].iterations == 0) == (work_per_edge > 20)
