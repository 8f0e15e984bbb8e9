"""`initial=`, `callback=` and `progress=`."""

import io
import itertools

import numpy as np
import pytest

import structpred as sp
from structpred.solvers import reporting
from testing.hard_graphs import build_spin_glass
from testing.random_graphs import STATUSES


def build_batch(scale=1.0):
    """Three spin glasses, whose relaxations are loose."""
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    x, (i, j) = graph.binary(scale + rng.normal(size=(3, 24))), np.triu_indices(24, 1)
    graph.add(sp.Pair(x[:, i], x[:, j], rng.normal(size=(3, len(i)))))
    return graph, x


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("solver", STATUSES)
def test_the_result_never_scores_less_than_the_initial_assignment(solver, batched):
    graph, x = build_batch()
    optimum = sp.solve(graph, "exact", batched=True)
    result = sp.solve(graph, solver, batched=batched, initial={x: optimum[x]}, time_limit=0)
    assert np.array_equal(result[x], optimum[x])
    expected = optimum.scores if batched else optimum.scores.sum()
    assert (result.scores if batched else result.score) == pytest.approx(expected)
    assert np.all((result.bounds if batched else result.bound) >= expected - 1e-9)


def test_a_partial_or_poor_start_does_not_restrict_the_result():
    graphs = [build_spin_glass(seed, 12, state_count=3) for seed in range(2)]
    first, second = (graph.variables("y") for graph in graphs)
    expected = [solution.score for solution in sp.solve(graphs, "cpsat")]
    for initial in {first[:4]: 0, second: 2}, [{first: 1}, {}]:
        scores = [solution.score for solution in sp.solve(graphs, initial=initial)]
        assert scores == pytest.approx(expected)
    assert graphs[0].num_factors == build_spin_glass(0, 12, state_count=3).num_factors


def test_an_infeasible_start_is_ignored():
    graph = sp.FactorGraph()
    x = graph.binary([1.0, 2.0])
    graph.add(sp.AtMostOne(x))
    assert sp.solve(graph, initial={x: True})[x].tolist() == [False, True]


def test_invalid_options_name_their_cause():
    (graph, x), (_, other) = build_batch(), build_batch()
    for options, error, message in [
        ({"initial": np.zeros(3)}, TypeError, "initial must be {x: values}"),
        ({"initial": [{}, {}]}, ValueError, "2 assignments for 1 graphs"),
        ({"initial": {other: 0}}, ValueError, "another graph"),
        ({"initial": {x: 2}}, ValueError, "initial: values"),
        ({"callback": 1}, TypeError, "callback must be a function"),
    ]:
        with pytest.raises(error, match=message):
            sp.solve(graph, **options)


@pytest.mark.parametrize("scale", [1.0, 1e9])
def test_the_callback_gets_valid_improving_solutions(monkeypatch, scale):
    monkeypatch.setattr(reporting, "_SOLVING_RATIO", 0.0)
    (graph, x), reports = build_batch(scale), []
    result = sp.solve(graph, callback=reports.append)
    assert reports[-1].score == result.score and reports[-1].status == "optimal"
    assert len(reports) > 1 or scale > 1
    for earlier, later in itertools.pairwise(reports):
        assert earlier.score <= later.score and earlier.bound >= result.score
    clamped = graph.copy()
    clamped.clamp(x, reports[0][x])
    assert sp.solve(clamped).score == pytest.approx(reports[0].score)


def test_the_callback_can_stop_the_search():
    solution = sp.solve(build_spin_glass(0, 90), callback=lambda each: each.has_assignment)
    assert (solution.status, solution.interrupted, solution.converged) == ("feasible", True, False)


def test_the_callback_gets_each_graph_and_each_batch():
    graphs, reports = [build_batch()[0], build_batch(2.0)[0]], []
    results = sp.solve(graphs, "ad3", batched=True, callback=reports.append)
    assert [each.scores.tolist() for each in reports] == [each.scores.tolist() for each in results]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_progress_bar_appears_only_on_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(reporting, "_BAR_DELAY_SECONDS", 0.0)
    solution = sp.solve(build_spin_glass(0, 14), progress=True)
    assert (f"score {solution.score:.8g}" in stream.getvalue()) == is_terminal
    assert is_terminal or not stream.getvalue()


def test_the_callback_tells_the_copies_of_a_graph_apart():
    graph, scores = sp.FactorGraph(), []
    x = graph.binary([3.0, 2.0])
    graph.add(sp.AtMostOne(x))
    rescored = graph.copy()
    rescored.rescore(x, [1.0, 2.0])
    sp.solve([graph, rescored], callback=lambda found: scores.append(found.score))
    assert scores == [3, 2]


def test_the_callback_gets_the_last_solution_despite_rounding_errors(monkeypatch):
    monkeypatch.setattr(reporting, "_SOLVING_RATIO", 0.0)
    graph, reported = sp.FactorGraph(), []
    x = graph.binary(np.random.default_rng(0).normal(size=(20, 4, 4)) + 1e9)
    graph.add(sp.Matching(x))
    graph.add(sp.Pair(x[:, 0, 0], x[:, 1, 1], 1.5))
    found = sp.solve(graph, batched=True, callback=reported.append)
    assert reported[-1].statuses == found.statuses == 20 * ["optimal"]
