"""Offsets, huge rewards and finite masks, against exact arithmetic and against plain scores."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

import structpred as sp
from structpred import comparison
from structpred.solvers import batch
from structpred.solvers.exact import cpsat
from testing.hard_graphs import build_spin_glass
from testing.random_factors import FACTOR_SAMPLERS, EvenCount
from testing.scaled_graphs import DISTORTIONS, FLOAT32_MIN, MASKS, ScaledCase

SOLVERS = "lp", "ad3", "exact", "cpsat"


@pytest.mark.parametrize("name", DISTORTIONS)
def test_every_family_and_solver_against_exact_arithmetic(name):
    first_seed = 100 * list(DISTORTIONS).index(name)
    for seed, kind in enumerate(FACTOR_SAMPLERS, first_seed):
        case = ScaledCase(seed, kind, DISTORTIONS[name])
        if case.optimum == -np.inf:
            continue
        error = 1e-6 + 1e-15 * abs(case.optimum)
        for solver in SOLVERS[: 3 if kind == "CustomFactor" else 4]:
            found = sp.solve(case.graph, solver)
            assert found.bound >= case.optimum - error
            if found.has_assignment:
                assert found.score == pytest.approx(float(case.get_score(found)), abs=error)
            if found.status == "optimal":
                assert case.optimum - case.get_score(found) <= 1e-5
            else:
                assert solver in ("lp", "ad3") or kind == "CustomFactor"


OFFSETS = {
    "common": lambda rng, n: 1e9,
    "moderate": lambda rng, n: 3e4,
    "by row": lambda rng, n: 1e9 * rng.uniform(0.1, 1, (n, 1)),
    "by column": lambda rng, n: 1e9 * rng.uniform(0.1, 1, n),
    "by row and column": lambda rng, n: 1e9 * (rng.random((n, 1)) + rng.random(n)),
}
ASSIGNMENT_FACTORS = {
    "at most one": lambda x: sp.AtMostOne(sp.concatenate([x, x.T])),
    "exactly one": lambda x: sp.ExactlyOne(sp.concatenate([x, x.T])),
    "matching": sp.Matching,
}


@pytest.mark.parametrize("factor", ASSIGNMENT_FACTORS)
@pytest.mark.parametrize(
    ("offset", "spread"), [*((name, 1.0) for name in OFFSETS), ("common", 1e-12), ("by row", 1e-6)]
)
def test_an_offset_does_not_change_the_best_assignment(offset, factor, spread):
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    size = 12
    weights = rng.random((size, size))
    x = graph.binary(spread * (weights + OFFSETS[offset](rng, size)))
    graph.add(ASSIGNMENT_FACTORS[factor](x))
    expected = linear_sum_assignment(-weights)[1].tolist()
    for solver in SOLVERS:
        found = sp.solve(graph, solver)
        assert found.status == "optimal" or solver in ("lp", "ad3")
        assert found.status != "optimal" or found[x].argmax(1).tolist() == expected


@pytest.mark.parametrize("solver", ["exact", "cpsat"])
def test_offsets_on_a_loose_graph_and_on_a_chain(solver):
    def solve_with(offset):
        rng, graph = np.random.default_rng(0), sp.FactorGraph()
        y = graph.categorical(rng.normal(size=(28, 3)) + offset * rng.random((28, 1)))
        a, b = np.triu_indices(8, 1)
        graph.add(sp.Table([y[a], y[b]], rng.normal(size=(28, 3, 3)) - offset))
        graph.add(sp.Sequence(y[8:], rng.normal(size=(3, 3)) + offset))
        found = sp.solve(graph, solver)
        return found.status, found[y].tolist()

    assert solve_with(1e9) == solve_with(0.0)


@pytest.mark.parametrize("reward", [1e9, 1e30])
def test_a_huge_reward_beside_a_custom_factors_own_scores(reward):
    def solve_with(value):
        rng, graph = np.random.default_rng(0), sp.FactorGraph()
        x = graph.binary(np.append(value, rng.normal(size=8)).reshape(3, 3))
        graph.add(EvenCount(sp.concatenate([x, x.T]), rng.normal(size=4)))
        found = sp.solve(graph, "exact")
        return found.status, found[x].tolist()

    assert solve_with(reward) == solve_with(30.0)


@pytest.mark.parametrize("name", MASKS)
def test_an_avoidable_mask_gives_the_answer_of_minus_infinity(name):
    for seed, kind in enumerate(list(FACTOR_SAMPLERS)[:-1]):
        finite = ScaledCase(seed, kind, MASKS[name])
        if finite.optimum < -1e3 or kind == "BinaryTable":
            continue
        infinite = ScaledCase(seed, kind, MASKS[name], lambda s: np.where(s < -1e3, -np.inf, s))
        for solver in SOLVERS[1:]:
            found, expected = sp.solve(finite.graph, solver), sp.solve(infinite.graph, solver)
            assert found[finite.x].tolist() == expected[infinite.x].tolist()


@pytest.mark.parametrize("solver", ["lp", "ad3"])
@pytest.mark.parametrize("mask", [-1e4, FLOAT32_MIN])
def test_a_mask_smaller_than_a_large_graphs_total_is_still_avoided(solver, mask):
    def solve_with(value):
        rng, graph = np.random.default_rng(0), sp.FactorGraph()
        scores = np.where(rng.random((300, 10, 10)) < 0.1, value, rng.normal(size=(300, 10, 10)))
        x = graph.binary(scores)
        graph.add(sp.ExactlyOne(sp.concatenate([x, x.swapaxes(1, 2)], 1)))
        found = sp.solve(graph, solver)
        return found.status, found.score, found.bound, found.relaxed[x].tolist()

    assert solve_with(mask) == solve_with(-np.inf)


@pytest.mark.parametrize("reward", [1e9, 1e30])
def test_a_huge_reward_neither_proves_an_answer_nor_makes_it_agree(reward):
    graph = build_spin_glass(1, 12, state_count=3)
    y, optimum = graph.variables("y"), sp.solve(graph, "exact")
    graph.binary(reward)
    (row,) = sp.compare(graph, "ad3", max_iterations=0, time_limit=0)
    assert row.found[y].tolist() != optimum[y].tolist()
    assert row.found.status == "feasible"
    assert not sp.verdict(row.found, sp.solve(graph, "cpsat"), same=False).agrees
    (row,) = sp.compare(graph, "exact")
    assert row.found[y].tolist() == row.reference[y].tolist() == optimum[y].tolist()
    assert row.verdict == "agree"


@pytest.mark.parametrize("solver", ["exact", "cpsat"])
def test_top_k_ranks_by_exact_scores(solver):
    graph = sp.FactorGraph()
    x = graph.binary([1e30, 4.0, 2.0, 1.0])
    ranked = sp.top_k(graph, 12, solver)
    assert [found[x] @ [8, 4, 2, 1] for found in ranked] == list(range(15, 3, -1))
    assert {found.status for found in ranked} == {"optimal"}


def test_compare_sees_a_difference_that_the_rounded_scores_hide(monkeypatch):
    graph = sp.FactorGraph()
    x = graph.binary([1e30, 1.0])
    restricted = graph.copy()
    restricted.clamp(x[1], 0)

    def solve_wrongly(graph, solver):
        return sp.solve(graph if solver == "cpsat" else restricted, solver)

    monkeypatch.setattr(comparison, "solve", solve_wrongly)
    (row,) = sp.compare(graph)
    assert row.found.score == row.reference.score
    assert row.verdict == "contradiction"


def test_compare_repeats_only_a_solve_that_loaded_code(monkeypatch):
    loading_seconds, calls = [0.0], []

    def solve_and_load(graph, solver):
        calls.append(solver)
        loading_seconds[0] = 1.0
        return sp.solve(graph, solver)

    monkeypatch.setattr(comparison, "solve", solve_and_load)
    monkeypatch.setattr(
        comparison, "time", SimpleNamespace(perf_counter=lambda: loading_seconds[0])
    )
    monkeypatch.setattr(comparison, "read_clock", lambda: 0.0)
    sp.compare([build_spin_glass(0, 4)] * 2)
    assert calls == ["ad3", "ad3", "cpsat", "ad3", "cpsat"]


@pytest.mark.parametrize("solver", ["exact", "cpsat"])
@pytest.mark.parametrize("seed", range(3))
def test_row_and_column_offsets_do_not_hide_a_small_spread(solver, seed):
    rng = np.random.default_rng(seed)
    differences = 1e-6 * rng.normal(size=(6, 6))
    graph = sp.FactorGraph()
    x = graph.binary(differences + rng.uniform(0, 1e3, (6, 1)) + rng.uniform(0, 1e3, 6))
    graph.add(sp.ExactlyOne(x))
    graph.add(sp.ExactlyOne(x.T))
    _, expected = linear_sum_assignment(differences, maximize=True)
    assert sp.solve(graph, solver)[x].argmax(1).tolist() == expected.tolist()


def build_assignment_graph(scores, factor="at most one"):
    graph = sp.FactorGraph()
    graph.add(ASSIGNMENT_FACTORS[factor](graph.binary(scores, name="x")))
    return graph


def draw_offset_scores(offset, unit, forbidden_share=0.0, seed=0):
    """Scores with offsets on rows and columns, and the optimal column of each row."""
    rng = np.random.default_rng(seed)
    differences = rng.random((12, 12))
    offsets = offset * (rng.random((12, 1)) + rng.random(12))
    differences[rng.random((12, 12)) < forbidden_share] = -np.inf
    _, columns = linear_sum_assignment(differences, maximize=True)
    return unit * (differences + offsets), columns.tolist()


@pytest.mark.parametrize("factor", ["exactly one", "matching"])
@pytest.mark.parametrize("forbidden_share", [0.0, 0.2])
@pytest.mark.parametrize("unit", [1e-9, 1e-6, 1.0, 1e3])
@pytest.mark.parametrize("offset", [1e7, 1e9])
def test_row_and_column_offsets_at_any_unit(offset, unit, forbidden_share, factor):
    scores, expected = draw_offset_scores(offset, unit, forbidden_share)
    graph = build_assignment_graph(scores, factor)
    for solver in SOLVERS[1:]:
        found = sp.solve(graph, solver, max_iterations=200, time_limit=10)
        assert found.status == "optimal" or solver == "ad3"
        if found.status == "optimal":
            assert found[graph.variables("x")].argmax(1).tolist() == expected
            assert found.tolerance < 1e-3 * unit


@pytest.mark.parametrize("unit", [1e-9, 1.0])
@pytest.mark.parametrize("seed", range(4))
def test_row_and_column_offsets_on_an_edge_list(seed, unit):
    scores, expected = draw_offset_scores(1e9, unit, forbidden_share=0.5, seed=seed)
    rows, columns = np.random.default_rng(seed).permutation(np.argwhere(scores > -np.inf)).T
    graph = sp.FactorGraph()
    x = graph.binary(scores[rows, columns])
    for index in range(len(scores)):
        graph.add(sp.ExactlyOne(x[rows == index]))
        graph.add(sp.ExactlyOne(x[columns == index]))
    for solver in SOLVERS[1:]:
        found = sp.solve(graph, solver, max_iterations=200)
        assert found.status == "optimal" or solver == "ad3"
        if found.status == "optimal":
            assert columns[found[x]][rows[found[x]].argsort()].tolist() == expected
            assert found.tolerance < 1e-3 * unit


def test_a_stopped_cpsat_search_does_not_claim_a_worse_assignment(monkeypatch):
    configure_solver = cpsat._configure_solver

    def configure_to_stop_early(parameters, *args):
        configure_solver(parameters, *args)
        parameters.stop_after_first_solution = True

    monkeypatch.setattr(cpsat, "_configure_solver", configure_to_stop_early)
    monkeypatch.setattr(cpsat.OffsetRemovingModel, "remove_offsets", lambda *_: None)
    scores, expected = draw_offset_scores(1e9, 1e-6)
    graph = build_assignment_graph(scores, "exactly one")
    found = sp.solve(graph, "cpsat")
    assert found[graph.variables("x")].argmax(1).tolist() != expected
    assert found.status == "feasible"


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of graphs in each problem whose scale is measured."""
    sizes, measure_scale = [], batch.measure_scale

    def record_size(problem):
        sizes.append(problem.subproblem_count)
        return measure_scale(problem)

    monkeypatch.setattr(batch, "measure_scale", record_size)
    return sizes


def compute_optima(score_matrices):
    clipped = score_matrices.clip(0)
    return np.array([s[linear_sum_assignment(s, maximize=True)].sum() for s in clipped])


def test_integers_with_an_offset_are_solved_together(batch_sizes):
    scores = np.random.default_rng(0).integers(1000, 1010, (200, 5, 5))
    solutions = sp.solve([build_assignment_graph(s) for s in scores], "exact")
    assert batch_sizes == [200]
    assert [found.score for found in solutions] == compute_optima(scores).tolist()
    assert {found.status for found in solutions} == {"optimal"}


def test_probabilities_are_rarely_solved_separately(batch_sizes):
    scores = expit(10 * np.random.default_rng(0).normal(size=(500, 5, 5)))
    solutions = sp.solve([build_assignment_graph(s) for s in scores], "exact")
    assert batch_sizes.count(1) <= 5
    assert [found.score for found in solutions] == pytest.approx(compute_optima(scores), abs=1e-7)


@pytest.mark.parametrize("solver", ["ad3", "exact"])
@pytest.mark.parametrize("rescaled_count", [0, 3])
def test_graphs_left_at_the_deadline_are_solved_together(
    solver, rescaled_count, batch_sizes, monkeypatch
):
    def get_remaining_seconds(limits):
        return np.inf if len(batch_sizes) <= rescaled_count > 0 else 0.0

    monkeypatch.setattr(batch.Limits, "get_remaining_seconds", get_remaining_seconds)
    scores = 1e9 + np.random.default_rng(0).random((20, 5, 5))
    solutions = sp.solve([build_assignment_graph(s) for s in scores], solver)
    assert batch_sizes == ([20, 1, 1, 1, 17] if rescaled_count else [20])
    assert {found.status for found in solutions[rescaled_count:]} == {"feasible"}
    assert ([found.bound for found in solutions] >= compute_optima(scores) - 1e-5).all()


def test_cpsat_builds_no_model_after_the_deadline(monkeypatch):
    monkeypatch.delattr(cpsat, "OffsetRemovingModel")
    found = sp.solve(build_assignment_graph(np.eye(3)), "cpsat", time_limit=0)
    assert (found.status, found.bound) == ("unknown", 3.0)
