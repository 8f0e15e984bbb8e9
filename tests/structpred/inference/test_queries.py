"""Top-k, clamping, new scores with a warm start, conflicts, and comparing with CP-SAT."""

import numpy as np
import pytest

import structpred as sp
from testing.hard_graphs import (
    build_labelled_arcs,
    build_odd_cycle,
    build_pigeonhole,
    build_random_clauses,
    build_spin_glass,
)
from testing.random_graphs import draw_random_case


@pytest.mark.parametrize("k", [0, 1, 7, 70])
def test_top_k_against_brute_force(k):
    for case in (draw_random_case(seed, sizes=(2, 7)) for seed in range(25)):
        best = sp.top_k(case.graph, k)
        expected = np.sort(case.totals[case.totals > -np.inf])[::-1][:k]
        assert [solution.score for solution in best] == pytest.approx(expected)
        assert [case.get_score(solution[case.x]) for solution in best] == pytest.approx(expected)
        assert len({solution[case.x].tobytes() for solution in best}) == len(best)


def test_top_k_does_not_count_padding():
    graph = sp.FactorGraph()
    graph.binary([1.0, 9.0, 2.0], mask=[True, False, True])
    assert [(b.score, b.status) for b in sp.top_k(graph, 9)] == [
        (s, "optimal") for s in (3, 2, 1, 0)
    ]


@pytest.mark.filterwarnings("ignore:a limit stopped top_k")
@pytest.mark.parametrize("options", [{"time_limit": 0}, {"solver": "ad3", "max_iterations": 1}])
def test_top_k_bounds_hold_for_each_rank(options):
    for case in map(draw_random_case, range(60)):
        ranked = np.sort(case.totals)[::-1]
        for best, expected in zip(sp.top_k(case.graph, 4, **options), ranked, strict=False):
            assert best.bound >= expected - 1e-9
            assert best.status == "feasible" or best.score == pytest.approx(expected)


def test_queries_say_when_a_limit_left_them_undecided():
    with pytest.warns(RuntimeWarning, match="0 of 3"):
        assert sp.top_k(build_spin_glass(0, 8), 3, "cpsat", time_limit=0) == []
    with pytest.raises(ValueError, match="needs assignments"):
        sp.top_k(build_odd_cycle(), 3, "lp")
    with pytest.raises(TimeoutError):
        sp.conflict(build_pigeonhole(8), time_limit=0)


def test_rescoring_a_factor_changes_one_graph_only():
    graph = sp.FactorGraph()
    x = graph.binary([1.0, 1.0])
    pair = graph.add(sp.Pair(x[0], x[1], 1.0))
    first, second = graph.copy(), graph.copy()
    first.rescore(pair, -5.0)
    graph.rescore(pair, 2.0)
    assert [best.score for best in sp.solve([graph, first, second, first.copy()])] == [4, 1, 3, 1]


def test_top_k_with_many_variables_on():
    graph = sp.FactorGraph()
    graph.binary(np.arange(1.0, 101))
    assert [5050 - best.score for best in sp.top_k(graph, 7)] == [0, 1, 2, 3, 3, 4, 4]


@pytest.mark.parametrize("solver", ["ad3", "cpsat"])
def test_clamping_and_releasing(solver):
    graph = sp.FactorGraph()
    x, y = graph.binary([1.0, -1.0, 1.0]), graph.categorical([[0, 1, 2], [0, 1, 2]])
    held = graph.clamp(x[:2], [False, True])
    graph.clamp(y, [0, -1], where=[True, False])
    best = sp.solve(graph, solver)
    assert (best[x].tolist(), best[y].tolist()) == ([0, 1, 1], [0, 2])
    graph.remove(held)
    assert sp.solve(graph, solver)[x].tolist() == [1, 0, 1]


def test_new_scores_give_what_a_new_graph_does():
    old, new = build_spin_glass(0, 7, state_count=3), build_spin_glass(1, 7, state_count=3)
    before, table = sp.solve(old), old.factor_records[-1].factor
    old.rescore(old.variables("y"), new.scores.reshape(7, 3))
    old.rescore(table, *new.factor_records[-1].factor.factor_groups[0].scores.sources)
    expected = sp.solve(new, "cpsat").score
    assert sp.solve(old, "exact", warm_start=before).score == pytest.approx(expected)
    assert sp.solve(old, "lp", warm_start=before, max_iterations=0).bound >= expected


def test_a_warm_start_must_be_a_solution():
    graph = sp.FactorGraph()
    with pytest.raises(TypeError, match="must be a Solution or a list of them, not dict"):
        sp.solve(graph, warm_start={graph.binary([1.0]): [1]})


def test_a_warm_start_resumes_where_it_stopped():
    graphs = [
        build_spin_glass(0, 10),
        build_labelled_arcs(0, word_count=12),
        build_spin_glass(1, 8, state_count=3),
    ]
    cold = sp.solve(graphs, "lp")
    for graph in graphs:
        graph.add(sp.Or(graph.binary([0.0, 0.0])))
    warm = sp.solve(graphs, "lp", warm_start=cold, max_iterations=0)
    assert [best.bound for best in warm] == pytest.approx([best.bound for best in cold], abs=1e-3)


def test_conflicts_are_infeasible_and_minimal():
    cases = [draw_random_case(seed) for seed in range(150)]
    for case in cases:
        culprits = [culprit.factor for culprit in sp.conflict(case.graph)]
        assert bool(culprits) == (case.totals.max() == -np.inf)
        for spared in [None, *culprits] if culprits else []:
            graph = case.graph.copy()
            for _, factor, _ in case.graph.factor_records:
                if factor is spared or factor not in culprits:
                    graph.remove(factor)
            assert (sp.solve(graph, "cpsat").status == "infeasible") == (spared is None)


def test_a_conflict_names_its_factors():
    graph = sp.FactorGraph()
    x = graph.binary(np.zeros((4, 3)))
    graph.add(sp.ExactlyOne(x), name="one job")
    graph.clamp(x[2], 1, where=[True, False, True], name="wish")
    assert str(sp.conflict(graph)) == "[one job[2], wish[0], wish[2]]"


def test_compare_reports_each_graph():
    tied = sp.FactorGraph()
    tied.add(sp.ExactlyOne(tied.binary(np.zeros((20, 2)), name="pick")))
    report = sp.compare([build_odd_cycle(), tied], names=["cycle", "tied"])
    assert [(row.name, row.verdict.agrees) for row in report] == [("cycle", True), ("tied", True)]
    cycle, ties = report.rows
    assert (cycle.verdict, cycle.differing, cycle.found.status) == ("agree", [], "feasible")
    differing = np.argwhere(
        ties.found[tied.variables("pick")] != ties.reference[tied.variables("pick")]
    )
    assert ties.differing == [f"pick[{i}, {j}]" for i, j in differing]
    assert ties.verdict == ("tie" if len(differing) else "agree")
    assert "The scores agree on 2 of 2" in str(report)


def test_compare_names_a_categorical_variable_once():
    graph = build_spin_glass(0, 12, state_count=3)
    (row,) = sp.compare(graph, max_iterations=0)
    x = graph.variable_records[0].variables
    assert len(row.differing) == (row.found[x] != row.reference[x]).sum() > 0


def test_each_verdict():
    graph, clauses = build_spin_glass(0, 12), build_random_clauses(1, 150, 4.0, has_scores=False)
    reference, tied = sp.solve(graph, "cpsat"), sp.FactorGraph()
    x = tied.binary(np.zeros((5, 5)))
    tied.add(sp.ExactlyOne(sp.concatenate([x, x.T])))
    verdicts = [
        sp.verdict(sp.solve(graph, "exact"), reference, same=False),
        sp.verdict(sp.solve(graph, "lp", max_iterations=0), reference),
        sp.verdict(sp.solve(graph, "lp"), reference),
        sp.verdict(sp.solve(tied, "lp"), sp.solve(tied, "cpsat")),
        sp.verdict(sp.solve(clauses, "ad3"), sp.solve(clauses, "cpsat")),
        sp.verdict(sp.solve(graph, "ad3"), sp.solve(graph, "cpsat", time_limit=0)),
        sp.verdict(sp.solve(build_odd_cycle(), "ad3"), reference),
    ]
    assert verdicts == list(sp.Verdict)[1:-1]
