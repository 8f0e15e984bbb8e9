"""A new solver, anytime method or factor family takes one definition (`docs/architecture.md`)."""

from itertools import product

import numpy as np
import pytest

import structpred as sp
from structpred.factors.base import OFF, ON, Factor, FactorGroup, Family
from structpred.jit.decorators import jit_callback
from structpred.problem.evaluation import evaluate_assignment
from structpred.result import create_result
from structpred.solvers.base import Solver
from structpred.solvers.portfolio import driver
from structpred.solvers.portfolio.scheduler import Allocation
from structpred.solvers.registry import SOLVERS
from testing.hard_graphs import build_spin_glass


def enumerate_assignments(problem, limits, warm_start):
    assignments = map(np.array, product([False, True], repeat=len(problem.scores)))
    best = max(assignments, key=lambda assignment: evaluate_assignment(problem, assignment)[0])
    score = evaluate_assignment(problem, best)[0]
    return create_result(best, score, bound=score, converged=True)


@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_registered_solver_serves_lists_and_top_k(monkeypatch, offset):
    monkeypatch.setitem(SOLVERS, "enumerate", Solver("enumerate", enumerate_assignments))
    graph = sp.FactorGraph()
    x = graph.binary(np.array([[3.0, 2.0], [4.0, 1.0]]) + offset)
    graph.add(sp.Matching(x))
    for best in sp.solve([graph, graph], "enumerate"):
        assert (best.solver, best.status, best.score) == ("enumerate", "optimal", 6 + 2 * offset)
        assert best[x].argmax(1).tolist() == [1, 0]
    assert [each.score - 2 * offset for each in sp.top_k(graph, 3, "enumerate")] == [6, 4]


def run_enumeration(incumbent):
    for states in product(*map(range, incumbent.tabulation.model.state_counts)):
        incumbent.offer_states(np.array(states))
        yield 1e-5
    incumbent.tighten_bound(incumbent.score)


def test_anytime_method_completes_a_proof(monkeypatch):
    graph = build_spin_glass(0, 6, state_count=3)
    monkeypatch.setattr(driver, "select_methods", lambda *_: [Allocation(run_enumeration, 1.0)])
    best = sp.solve(graph)
    assert (best.status, best.step) == ("optimal", "search")
    assert best.score == pytest.approx(sp.solve(graph, "cpsat").score)


@jit_callback
def find_best_equal_values(factor, unary_scores, choice):
    can_be_off = can_be_on = True
    total = 0.0
    for index, state in enumerate(factor.state):
        can_be_off, can_be_on = can_be_off and state != ON, can_be_on and state != OFF
        total += unary_scores[index]
    for index in range(len(choice)):
        choice[index] = can_be_on and (total > 0 or not can_be_off)
    return 0.0 if can_be_off or can_be_on else -np.inf


def encode_equal_values(model, literals, layout, values):
    for literal in literals[1:]:
        model.sum_equals([literals[0]], literal)


ALL_EQUAL = Family("all equal", find_best_equal_values, encode_equal_values)


class AllEqual(Factor):
    def __init__(self, x):
        count, width = x.shape
        group = FactorGroup(ALL_EQUAL, np.full(count, width), x.literals.ravel(), np.arange(count))
        super().__init__(x.graph_identity, (count,), group)


@pytest.mark.parametrize("solver", ["auto", "ad3", "exact", "cpsat"])
def test_new_family_works_in_every_solver(solver):
    graph = sp.FactorGraph()
    x = graph.binary([[3.0, -1.0], [1.0, 4.0], [-2.0, 1.0]])
    graph.add(AllEqual(x))
    graph.add(sp.AtMostOne(x.T))
    best = sp.solve(graph, solver)
    assert (best.score, best[x].all(1).tolist()) == (5, [False, True, False])


@pytest.mark.parametrize("width", [2, 40])  # as a dense table, and as a list of configurations
def test_new_family_has_exact_marginals(width):
    row_scores = np.array([2.0, 0.5, -1.0])
    graph = sp.FactorGraph()
    x = graph.binary(np.repeat(row_scores[:, None] / width, width, 1))
    graph.add(AllEqual(x))
    graph.add(sp.AtMostOne(x[:, 0]))
    marginals, partition = sp.infer_marginals(graph), 1 + np.exp(row_scores).sum()
    assert marginals.is_exact and marginals.log_partition == pytest.approx(np.log(partition))
    assert marginals[x][:, -1] == pytest.approx(np.exp(row_scores) / partition)
