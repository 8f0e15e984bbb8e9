"""Variable elimination against brute force."""

import numpy as np
import pytest
from scipy.special import logsumexp

from structpred.jit.decorators import jit_kernel_without_allocation
from structpred.jit.elementary import compute_exp, compute_log
from structpred.problem.flattening import flatten_graphs
from structpred.solvers.elimination.anytime import run_elimination
from structpred.solvers.elimination.bucket_tree import build_bucket_tree
from structpred.solvers.elimination.checkpointing import build_schedule
from structpred.solvers.elimination.consistency import find_supported_states
from structpred.solvers.elimination.eliminator import Eliminator
from structpred.solvers.elimination.maximization import maximize_in_slices, maximize_model
from structpred.solvers.elimination.ordering import find_order
from structpred.solvers.elimination.restriction import condition_model
from structpred.solvers.elimination.slices import run_slices
from structpred.solvers.portfolio.incumbent import Incumbent
from testing.categorical_models import (
    build_model,
    compute_joint_scores,
    draw_model,
    list_lattice_edges,
)
from testing.random_graphs import draw_random_case


def build_tree(model):
    order = run_slices(find_order(model, 1e9, 1e9))
    tree = build_bucket_tree(model, order.variables, order.bucket_cells.max())
    assert tree.bucket_cells.sum() == order.cell_count
    return tree


def sum_to_scope(probabilities, scope):
    return np.einsum(probabilities, range(probabilities.ndim), scope).ravel()


def test_maximum_matches_brute_force():
    for seed in range(150):
        model = draw_model(seed)
        joint = compute_joint_scores(model)
        for maximum in maximize_model(model, 1e6)[0], run_slices(maximize_in_slices(model, 1e6, 0)):
            assert maximum.score == pytest.approx(joint.max())
            assert joint[tuple(maximum.states)] == pytest.approx(joint.max())


@pytest.mark.parametrize(
    ("variable_count", "table_count", "seed_count"), [(7, 9, 99), (13, 25, 20)]
)
def test_marginals_match_brute_force(variable_count, table_count, seed_count):
    for seed in range(seed_count):
        model = draw_model(seed, variable_count, table_count)
        joint, tree = compute_joint_scores(model), build_tree(model)
        eliminator = Eliminator(model, tree, 1.0)
        value, gradient = run_slices(eliminator.compute_gradient())
        assert value == pytest.approx(logsumexp(joint), rel=1e-12)
        probabilities = np.exp(joint - value) if value > -np.inf else np.zeros_like(joint)
        expected = [sum_to_scope(probabilities, scope) for scope, _ in model.iter_tables()][1:]
        actual = np.concatenate([gradient.unary, gradient.tables])
        np.testing.assert_allclose(actual, np.concatenate(expected), atol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_checkpointing_changes_no_result(seed):
    generator = np.random.default_rng(seed)
    edges = list_lattice_edges(6, 30)
    edges = edges[generator.random(len(edges)) > seed / 25]
    model = build_model(generator.integers(2, 4, 180), edges, generator)
    tree = build_tree(model)
    full, results = build_schedule(tree, 1e8, True), []
    limits = (full.message_capacity * np.linspace(0.1, 1.5, 8)).astype(int)
    schedules = {limit: s for limit in limits if (s := build_schedule(tree, limit, True))}
    assert any(len(schedule.steps) > 2 for schedule in schedules.values())
    assert all(s.message_capacity + s.gradient_capacity <= n for n, s in schedules.items())
    for schedule in full, *schedules.values():
        value, gradient = run_slices(Eliminator(model, tree, 1.0, schedule).compute_gradient())
        _, states = run_slices(Eliminator(model, tree, 0.0, schedule).find_states())
        results.append(np.concatenate([[value], gradient.unary, gradient.tables, states]))
    np.testing.assert_allclose(results, [results[0]] * len(results), atol=1e-12)


def test_conditioned_model_scores_as_the_whole_model():
    for seed in range(60):
        model, generator = draw_model(seed), np.random.default_rng(seed)
        states, is_free = generator.integers(model.state_counts), generator.random(7) < 0.5
        index = tuple(slice(None) if is_free[v] else states[v] for v in range(7))
        actual = compute_joint_scores(condition_model(model, states, is_free))
        np.testing.assert_allclose(actual, compute_joint_scores(model)[index].squeeze())


def test_arc_consistency_keeps_feasible_states_and_is_complete_on_a_chain():
    for seed in range(40):
        model = build_model([3] * 6, list_lattice_edges(1, 6), np.random.default_rng(seed), 0.5)
        is_feasible = compute_joint_scores(model) > -np.inf
        expected = np.concatenate([sum_to_scope(is_feasible, [v]) for v in range(6)])
        actual = find_supported_states(model)
        assert not expected.any() if actual is None else (actual == expected).all()


def test_ordering_sweeps_a_shuffled_lattice_and_respects_limits():
    generator = np.random.default_rng(0)
    model = build_model(
        [2] * 400, generator.permutation(400)[list_lattice_edges(20, 20)], generator
    )
    assert run_slices(find_order(model, 1e9, 1e9)).bucket_cells.max() <= 2**23
    assert run_slices(find_order(model, 1e9, 1e5)) is None
    assert maximize_model(model, 1e6)[0] is None


def test_portfolio_method_proves_the_optimum():
    for seed in range(30):
        case = draw_random_case(seed)
        incumbent = Incumbent(flatten_graphs([case.graph]))
        assert all(work > 0 for work in run_elimination(incumbent))
        assert incumbent.is_solved
        assert incumbent.score == pytest.approx(case.totals.max())


@jit_kernel_without_allocation
def apply_elementary_functions(arguments, exponentials, logarithms):
    for index in range(len(arguments)):
        exponentials[index] = compute_exp(arguments[index])
        logarithms[index] = compute_log(exponentials[index])


def test_exp_and_log_match_numpy():
    arguments = np.concatenate([np.linspace(-708, 709, 99_999), [0, 1e-9, -1e30, -np.inf]])
    exponentials, logarithms = np.empty((2, len(arguments)))
    apply_elementary_functions(arguments, exponentials, logarithms)
    np.testing.assert_allclose(exponentials, np.exp(arguments), rtol=1e-15)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(logarithms, np.log(exponentials), rtol=1e-15)
