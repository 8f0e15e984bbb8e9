import numpy as np

import structpred as sp
from structpred.solvers import ad3_pipeline
from structpred.solvers.search.constrained_annealing import run_constrained_annealing
from testing import quadratic_assignment as qap
from testing.hard_graphs import build_random_clauses


def build_segmentation_flow(segments, transitions):
    """A semi-Markov model as a network flow, whose relaxation is tight but converges slowly."""
    length, width, label_count = segments.shape
    graph = sp.FactorGraph()
    is_inside = np.arange(length)[:, None, None] + np.arange(width)[:, None] < length
    start, offset, label = np.nonzero(np.broadcast_to(is_inside, segments.shape))
    x = graph.binary(segments[start, offset, label])
    opens, closes = (graph.binary(np.zeros((length, label_count))) for _ in range(2))
    steps = graph.binary(np.broadcast_to(transitions, (length - 1, *transitions.shape)))
    for positions, ends in (start, opens), (start + offset, closes):
        graph.add(sp.ExactlyOne(x, groups=positions * label_count + label, out=ends.ravel()))
    graph.add(sp.ExactlyOne(steps, out=closes[:-1]))
    graph.add(sp.ExactlyOne(steps.swapaxes(1, 2), out=opens[1:]))
    graph.add(sp.ExactlyOne(opens[0]))
    return graph


def test_a_flow_comes_near_its_optimum():
    rng, reference = np.random.default_rng(0), sp.FactorGraph()
    segments, transitions = rng.normal(size=(40, 8, 10)), rng.normal(size=(10, 10))
    reference.add(sp.Segmentation(reference.binary(segments), transitions))
    optimum = sp.solve(reference).score
    solution = sp.solve(build_segmentation_flow(segments, transitions), "ad3")
    assert solution.step == "last resort"
    assert 0.95 * optimum <= solution.score <= solution.bound
    assert solution.bound >= optimum - 1e-6


def test_quadratic_assignment_comes_near_faq():
    instance = qap.draw_instance("grid", 20, seed=20)
    solution = sp.solve(qap.build_graph(*instance, "tables"), "ad3", max_iterations=20)
    assert solution.step == "last resort"
    assert -solution.score <= qap.compute_faq_cost(*instance)


def test_the_point_of_the_feasibility_search_is_improved(monkeypatch):
    def anneal_only_an_incumbent(incumbent):
        return iter(()) if incumbent.assignment is None else run_constrained_annealing(incumbent)

    graph, scores = build_random_clauses(1, 150, 4.0), []
    monkeypatch.setattr(ad3_pipeline, "run_cpsat_rens", lambda _: iter(()))
    for method in lambda _: iter(()), anneal_only_an_incumbent:
        monkeypatch.setattr(ad3_pipeline, "run_constrained_annealing", method)
        scores.append(sp.solve(graph, "ad3").score)
    assert -np.inf < scores[0] < scores[1]
