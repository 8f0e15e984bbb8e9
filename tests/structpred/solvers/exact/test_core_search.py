"""The search over cores, against enumeration and CP-SAT."""

import numpy as np
import pytest

import structpred as sp
from structpred.problem.flattening import flatten_graphs
from structpred.problem.limits import Limits
from structpred.solvers.component_solver import ComponentSolver
from structpred.solvers.exact.core_search import driver
from testing.random_graphs import GraphCase, draw_scores
from testing.workloads import build_entity_graph


@pytest.fixture(autouse=True)
def search_small_components(monkeypatch):
    monkeypatch.setattr(driver, "_MIN_EDGES", 0)


def run_core_search(graphs):
    """Return the result, and for each graph whether this search solved all that presolve left."""
    solver = ComponentSolver(flatten_graphs(graphs), Limits(1))

    def find_open_graphs():
        origins = solver.reduction.component_origin[solver.get_open_components()]
        return np.isin(range(len(graphs)), origins)

    was_open = find_open_graphs()
    driver.search_cores(solver, solver.get_open_components())
    return solver.collect_result(), was_open & ~find_open_graphs()


def draw_case(seed):
    """Two or three labels, and dependents with random signs, clauses, repeats and pairs."""
    rng, style = np.random.default_rng(seed), ["real", "ties"][seed % 2]
    is_negated = rng.random(14) < 0.3
    scores = draw_scores(rng, 14, style, 1.0) + (np.arange(14) >= 6)
    case = GraphCase(np.where(is_negated, -scores, scores))
    labels = np.arange(6).reshape(rng.integers(2, 4), -1)

    def select_literals(indices, is_flipped=False):
        return case.select_literals(np.array(indices), is_negated[indices] ^ is_flipped)

    for states in labels:
        x, bits = select_literals(states)
        is_exact = rng.random() < 0.7
        factor_class = sp.ExactlyOne if is_exact else sp.AtMostOne
        case.add_constraint(factor_class(x), (bits.sum(1) <= 1) & (bits.sum(1) >= is_exact))
    for members in np.split(np.arange(6, 14), np.sort(rng.choice(range(1, 8), 3, replace=False))):
        x, bits = select_literals([*members, *members[: int(rng.random() < 0.1)]])
        case.add_constraint(sp.AtMostOne(x), bits.sum(1) <= 1)
        for states in rng.choice(labels, 2):
            for member in members:
                implied = rng.choice(states, 1 + (rng.random() < 0.2))
                x, bits = select_literals([member, *implied], np.arange(len(implied) + 1) == 0)
                factor = sp.Or(x) if len(implied) > 1 else sp.Implies(~x[0], x[1])
                case.add_constraint(factor, bits.any(1))
    for _ in range(rng.integers(4)):
        x, bits = case.select_literals(rng.integers(7, size=2), rng.random(2) < 0.5)
        score = draw_scores(rng, (), "forbidding", 1.0)
        case.add_factor(sp.Pair(x[0], x[1], score), np.where(bits.all(1), score, 0.0), [score])
    return case


def test_random_components_match_enumeration():
    cases = [draw_case(seed) for seed in range(150)]
    result, is_solved = run_core_search([case.graph for case in cases])
    optima = np.array([case.totals.max() for case in cases])
    assert is_solved.sum() > 30
    assert result.score[is_solved] == pytest.approx(optima[is_solved])
    assert result.bound[is_solved] == pytest.approx(optima[is_solved])
    assert (result.bound >= optima - 1e-9).all()


def draw_entity_graph(scale, lengths):
    rng, shape = np.random.default_rng(0), (len(lengths), max(lengths))
    type_scores, relation_scores = (
        rng.normal(size=(*shape, 3)),
        rng.normal(size=(*shape, shape[1], 4)),
    )
    return build_entity_graph(scale * type_scores, 0.5 + scale * relation_scores, lengths)


@pytest.mark.parametrize("scale", [0.0, 0.3, 2.0])
def test_entities_and_relations_match_cpsat(scale):
    graph, _, _ = draw_entity_graph(scale, [5, 1, 4, 3])
    result, is_solved = run_core_search([graph])
    assert is_solved.all()
    assert [*result.score, *result.bound] == pytest.approx([sp.solve(graph, "cpsat").score] * 2)


def test_a_stopped_search_leaves_an_incumbent_and_a_valid_bound(monkeypatch):
    graph, _, _ = draw_entity_graph(2.0, [22])
    expected, _ = run_core_search([graph])
    monkeypatch.setattr(driver, "_WORK_PER_EDGE", 1)
    result, is_solved = run_core_search([graph])
    assert not is_solved.any()
    assert -np.inf < result.score[0] <= expected.score[0] < result.bound[0]


def test_an_infeasible_core_is_proved_infeasible():
    graph, types, _ = draw_entity_graph(0.3, [4])
    first, second = np.triu_indices(4, 1)
    graph.add(sp.Implies(types[0, first, :], ~types[0, second, :]))  # four distinct types of three
    result, is_solved = run_core_search([graph])
    assert is_solved.all() and result.bound[0] == -np.inf


def test_the_default_solver_needs_no_iteration():
    graph, _, _ = draw_entity_graph(0.3, [8, 6, 7])
    solution = sp.solve(graph)
    assert (solution.status, solution.iterations) == ("optimal", 0)
