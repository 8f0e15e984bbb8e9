"""Minimum cuts, against enumeration and CP-SAT."""

import numpy as np
import pytest

import structpred as sp
from structpred.factors.base import FREE
from structpred.problem.flattening import flatten_graphs
from structpred.problem.limits import UNLIMITED
from structpred.solvers.exact import max_flow
from structpred.solvers.exact.submodular import run_max_flow, solve_submodular
from structpred.solvers.portfolio.incumbent import Incumbent
from testing.hard_graphs import build_odd_cycle, build_spin_glass
from testing.random_graphs import GraphCase, draw_scores

DISAGREEMENT = np.array([[0.0, -1.0], [-1.0, 0.0]])


def draw_submodular_case(seed):
    """Draw factors that are submodular over the variables after a hidden negation."""
    rng = np.random.default_rng(seed)
    style = rng.choice(["real", "ties", "forbidding"])
    case = GraphCase(draw_scores(rng, rng.integers(2, 11), style, 2.0))
    is_negated = rng.random(len(case.x)) < rng.choice([0, 0.5])
    for _ in range(rng.integers(3 * len(case.x))):
        indices = rng.integers(len(case.x), size=2)
        x, bits = case.select_literals(indices, is_negated[indices] ^ (rng.random() < 0.5))
        (a, b), weight = bits.T, abs(draw_scores(rng, (), style, 1.0).clip(-3))
        match rng.choice(8, p=[0.25, 0.1, 0.4, 0.1, 0.04, 0.04, 0.02, 0.05]):
            case 0:
                case.add_factor(sp.Pair(x[0], x[1], weight), weight * a * b)
            case 1:
                case.add_factor(sp.Pair(x[0], ~x[1], -weight), -weight * a * (1 - b))
            case 2:
                cells = draw_scores(rng, (2, 2), style, 1.0)
                is_submodular = cells[0, 0] + cells[1, 1] >= cells[0, 1] + cells[1, 0]
                cells = cells if is_submodular else cells[::-1]
                case.add_factor(sp.Table(x, cells), cells[a, b])
            case 3:
                case.add_constraint(sp.Implies(x[0], x[1]), a <= b)
            case 4:
                case.add_constraint(sp.ExactlyOne([x[0], ~x[1]]), a == b)
            case 5:
                case.add_constraint(sp.Linear(x, [2, -3], upper=1), 2 * a - 3 * b <= 1)
            case 6:
                case.add_constraint(sp.ExactlyOne(x[:1]), a == 1)
            case 7:
                case.add_factor(sp.Table([x[0]], [weight, -1.0]), np.where(a, -1.0, weight))
    return case


def build_grid(size, coupling=1.0, is_categorical=False):
    rng, graph = np.random.default_rng(size), sp.FactorGraph()
    scores = rng.normal(size=(size, size, 2))
    x = graph.categorical(scores) if is_categorical else graph.binary(scores[..., 0])
    for a, b in (x[1:], x[:-1]), (x[:, 1:], x[:, :-1]):
        graph.add(sp.Table([a, b], coupling * rng.random((*a.shape[:2], 1, 1)) * DISAGREEMENT))
    return graph


def test_cut_matches_enumeration():
    cases = list(map(draw_submodular_case, range(400)))
    assert 0 < sum(case.totals.max() == -np.inf for case in cases) < 150
    for case in cases:
        result = solve_submodular(flatten_graphs([case.graph]), UNLIMITED)
        if case.totals.max() == -np.inf:
            assert result is None
            continue
        assert result.converged[0]
        scores = [result.score[0], result.bound[0], case.get_score(result.assignment)]
        assert scores == pytest.approx([case.totals.max()] * 3)


def test_anytime_method_honours_fixed_variables_and_proves_infeasibility():
    for seed in range(150):
        case = draw_submodular_case(seed)
        problem = flatten_graphs([case.graph])
        problem.fixed[0] = seed % 2 and problem.scores[0] > -np.inf
        is_allowed = ((case.assignments == problem.fixed) | (problem.fixed == FREE)).all(1)
        incumbent = Incumbent(problem)
        assert sum(run_max_flow(incumbent)) >= 0
        assert incumbent.score == incumbent.bound == pytest.approx(case.totals[is_allowed].max())


def test_batch_has_a_score_for_each_graph():
    cases = [case for case in map(draw_submodular_case, range(30)) if case.totals.max() > -np.inf]
    result = solve_submodular(flatten_graphs([case.graph for case in cases]), UNLIMITED)
    assert result.score == pytest.approx([case.totals.max() for case in cases])


@pytest.mark.parametrize("is_categorical", [False, True])
@pytest.mark.parametrize("coupling", [1.5, -1.5])
def test_grid_matches_cpsat(coupling, is_categorical):
    graph = build_grid(9, coupling, is_categorical)
    result = solve_submodular(flatten_graphs([graph]), UNLIMITED)
    assert result.score[0] == pytest.approx(sp.solve(graph, "cpsat").score)


def test_expired_deadline_gives_a_valid_bound(monkeypatch):
    problem = flatten_graphs([build_grid(60, 3.0)])
    optimum = solve_submodular(problem, UNLIMITED).score[0]
    monkeypatch.setattr(max_flow, "_MIN_SLICE", 20_000)
    result = solve_submodular(problem, UNLIMITED.tighten_deadline(0))
    assert not result.converged[0]
    assert result.score[0] < optimum < result.bound[0] < np.inf


def test_other_problems_are_declined():
    scope_of_three = sp.FactorGraph()
    scope_of_three.categorical([1.0, 2.0, 3.0])
    for graph in build_odd_cycle(5), scope_of_three:
        problem = flatten_graphs([graph])
        assert solve_submodular(problem, UNLIMITED) is None
        assert list(run_max_flow(Incumbent(problem))) == []


def test_chain_with_quadratic_augmentation_is_left_to_presolve():
    graph = sp.FactorGraph()
    rng, x = np.random.default_rng(0), graph.binary(np.linspace(1, -1, 20_000))
    premises = rng.permutation(len(x) - 1)  # in order, one sweep would cancel the excesses
    graph.add(sp.Implies(x[premises], x[premises + 1]))
    assert solve_submodular(flatten_graphs([graph]), UNLIMITED) is None


def test_node_of_high_degree_is_processed_in_several_slices(monkeypatch):
    monkeypatch.setattr(max_flow, "_MIN_SLICE", 500)
    monkeypatch.setattr(max_flow, "_MAX_SLICE", 500)
    scores, graph = np.tile([0.3, -0.25], 200), sp.FactorGraph()
    hub, leaves = graph.binary(0.0), graph.binary(scores)
    graph.add(sp.Table([hub, leaves], DISAGREEMENT))
    incumbent = Incumbent(flatten_graphs([graph]))
    works = list(run_max_flow(incumbent))
    assert incumbent.score == pytest.approx(scores.sum())
    assert max(works) < sum(works) / 10


def test_lp_gives_the_same_cut_in_a_list_as_alone():
    graphs = [build_grid(14), build_spin_glass(0, 30), build_grid(4), build_grid(15, -1.0)]
    solutions = sp.solve(graphs, "lp")
    assert [solution.iterations == 0 for solution in solutions] == [True, False, False, True]
    for graph, solution in zip(graphs, solutions, strict=True):
        alone = sp.solve(graph, "lp")
        assert (alone.score, alone.bound) == (solution.score, solution.bound)
        assert np.array_equal(alone.relaxed.array, solution.relaxed.array)
    restarted = sp.solve(graphs, "ad3", warm_start=solutions)
    assert restarted[0].status == solutions[0].status == "optimal"
    assert restarted[0].score == pytest.approx(solutions[0].score)
