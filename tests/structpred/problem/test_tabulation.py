"""Tables over categorical variables, against the evaluation of every binary assignment."""

import itertools

import numpy as np
import pytest

import structpred as sp
from structpred.factors.base import FREE
from structpred.problem.evaluation import evaluate_assignment
from structpred.problem.flattening import flatten_graphs
from structpred.problem.tabulation import tabulate_problem
from structpred.solvers.presolve.components import presolve_problem
from testing.mixed_graphs import MixedGraphSampler


def enumerate_model(problem):
    """Map each feasible binary assignment to its score in the tabulated model."""
    model, domains, global_factors = tabulate_problem(problem)
    assert len(global_factors) == 0
    tables, scores = list(model.iter_tables()), {}
    for states in itertools.product(*map(range, model.state_counts)):
        score = sum(table[tuple(states[v] for v in scope)] for scope, table in tables)
        assignment = domains.convert_to_binary(np.array(states, int), problem.fixed)
        assert domains.convert_to_states(assignment).tolist() == list(states)
        if score > -np.inf:
            scores[assignment.tobytes()] = score
    return scores


def enumerate_problem(problem):
    choices = [(0, 1) if value == FREE else (value,) for value in problem.fixed]
    assignments = [np.array(row, bool) for row in itertools.product(*choices)]
    scores = {each.tobytes(): evaluate_assignment(problem, each)[0] for each in assignments}
    return {key: score for key, score in scores.items() if score > -np.inf}


def draw_categorical_graph(rng):
    graph = sp.FactorGraph()
    scores = np.where(rng.random((3, 3)) < 0.15, -np.inf, rng.normal(size=(3, 3)))
    y, x = graph.categorical(scores), graph.binary(rng.normal(size=2))
    members = [y[0], y[1], y[2], x[0], ~x[1]]
    for _ in range(3):
        scope = [members[i] for i in rng.integers(5, size=rng.integers(1, 4))]
        graph.add(sp.Table(scope, rng.normal(size=[3 if each.ndim else 2 for each in scope])))
    literals = sp.concatenate([y.states.reshape(-1), ~y.states.reshape(-1), x])
    graph.add(sp.Pair(*literals[rng.integers(20, size=(2, 6))], rng.normal(size=6)))
    graph.add(sp.Or(literals[rng.integers(20, size=2)]))
    return graph


@pytest.mark.parametrize("seed", range(5))
def test_tabulation_keeps_every_assignment_and_score(seed):
    sampler, rng = MixedGraphSampler(seed, 1), np.random.default_rng(seed)
    graphs = [sampler.draw_case().graph for _ in range(6)] + [
        draw_categorical_graph(rng) for _ in range(6)
    ]
    for graph in graphs:
        problem = flatten_graphs([graph])
        presolved = presolve_problem(problem, optimize=False).problem
        components = map(presolved.extract_subproblem, range(presolved.subproblem_count))
        for each in problem, *components:
            assert enumerate_model(each) == pytest.approx(enumerate_problem(each))


def test_dense_tables_share_the_storage_of_the_problem():
    graph = sp.FactorGraph()
    y = graph.categorical(np.zeros((50, 4)))
    graph.add(sp.Table([y[1:], y[:-1]], np.eye(4)))
    problem = flatten_graphs([graph])
    model = tabulate_problem(problem).model
    assert model.table_scores is problem.factors.values and len(model.table_starts) == 49


def test_pairs_of_states_share_one_table_and_large_factors_stay_global():
    graph = sp.FactorGraph()
    y = graph.categorical(np.zeros((20, 5)))
    graph.add(sp.Pair(y.states[0, :, None], y.states[1], np.arange(25.0).reshape(5, 5)))
    graph.add(sp.AtMostOne(y.states[:, 0]))
    model, _, global_factors = tabulate_problem(flatten_graphs([graph]))
    scope, table = list(model.iter_tables())[-1]
    assert scope == (0, 1) and table.ravel().tolist() == list(range(25))
    assert len(model.table_starts) == 1 and global_factors.tolist() == [45]
