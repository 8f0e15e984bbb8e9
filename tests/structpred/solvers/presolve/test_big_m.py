"""Huge finite penalties on loose graphs, against enumeration in exact arithmetic."""

import itertools
import math

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax

import structpred as sp
from structpred.problem.flattening import flatten_graphs
from structpred.problem.scale import measure_scale

PENALTIES = {
    "1e6": lambda rng, n: np.full(n, -1e6),
    "1e9": lambda rng, n: np.full(n, -1e9),
    "1e9, added": lambda rng, n: rng.normal(size=n) - 1e9,
    "1e15": lambda rng, n: np.full(n, -1e15),
    "1e30": lambda rng, n: np.full(n, -1e30),
    "float32": lambda rng, n: np.full(n, np.finfo(np.float32).min, float),
    "two tiers": lambda rng, n: rng.choice([-1e9, -1e30], n),
    "weighted": lambda rng, n: -1e30 * rng.random(n),
    "every size": lambda rng, n: -(10 ** rng.uniform(0, 20, n)),
}


class Penalised:
    """Tables over all pairs, beside the terms of each assignment's score."""

    def __init__(self, seed, kind, share):
        rng, (size, states) = np.random.default_rng(seed), [(10, 2), (6, 3)][seed % 2]
        a, b = np.triu_indices(size, 1)
        unary, tables = rng.normal(size=(size, states)), rng.normal(size=(len(a), states, states))
        for scores in unary, tables:
            hit = rng.random(scores.shape) < share
            scores[hit] = PENALTIES[kind](rng, hit.sum())
        self.graph = sp.FactorGraph()
        self.y = self.graph.categorical(unary)
        self.graph.add(sp.Table([self.y[a], self.y[b]], tables))
        self.terms = lambda y: np.r_[unary[range(size), y], tables[range(len(a)), y[a], y[b]]]
        self.best = self.terms(np.zeros(size, int))
        for y in np.array(list(itertools.product(range(states), repeat=size))):
            self.best = self.terms(y) if self.shortfall(y) < 0 else self.best
        self.optimum = math.fsum(self.best)

    def shortfall(self, y):
        return math.fsum([*self.best, *-self.terms(y)])

    def check(self, found):
        error = 1e-9 + 1e-14 * abs(self.optimum)
        assert found.bound >= self.optimum - error
        if found.has_assignment:
            assert found.score == pytest.approx(math.fsum(self.terms(found[self.y])), abs=error)


@pytest.mark.parametrize("share", [0.04, 0.35], ids=["avoidable", "paid"])
@pytest.mark.parametrize("kind", PENALTIES)
def test_penalties_cost_neither_the_bound_nor_the_answer(kind, share):
    cases = [Penalised(seed, kind, share) for seed in range(4)]
    is_uniform = kind not in ("two tiers", "weighted", "every size")
    for solver in "lp", "ad3", "exact", "cpsat":
        for case, found in zip(cases, sp.solve([c.graph for c in cases], solver), strict=True):
            case.check(found)
            assert found.status == "optimal" or solver in ("lp", "ad3")
            if found.status == "optimal":
                is_resolved = is_uniform and solver in ("exact", "cpsat")
                error = 1e-4 + (0 if is_resolved else 1e-5 * abs(case.optimum))
                assert case.shortfall(found[case.y]) <= error


@pytest.mark.parametrize("solver", ["ad3", "exact"])
@pytest.mark.parametrize(("some", "last"), list(itertools.product([-1e9, -1e30], repeat=2)))
def test_a_batch_with_wholly_penalised_rows(solver, some, last):
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    scores = np.where(rng.random((8, 20, 20)) < 0.3, some, rng.normal(size=(8, 20, 20)))
    scores[:, -1] = last
    x = graph.binary(scores)
    graph.add(sp.ExactlyOne(sp.concatenate([x, x.swapaxes(1, 2)], 1)))
    for chosen, own in zip(sp.solve(graph, solver)[x], scores.clip(-1e3), strict=True):
        assert own[chosen].sum() == pytest.approx(own[linear_sum_assignment(-own)].sum(), abs=1e-6)


def all_pairs(seed, penalty):
    rng, graph = np.random.default_rng(seed), sp.FactorGraph()
    x, (a, b) = graph.binary(rng.normal(size=14)), np.triu_indices(14, 1)
    scores = np.where(rng.random(len(a)) < 0.08, penalty, rng.normal(size=len(a)))
    graph.add(sp.Pair(x[a], x[b], scores))
    rows = np.array(list(itertools.product([0, 1], repeat=14)))
    return graph, (rows @ graph.scores + (rows[:, a] * rows[:, b]) @ scores).max()


@pytest.mark.parametrize("penalty", [-1e9, -1e30])
def test_compare_calls_only_equal_scores_a_tie(penalty):
    for graph, optimum in (all_pairs(seed, penalty) for seed in range(5)):
        (row,) = sp.compare(graph, "exact")
        assert [row.found.score, row.reference.score] == pytest.approx([optimum] * 2)
        assert row.verdict == "agree"
        held = graph.copy()
        held.add(sp.ExactlyOne(~graph.variable_records[0].variables[:, None]))
        assert not sp.verdict(sp.solve(held), row.reference).agrees


def test_a_bound_holds_beside_a_huge_reward_that_cannot_be_had():
    for graph, optimum in (all_pairs(seed, -1.0) for seed in range(5)):
        x, lure = graph.variable_records[0].variables, graph.binary(1e30)
        graph.add(sp.And(sp.stack([x[0], x[1], ~x[0]]), lure))
        assert all(sp.solve(graph, s).bound >= optimum - 1e-9 for s in ("lp", "ad3", "exact"))
        (row,) = sp.compare(graph, "exact")
        assert row.verdict.agrees == (row.found.score == pytest.approx(row.reference.score))


def test_penalties_do_not_change_the_rest_of_a_list():
    cases = [all_pairs(seed, penalty) for seed, penalty in enumerate([-1, -1e30, -1, -1e9])]
    graphs, optima = zip(*cases, strict=True)
    found = sp.solve(graphs, "exact", warm_start=sp.solve(graphs, "lp"))
    assert [best.score for best in found] == pytest.approx(optima)


def test_log_probabilities_and_zeros_are_not_taken_for_penalties():
    logits, graphs = np.random.default_rng(0).normal(0, 9, (200, 20)), []
    for scores in log_softmax(logits, 1), np.where(logits > 12, logits, 0.0):
        graphs.append(sp.FactorGraph())
        graphs[-1].categorical(scores)
    assert not measure_scale(flatten_graphs(graphs)).is_badly_scaled.any()
