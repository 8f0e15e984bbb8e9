"""`Linear` and `Knapsack` with weights of any magnitude, against enumeration in fractions."""

from fractions import Fraction

import numpy as np
import pytest

import structpred as sp
from testing.random_graphs import STATUSES, GraphCase, check_guarantees

WEIGHTS = {
    "one huge": lambda rng, n: np.append(rng.integers(1, 4, n - 1), rng.choice([1e30, -1e13])),
    "cancelling": lambda rng, n: rng.choice([1e60, -1e60, 1e30, -1e30, 1, 2, -1], n),
    "near 2 ** 53": lambda rng, n: rng.choice([2.0**53, -(2.0**53), 2.0**52 + 1, 1, 1], n),
    "tiny": lambda rng, n: rng.choice([1e-300, 3e-300, 1e-20, -1e-20, 1, -1], n),
    "tenths": lambda rng, n: rng.integers(-9, 20, n) / 10,
    "tenths and huge": lambda rng, n: rng.choice([0.1, 0.2, 0.3, 0.7, 1e20, -1e20], n),
    "every size": lambda rng, n: rng.normal(size=n) * 10 ** rng.uniform(-40, 40, n),
}


def get_interval(value):
    """A number that is not an integer stands for anything within a few units in its last place."""
    error = 0 if value == round(value) else abs(Fraction(value)) / 2**51
    return Fraction(value) - error, Fraction(value) + error


def make_case(seed, draw_weights):
    """Constraints whose bounds are subset sums, so that many assignments are at their boundary."""
    rng = np.random.default_rng(seed)
    case = GraphCase(rng.normal(0.3, 1, size=8))
    for _ in range(rng.integers(1, 3)):
        x, bits = case.draw_literals(rng, rng.integers(2, 8))
        weights = draw_weights(rng, len(x)).astype(float)
        lower, upper = sorted(float(weights @ bits[i]) for i in rng.integers(len(bits), size=2))
        lower, upper = [(lower, np.inf), (-np.inf, upper), (lower, upper), (upper, upper)][seed % 4]
        least, greatest = (bits @ np.array([get_interval(w) for w in weights])).T
        is_allowed = np.ones(len(bits), bool)
        if upper < np.inf:
            is_allowed &= least <= get_interval(upper)[1]
        if lower > -np.inf:
            is_allowed &= greatest >= get_interval(lower)[0]
        case.add_constraint(sp.Linear(x, weights, lower, upper), is_allowed)
    return case


@pytest.mark.parametrize("name", WEIGHTS)
def test_solvers_keep_their_guarantees_at_any_magnitude(name):
    cases = [make_case(seed, WEIGHTS[name]) for seed in range(32)]
    for solver in STATUSES:
        solutions = sp.solve([case.graph for case in cases], solver, max_iterations=200)
        for case, solution in zip(cases, solutions, strict=True):
            check_guarantees(case, solution, solver)


@pytest.mark.parametrize("solver", ["ad3", "exact", "cpsat"])
@pytest.mark.parametrize(
    ("scores", "weights", "capacity", "expected"),
    [
        ([1, 2, 3, 9], [1, 1, 1, 1e30], 1, [0, 0, 1, 0]),
        ([1, 2, 3, -100], [1, 1, 1, -1e13], 1, [0, 0, 1, 0]),
        ([1, 2, 9, 9], [1, 1, 1e30, -1e30], 1, [0, 1, 1, 1]),
        ([1, 1, 1.5], [0.1, 0.2, 0.3], 0.3, [1, 1, 0]),
        ([1, 1, 1.5], [0.1, 0.2 + 1e-14, 0.3], 0.3, [0, 0, 1]),
        ([2, 1], [1, 1e-300], 1, [1, 0]),
    ],
)
def test_a_knapsack_holds_exactly(solver, scores, weights, capacity, expected):
    graph = sp.FactorGraph()
    x = graph.binary(scores)
    graph.add(sp.Knapsack(x, weights, capacity))
    assert sp.solve(graph, solver)[x].tolist() == expected
