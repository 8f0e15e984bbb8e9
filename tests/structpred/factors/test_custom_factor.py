"""`CustomFactor`, beyond the contract of every family."""

import numpy as np
import pytest

import structpred as sp
from structpred.problem.flattening import flatten_graphs
from structpred.problem.limits import Limits
from structpred.solvers.exact.dispatch import run_complete_search


class Odd(sp.CustomFactor):
    def best(self, scores):
        chosen = scores > 0
        chosen[np.abs(scores).argmin()] ^= chosen.sum() % 2 == 0
        return chosen


class EncodedOdd(Odd):
    def encode(self, model, literals):
        model.linear([*literals, model.integer(len(literals))], [1] * len(literals) + [-2], 1, 1)


def build_parity_graph(factor_type, seed, size=14, checks=9):
    rng, graph = np.random.default_rng(seed), sp.FactorGraph()
    x = graph.binary(rng.normal(size=size))
    graph.add(factor_type(x[np.argsort(rng.random((checks, size)))[:, :4]]))
    return graph


@pytest.mark.parametrize("seed", range(5))
def test_branch_and_bound_agrees_with_an_encoding(seed):
    graph = build_parity_graph(Odd, seed)
    reference = sp.solve(build_parity_graph(EncodedOdd, seed), "cpsat")
    best = sp.solve(graph, "exact")
    result = run_complete_search(flatten_graphs([graph]), Limits(0))
    assert (best.status, best.score) == (reference.status, pytest.approx(reference.score))
    assert result.converged[0]
    assert [result.score[0], result.bound[0]] == pytest.approx([reference.score] * 2)
    assert sp.solve(graph).has_assignment == reference.has_assignment


def test_suboptimal_best_warns(recwarn):
    build_parity_graph(Odd, 0)
    assert not recwarn
    with pytest.warns(UserWarning, match="Worst.best does not return the highest"):
        build_parity_graph(type("Worst", (Odd,), {"best": lambda self, scores: scores < 0}), 0)


def test_cpsat_requires_encode():
    with pytest.raises(TypeError, match=r"Define encode\(self, model, literals\)"):
        sp.solve(build_parity_graph(Odd, 0), "cpsat")


@pytest.mark.parametrize(
    ("best", "error", "message"),
    [
        (lambda self, scores: [2] * len(scores), ValueError, "Faulty.best must return 4 zeros"),
        (lambda self, scores: (scores > 0, 1.0), ValueError, "Faulty.best must return 4 zeros"),
        (lambda self, scores: 1 / 0, ZeroDivisionError, "division"),
        (sp.CustomFactor.best, NotImplementedError, "Faulty must define best"),
    ],
)
def test_errors_in_best_propagate(best, error, message):
    with pytest.raises(error, match=message):
        sp.solve(build_parity_graph(type("Faulty", (sp.CustomFactor,), {"best": best}), 0))
