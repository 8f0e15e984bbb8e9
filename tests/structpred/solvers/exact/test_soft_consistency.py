"""The branch and bound and the neighbourhood search, against brute force and CP-SAT."""

from itertools import combinations, pairwise
from types import SimpleNamespace

import numpy as np
import pytest

import structpred as sp
from structpred.solvers.elimination.maximization import maximize_model
from structpred.solvers.exact.soft_consistency import best_first, loading, tree_search
from structpred.solvers.exact.soft_consistency.best_first import run_branch_and_bound
from structpred.solvers.exact.soft_consistency.neighborhoods import run_neighborhood_search
from testing.anytime import create_incumbent, run_method
from testing.categorical_models import (
    build_model,
    compute_joint_scores,
    draw_model,
    list_lattice_edges,
)
from testing.hard_graphs import build_pigeonhole, build_random_clauses, build_spin_glass

METHODS = pytest.mark.parametrize("method", [run_branch_and_bound, run_neighborhood_search])


class ModelIncumbent:
    """An incumbent of a bare model, which may have tables that no tabulation produces."""

    def __init__(self, model):
        self.tabulation = SimpleNamespace(model=model, global_factors=[])
        self.tables = list(model.iter_tables())
        magnitude = sum(np.abs(scores[scores > -np.inf]).sum() for _, scores in self.tables)
        self.tolerance, self.score, self.bound, self.states = (
            5e-10 * magnitude,
            -np.inf,
            np.inf,
            None,
        )

    def offer_states(self, states):
        score = sum(scores[tuple(states[list(scope)])] for scope, scores in self.tables)
        if score > self.score:
            self.score, self.states, self.bound = score, states.copy(), max(self.bound, score)

    def tighten_bound(self, bound):
        self.bound = min(self.bound, max(bound, self.score))


def check_search(method, incumbent, optimum):
    """Run `method` to its end. The bound must be valid after every slice, and end at `optimum`."""
    for work in method(incumbent):
        assert work >= 0
        assert incumbent.bound >= optimum - incumbent.tolerance
    assert incumbent.score == pytest.approx(optimum, rel=0, abs=incumbent.tolerance)
    assert incumbent.bound == incumbent.score


def draw_dense_model(seed):
    """Draw a model whose treewidth is high for its size, with ties or mixed magnitudes."""
    generator = np.random.default_rng(seed)
    state_counts = generator.choice([1, 2, 2, 3, 3, 4], 11)
    arities = generator.choice([2, 2, 2, 3, 4][: 3 + seed % 3], 35)
    scopes = [generator.permutation(len(state_counts))[:arity] for arity in arities]
    model = build_model(state_counts, scopes, generator, seed % 4 * 0.05)
    scores = model.table_scores
    if seed % 5 == 0:
        return model._replace(table_starts=model.table_starts // 2)  # overlapping storage
    if seed % 5 == 1:
        return model._replace(table_scores=scores * 10.0 ** generator.integers(-6, 7, len(scores)))
    if seed % 5 == 2:
        return model._replace(table_scores=np.where(scores < -1, -1e12, scores))
    unit = [0, 1, 0.3][seed % 3]  # 0 makes a feasibility problem
    unary, tables = (
        np.where(values > -np.inf, values.clip(-2, 2).round() * unit, values)
        for values in (model.unary_scores, scores)
    )
    return model._replace(unary_scores=unary, table_scores=tables)


@pytest.fixture(params=["default", "branching"])
def strategy(request, monkeypatch):
    """Elimination alone solves small models, so also search them with little of it."""
    monkeypatch.setattr(tree_search, "_MAX_SLICE", 300)
    monkeypatch.setattr(loading, "_TRAIL_WORDS_PER_DELTA", 0)
    if request.param == "branching":
        monkeypatch.setattr(tree_search, "_ROOT_CELL_LIMITS", (1,))
        monkeypatch.setattr(tree_search, "_NODE_CELL_LIMIT", 1)
        monkeypatch.setattr(best_first, "_FIRST_BACKTRACK_LIMIT", 1)


@pytest.mark.usefixtures("strategy")
@pytest.mark.parametrize("draw", [draw_model, draw_dense_model])
def test_small_models_match_brute_force(draw):
    for seed in range(120):
        model = draw(seed)
        model.table_scores.flags.writeable = False
        optimum = compute_joint_scores(model).max()
        for method in run_branch_and_bound, run_neighborhood_search:
            check_search(method, ModelIncumbent(model), optimum)


@pytest.mark.usefixtures("strategy")
def test_assignments_from_other_methods_are_cutoffs():
    for seed in range(40):
        model = draw_dense_model(seed)
        joint, incumbent = compute_joint_scores(model), ModelIncumbent(model)
        ranking = iter(np.argsort(joint, axis=None)[-4:-1])
        for _ in run_branch_and_bound(incumbent):
            if (cell := next(ranking, None)) is not None:
                incumbent.offer_states(np.array(np.unravel_index(cell, joint.shape)))
        assert incumbent.score == pytest.approx(joint.max(), rel=0, abs=incumbent.tolerance)
        assert incumbent.bound == incumbent.score


@METHODS
def test_model_without_variables(method):
    model = build_model([], [], np.random.default_rng(0))
    check_search(method, ModelIncumbent(model), model.constant)


def test_tables_with_too_many_cells_to_propagate():
    scopes = [range(8), range(1, 9), *combinations(range(9), 2)]
    model = build_model([4] * 9, scopes, np.random.default_rng(0), 0.02)
    check_search(run_branch_and_bound, ModelIncumbent(model), compute_joint_scores(model).max())


@pytest.mark.usefixtures("strategy")
@pytest.mark.parametrize(
    "build_graph",
    [
        lambda: build_spin_glass(0, 18, density=0.6),
        lambda: build_spin_glass(1, 9, state_count=4, density=0.7),
        lambda: build_random_clauses(2, 60, 3.8),
        lambda: build_random_clauses(3, 80, 4.0, has_scores=False),
        lambda: build_random_clauses(4, 60, 6.0, has_scores=False),
    ],
)
def test_larger_graphs_match_cpsat(build_graph):
    graph = build_graph()
    optimum = sp.solve(graph, "cpsat").score
    for method in run_branch_and_bound, run_neighborhood_search:
        check_search(method, create_incumbent(graph), optimum)


def test_full_store_of_open_nodes_continues_depth_first(monkeypatch):
    model = build_model([2] * 20, list(combinations(range(20), 2)), np.random.default_rng(0))
    monkeypatch.setattr(best_first, "_MAX_STORED_DECISIONS", 50)
    check_search(run_branch_and_bound, ModelIncumbent(model), compute_joint_scores(model).max())


@METHODS
def test_global_factors_are_not_ignored(method):
    graph = sp.FactorGraph()
    graph.add(sp.Arborescence(graph.binary(np.random.default_rng(0).normal(size=(12, 12)))))
    incumbent = create_incumbent(graph)
    assert run_method(method, incumbent, 1) == []
    assert incumbent.bound == np.inf


@pytest.mark.parametrize("hub", [0, 4000])
def test_work_is_linear_in_the_degree_of_a_hub(hub):
    rim = [v for v in range(4001) if v != hub]
    model = build_model(
        [3] * 4001, [*((hub, v) for v in rim), *pairwise(rim)], np.random.default_rng(0)
    )
    incumbent = ModelIncumbent(model)
    assert sum(run_method(run_branch_and_bound, incumbent, 1)) < 0.1
    assert incumbent.bound == incumbent.score == pytest.approx(maximize_model(model, 1e6)[0].score)


def test_infeasibility_is_proved():
    check_search(run_branch_and_bound, create_incumbent(build_pigeonhole(5)), -np.inf)


def test_neighborhood_search_beats_tree_search_on_a_large_lattice():
    model = build_model([2] * 1600, list_lattice_edges(40, 40), np.random.default_rng(0))
    model = model._replace(
        unary_scores=model.unary_scores / 100,
        table_scores=np.outer(model.table_scores[::4], [1, -1, -1, 1]).ravel(),
    )
    incumbents = [ModelIncumbent(model) for _ in range(3)]
    methods = run_neighborhood_search, run_neighborhood_search, run_branch_and_bound
    first, second, tree = (run_method(*pair, 0.2) for pair in zip(methods, incumbents, strict=True))
    assert first == second
    assert max(first + tree) < 0.02
    assert incumbents[0].score == incumbents[1].score > incumbents[2].score
    assert incumbents[2].bound >= incumbents[0].score


@pytest.mark.parametrize("scale", [1e-14, 1e-200])
def test_tiny_scores_are_not_taken_for_integers(scale):
    incumbent = create_incumbent(build_spin_glass(0, 10, state_count=3, scale=scale))
    run_method(run_branch_and_bound, incumbent, np.inf)
    expected, _ = maximize_model(incumbent.tabulation.model, np.inf)
    assert incumbent.is_solved and incumbent.score / expected.score == pytest.approx(1)
