"""`batched=True`, against solving each example as a graph of its own."""

import pickle

import numpy as np
import pytest

import structpred as sp
from structpred.problem.evaluation import evaluate_assignment
from structpred.problem.examples import split_by_example
from structpred.solvers import batch
from testing.hard_graphs import build_spin_glass

SOLVERS = "auto", "lp", "ad3", "exact", "cpsat"
LENGTHS = np.array([4, 1, 3, 0, 4, 2])
INFEASIBLE_ROW = 2


def build_tagger(rows=slice(None), scale=1.0, offset=0.0, seed=0):
    """A padded batch of chains with logic and a knapsack. One row is infeasible."""
    rng, size = np.random.default_rng(seed), len(LENGTHS)
    mask = (np.arange(4) < LENGTHS[:, None])[rows]
    tag_scores = rng.normal(size=(size, 4, 3)) * np.reshape(scale, (-1, 1, 1))
    graph = sp.FactorGraph()
    tags = graph.categorical((tag_scores + np.reshape(offset, (-1, 1, 1)))[rows], mask, "tags")
    picks = graph.binary(rng.normal(1, 1, size=(size, 4))[rows], mask, "picks")
    graph.add(sp.Sequence(tags, rng.normal(size=(3, 3))))
    graph.add(sp.Implies(picks, tags[..., 0]))
    graph.add(sp.Pair(picks[:, :-1], picks[:, 1:], rng.normal(size=(size, 3))[rows]))
    graph.add(sp.Knapsack(picks, [2, 3, 2, 3], 4))
    graph.add(sp.Linear(picks, lower=np.where(np.arange(size) == INFEASIBLE_ROW, 3, 0)[rows]))
    return graph, tags, picks


def check_against_single_examples(found, tags, picks, solver, **options):
    assert len(found) == len(LENGTHS)
    for row, solution in enumerate(found):
        graph, row_tags, row_picks = build_tagger(slice(row, row + 1), **options)
        expected = sp.solve(graph, "cpsat")
        assert solution.bound >= expected.score - 1e-6
        if solver in ("exact", "cpsat"):
            assert solution.status == expected.status
        if solution.status == "optimal":
            assert solution.score == pytest.approx(expected.score, rel=1e-14, abs=1e-6)
            assert np.array_equal(solution[tags], expected[row_tags][0])
            assert np.array_equal(solution[picks[row]], expected[row_picks][0])
    assert found.statuses[INFEASIBLE_ROW] == "infeasible"


@pytest.mark.parametrize("solver", SOLVERS)
def test_each_example_is_solved_as_if_alone(solver):
    graph, tags, picks = build_tagger()
    check_against_single_examples(sp.solve(graph, solver, batched=True), tags, picks, solver)


@pytest.mark.parametrize("solver", ["ad3", "exact", "cpsat"])
def test_badly_scaled_rows_do_not_affect_the_others(solver):
    options = {"scale": [1e-6, 1, 1, 1, 1e6, 1], "offset": [0, 0, 0, 0, 0, 1e9]}
    graph, tags, picks = build_tagger(**options)
    found = sp.solve(graph, solver, batched=True)
    check_against_single_examples(found, tags, picks, solver, **options)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_list_gives_a_batch_for_each_graph(threads):
    cases = [build_tagger(seed=seed) for seed in range(3)]
    batches = sp.solve([graph for graph, *_ in cases], "exact", batched=True, threads=threads)
    for seed, (found, (_, tags, picks)) in enumerate(zip(batches, cases, strict=True)):
        check_against_single_examples(found, tags, picks, "exact", seed=seed)


def test_the_whole_batch_is_readable_beside_an_infeasible_row():
    graph, tags, picks = build_tagger()
    found = sp.solve(graph, "exact", batched=True)
    with pytest.warns(RuntimeWarning, match=r"examples \[2\] have no assignment"):
        values = found[tags]
    assert (values[INFEASIBLE_ROW] == -1).all()
    assert np.array_equal(values[-1], found[-1][tags])
    assert np.array_equal(values[:2], found[tags[:2]])
    assert np.array_equal(found.relaxed[picks][0], found[0].relaxed[picks])
    assert found.scores.tolist() == [solution.score for solution in found[:]]
    assert repr(found) == "BatchedSolution(1 infeasible, 5 optimal, solver='exact')"
    with pytest.raises(sp.NoAssignmentError):
        found[INFEASIBLE_ROW][tags]
    with pytest.raises(ValueError, match="solution of example 0, but a variable is of example 1"):
        found[0][tags[1]]
    with pytest.raises(IndexError):
        found[6]


def test_all_examples_are_one_problem(monkeypatch):
    monkeypatch.delattr(batch, "solve_groups")
    assert len(sp.solve(build_tagger()[0], batched=True)) == len(LENGTHS)


def test_a_warm_start_resumes_each_example():
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    x = graph.binary(rng.normal(size=(4, 12)))
    graph.add(
        sp.Pair(x[:, :, None], x[:, None], rng.normal(size=(4, 12, 12)), where=np.tri(12, k=-1))
    )
    cold = sp.solve(graph, "lp", batched=True)
    for warm_start in cold, pickle.loads(pickle.dumps(cold)), sp.solve(graph, "lp"):
        warm = sp.solve(graph, "lp", batched=True, warm_start=warm_start, max_iterations=1)
        assert warm.bounds == pytest.approx(cold.bounds, abs=1e-3)
    assert (
        sp.solve(graph, "lp", batched=True, max_iterations=1).bounds.sum() > warm.bounds.sum() + 1
    )
    assert sp.solve(graph, "lp", warm_start=cold).bound == pytest.approx(cold.bounds.sum())


def test_an_example_survives_pickling():
    graph, tags, _ = build_tagger()
    solution = sp.solve(graph, batched=True)[4]
    assert np.array_equal(pickle.loads(pickle.dumps(solution))[tags], solution[tags])


@pytest.mark.parametrize("is_transposed", [False, True])
def test_an_empty_scope_belongs_to_its_row(is_transposed):
    graph, where = sp.FactorGraph(), np.ones((3, 3, 2), bool)
    x, where[1, 0] = graph.binary(np.ones((3, 3, 2))), False
    axes = (1, 0, 2) if is_transposed else (0, 1, 2)
    graph.add(sp.ExactlyOne(x.transpose(*axes), where=where.transpose(axes)))
    assert sp.solve(graph, batched=True).scores.tolist() == [3, -np.inf, 3]


def test_an_empty_batch_has_no_solutions():
    graph = sp.FactorGraph()
    y = graph.categorical(np.zeros((0, 4, 3)))
    assert sp.solve(graph, batched=True)[y].shape == (0, 4)


def test_dependent_examples_are_refused():
    graph = sp.FactorGraph()
    x = graph.binary(np.ones((3, 2)))
    graph.add(sp.AtMostOne(x.T[:, 1:]), "column")
    with pytest.raises(ValueError, match=r"joins examples 1 and 2: column\[0\]"):
        sp.solve(graph, batched=True)
    graph.binary(np.ones(2))
    with pytest.raises(ValueError, match="the same first axis"):
        sp.solve(graph, batched=True)


def test_splitting_keeps_every_score():
    graphs = [build_tagger(slice(3, 6), seed=seed)[0] for seed in range(2)]
    split = split_by_example(graphs)
    solutions = sp.solve(graphs, "exact")
    assignment = np.concatenate([solution.assignment.array for solution in solutions])
    scores = evaluate_assignment(split.problem, assignment[split.variable_origin])
    assert scores.reshape(2, 3).sum(1) == pytest.approx([each.score for each in solutions])
    assert np.array_equal(
        split.variable_origin[split.problem.factors.literals >> 1],
        split.original.factors.literals[split.edge_origin] >> 1,
    )


@pytest.mark.parametrize("reference", ["cpsat", "exact"])
def test_compare_has_a_row_for_each_example(reference):
    report = sp.compare(build_tagger()[0], "exact", reference=reference, batched=True, names=["g"])
    assert [row.name for row in report] == [f"g[{row}]" for row in range(6)]
    assert report.agreed == 6
    assert report.rows[INFEASIBLE_ROW].as_dict()[f"{reference}_status"] == "infeasible"
    assert ("CP-SAT" in repr(report)) == (reference == "cpsat")


def test_compare_judges_each_example_alone():
    graph = sp.FactorGraph()
    x = graph.binary([[1.0, 1.0, 1.0], [1.0, -1.0, -1.0]])
    graph.add(sp.AtMostOne(x[:, [[0, 1], [1, 2], [0, 2]]]))
    report = sp.compare(graph, "lp", batched=True)
    assert [row.verdict.agrees for row in report] == [report.rows[0].found.score == 1, True]
    assert report.rows[1].found.status == "optimal"
    with pytest.raises(ValueError, match='reference must be "cpsat" or "exact", not \'lp\''):
        sp.compare(graph, reference="lp")


@pytest.mark.parametrize("offset", [0.0, 1e12])
def test_each_example_has_its_own_ranking(offset):
    graph, tags, picks = build_tagger(offset=[0, 0, 0, 0, 0, offset])
    ranking = sp.top_k(graph, 6, batched=True)
    assert [len(solutions) for solutions in ranking] == [6, 4, 0, 1, 6, 6]
    assert ranking[tags].shape == (6, 6, 4) and (ranking[tags][4:, 1] == -1).all()
    for row, solutions in enumerate(ranking):
        single, _, row_picks = build_tagger(slice(row, row + 1), offset=[0, 0, 0, 0, 0, offset])
        for rank, (found, expected) in enumerate(zip(solutions, sp.top_k(single, 6), strict=True)):
            assert found.status == "optimal"
            assert found.score == ranking.scores[rank, row] == pytest.approx(expected.score)
            assert np.array_equal(found[picks], expected[row_picks][0])
            assert np.array_equal(found[tags], ranking[tags][rank, row])


def test_a_time_limit_leaves_the_first_rank():
    with pytest.warns(RuntimeWarning, match="a limit stopped top_k at 1 of 3"):
        ranking = sp.top_k(build_tagger(slice(0, 2))[0], 3, batched=True, time_limit=0)
    assert [len(solutions) for solutions in ranking] == [1, 1]


def test_an_unproved_exact_reference_is_a_time_out():
    report = sp.compare(build_spin_glass(0, 6), "lp", reference="exact", time_limit=0)
    assert report.counts == {sp.Verdict.EXACT_TIME_OUT: 1}
