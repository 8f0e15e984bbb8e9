"""Fusion moves and α-expansion, against enumeration."""

import numpy as np
import pytest

import structpred as sp
from structpred.problem.flattening import flatten_graphs
from structpred.solvers.portfolio.incumbent import Incumbent
from structpred.solvers.search import expansion
from structpred.solvers.search.expansion import is_metric_problem, run_expansion
from structpred.solvers.search.fusion import FusionSolver
from testing.random_graphs import list_assignments

DISTANCES = np.abs(np.arange(4)[:, None] - np.arange(4))
METRIC_TABLES = [-1.0 * np.minimum(DISTANCES, limit) for limit in (1, 2)]
RANDOM_TABLE = np.random.default_rng(0).normal(size=(4, 4))


class GridCase:
    def __init__(self, seed, table, size=3):
        self.unary_scores = np.random.default_rng(seed).normal(size=(size, size, len(table)))
        self.table, self.graph = table, sp.FactorGraph()
        y = self.graph.categorical(self.unary_scores)
        self.graph.add(sp.Table([y[:-1], y[1:]], table))
        self.graph.add(sp.Table([y[:, :-1], y[:, 1:]], table))
        self.incumbent = Incumbent(flatten_graphs([self.graph]))

    def compute_scores(self, states):
        y = states.reshape(-1, *self.unary_scores.shape[:2])
        unary = np.take_along_axis(self.unary_scores[None], y[..., None], -1)[..., 0]
        terms = unary, self.table[y[:, :-1], y[:, 1:]], self.table[y[..., :-1], y[..., 1:]]
        return sum(term.sum((1, 2)) for term in terms)

    def compute_best_fusion(self, states, proposal):
        return self.compute_scores(np.where(list_assignments(len(states)), proposal, states)).max()


@pytest.mark.parametrize("table", METRIC_TABLES)
def test_expansion_move_is_optimal_from_any_flow(table):
    for seed in range(30):
        case, rng = GridCase(seed, table), np.random.default_rng(seed)
        states, proposal = rng.integers(4, size=9), np.full(9, seed % 4)
        expected = case.compute_best_fusion(states, proposal)
        solver = FusionSolver(case.incumbent.tabulation.model, 100.0)
        assert sum(solver.fuse_states(states, proposal, rng.normal(size=12), seed % 3 == 0)) > 0
        assert case.compute_scores(states)[0] == pytest.approx(expected)


def test_truncated_move_is_as_good_as_both_inputs():
    for seed in range(30):
        case = GridCase(seed, RANDOM_TABLE)
        states, proposal = np.random.default_rng(seed).integers(4, size=(2, 9))
        lower_bound = case.compute_scores(np.stack([states, proposal])).max()
        solver = FusionSolver(case.incumbent.tabulation.model, 100.0)
        assert sum(solver.fuse_states(states, proposal, np.zeros(12), False)) > 0
        assert case.compute_scores(states)[0] >= lower_bound - 1e-12


@pytest.mark.parametrize("max_flow_count", [12, 1000])
@pytest.mark.parametrize("table", METRIC_TABLES)
def test_result_is_a_local_optimum(table, max_flow_count, monkeypatch):
    monkeypatch.setattr(expansion, "_MAX_FLOW_COUNT", max_flow_count)
    monkeypatch.setattr(expansion, "_MAX_RESTARTS", 0)
    for case in (GridCase(seed, table) for seed in range(10)):
        assert sum(run_expansion(case.incumbent)) > 0
        best = max(case.compute_best_fusion(case.incumbent.states, label) for label in range(4))
        assert case.incumbent.score == pytest.approx(best)
        assert case.incumbent.bound == np.inf


def test_restarts_improve_on_a_local_optimum(monkeypatch):
    first, second = (GridCase(0, -0.6 * (1 - np.eye(8)), size=20).incumbent for _ in range(2))
    list(run_expansion(first))
    monkeypatch.setattr(expansion, "_MAX_RESTARTS", 0)
    list(run_expansion(second))
    assert first.score > second.score


def test_forbidden_cells_are_repaired_with_unequal_state_counts():
    graph = sp.FactorGraph()
    a, b = graph.categorical([5.0, 0.0, 1.0]), graph.categorical([0.0, 0.0, 0.0, 5.0])
    graph.add(sp.Table([a, b], np.where(DISTANCES[:3] > 1, -np.inf, 0.0)))
    incumbent = Incumbent(flatten_graphs([graph]))
    list(run_expansion(incumbent))
    assert incumbent.score == 6


def test_tables_of_three_variables_are_declined():
    graph = sp.FactorGraph()
    graph.add(sp.Table(graph.categorical(np.zeros((3, 3))), np.arange(27.0).reshape(3, 3, 3)))
    assert list(run_expansion(Incumbent(flatten_graphs([graph])))) == []


@pytest.mark.parametrize(
    ("table", "size", "expected"),
    [
        (METRIC_TABLES[0], 20, True),
        (METRIC_TABLES[1], 20, True),
        (METRIC_TABLES[0], 5, False),
        (-1.0 * DISTANCES**2, 20, False),
        (RANDOM_TABLE, 20, False),
    ],
)
def test_detection(table, size, expected):
    assert is_metric_problem(GridCase(0, table, size).incumbent.problem) == expected
