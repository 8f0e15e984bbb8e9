"""SparseMAP and its loss, against generic quadratic programs and finite differences."""

import itertools

import numpy as np
import pytest
import torch
from scipy.linalg import block_diag, orth
from scipy.optimize import LinearConstraint, minimize

import structpred as sp
from structpred.nn import ConvergenceWarning, sparsemap, sparsemap_loss
from testing.birkhoff_projection import ENCODINGS, measure_errors

pytestmark = pytest.mark.filterwarnings("error::structpred.nn.ConvergenceWarning")


class Contiguous(sp.CustomFactor):
    """One run of variables is on, and scores its length squared over ten."""

    def best(self, scores):
        n = len(scores)
        runs = [(a <= np.arange(n)) & (np.arange(n) <= b) for a in range(n) for b in range(a, n)]
        return max(runs, key=lambda run: scores @ run + self.score(run))

    def score(self, configuration):
        return configuration.sum() ** 2 / 10


def add_chain_and_tables(graph, scores, transitions, table):
    y = graph.categorical(scores, mask=np.arange(4) < np.array([[4], [3]]))
    graph.add(sp.Sequence(y, transitions))
    graph.add(sp.Table([y[:, 0], y[:, 2]], table))
    return y


def make_binary_model(make, mask=None):
    def build(graph, scores, *rest):
        x = graph.binary(scores, mask=mask)
        for factor in make(x, *rest):
            graph.add(factor)
        return x

    return build


# Each model is a builder, and the shapes of its scores.
MODELS = {
    "no factor": (make_binary_model(lambda x: []), [(6,)]),
    "counting": (make_binary_model(lambda x: [sp.ExactlyOne(x[:2]), sp.AtMostOne(x.T)]), [(3, 3)]),
    "logic": (
        make_binary_model(
            lambda x: [sp.Or(x[:3], out=x[3]), sp.And(~x[2:5], out=x[5]), sp.Implies(x[0], x[6])]
        ),
        [(7,)],
    ),
    "repeats": (
        make_binary_model(lambda x: [sp.ExactlyOne(x[[0, 0, 1, 2]]), sp.Or(~x[1:])]),
        [(4,)],
    ),
    "linear": (
        make_binary_model(lambda x: [sp.Budget(x, 2), sp.Linear(x, [1, -1, 0.5, 2, 0], lower=1)]),
        [(5,)],
    ),
    "pairs": (
        make_binary_model(lambda x, s: [sp.Pair(x[:, None], ~x, s, where=np.tri(4, k=-1))]),
        [(4,), (4, 4)],
    ),
    "fixed": (
        make_binary_model(lambda x, t: [sp.Or(~x[0]), sp.Or(x[:3]), sp.Table([x[0], x[3]], t)]),
        [(4,), (2, 2)],
    ),
    "padded": (
        make_binary_model(
            lambda x, s, t: [sp.Or(x[:2]), sp.Pair(x[:-1], x[1:], s), sp.Table([x[0], x[3]], t)],
            mask=[0, 1, 1, 1, 0],
        ),
        [(5,), (4,), (2, 2)],
    ),
    "chain": (add_chain_and_tables, [(2, 4, 3), (3, 3), (3, 3)]),
    "tree": (make_binary_model(lambda x: [sp.Arborescence(x, single_root=True)]), [(4, 4)]),
    "second order": (
        make_binary_model(lambda x, s, g: [sp.Arborescence(x), sp.HeadAutomaton(x, s, g)]),
        [(4, 4), (4, 4, 4), (4, 4, 4)],
    ),
    "matching": (make_binary_model(lambda x: [sp.Matching(x, partial=True)]), [(3, 4)]),
    "custom": (make_binary_model(lambda x: [Contiguous(x), sp.Budget(x, 2)]), [(4,)]),
}


def build_model(name, inputs):
    graph = sp.FactorGraph()
    return graph, MODELS[name][0](graph, *inputs)


def draw_scores(name, seed):
    rng = np.random.default_rng(seed)
    first, *rest = MODELS[name][1]
    arrays = [rng.normal(0.3, 0.6, first), *(rng.normal(0, 0.2, shape) for shape in rest)]
    return [torch.tensor(array, requires_grad=True) for array in arrays]


def assert_gradient_matches_differences(function, inputs, seed, step=1e-5):
    rng = np.random.default_rng(seed)
    gradients = torch.autograd.grad(function(inputs), inputs)
    for i, gradient in enumerate(gradients):
        direction = torch.from_numpy(rng.normal(size=gradient.shape))
        up, down = (
            [*inputs[:i], inputs[i] + s * direction, *inputs[i + 1 :]] for s in (step, -step)
        )
        slope = (function(up) - function(down)).item() / (2 * step)
        assert (gradient * direction).sum().item() == pytest.approx(slope, abs=1e-3)


def solve_sparsemap_with_slsqp(scores, factors):
    """SLSQP on the values, and a weight for each configuration of each `(scope, scores)`."""
    n = len(scores)
    factor_scores = np.concatenate([factor_scores.ravel() for _, factor_scores in factors])
    selection_matrix = np.vstack(
        [np.vstack([np.eye(n)[scope], np.zeros(n)]) for scope, _ in factors]
    )
    rows = [np.array(list(itertools.product([0, 1], repeat=len(s)))) for s, _ in factors]
    mixture_matrix = block_diag(*(np.vstack([each.T, np.ones(len(each))]) for each in rows))
    system = np.hstack(
        [
            -selection_matrix,
            mixture_matrix[:, factor_scores > -np.inf],
            -(~selection_matrix.any(1))[:, None].astype(float),
        ]
    )
    system = orth(system.T).T  # SLSQP needs independent equalities
    linear = np.append(scores, factor_scores[factor_scores > -np.inf])
    square = np.arange(len(linear)) < n
    solved = minimize(
        lambda z: (z @ (square * z) / 2 - linear @ z, square * z - linear),
        np.full(len(linear), 0.3),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(linear),
        constraints=LinearConstraint(system[:, :-1], -system[:, -1], -system[:, -1]),
        options={"ftol": 1e-12, "maxiter": 500},
    )
    return solved.x[:n], -solved.fun


@pytest.mark.parametrize("scale", [0.0, 0.01, 0.1, 1.0])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_20_by_20_matching_agrees_with_a_quadratic_program(encoding, scale):
    result = measure_errors(ENCODINGS[encoding], scale, seed=0)
    assert result.value_error < 1e-6
    assert result.gradient_error < 1e-4


@pytest.mark.parametrize("seed", range(8))
def test_values_and_loss_of_a_loopy_graph_agree_with_a_quadratic_program(seed):
    rng, graph = np.random.default_rng(seed), sp.FactorGraph()
    scores, pair, table = rng.normal(0.3, 0.7, 6), rng.normal(), rng.normal(0, 0.3, (2, 2, 2))
    table[1, 1, 0] = -np.inf
    x = graph.binary(scores)
    graph.add(sp.AtMostOne(x[:3]))
    graph.add(sp.Or(x[2:4], out=x[4]))
    graph.add(sp.Pair(x[4], ~x[5], pair))
    graph.add(sp.Table(x[[0, 3, 5]], table))
    a, b, c = np.indices((2, 2, 2))
    values, optimum = solve_sparsemap_with_slsqp(
        scores,
        [
            ([0, 1, 2], np.where(a + b + c <= 1, 0, -np.inf)),
            ([2, 3, 4], np.where((a | b) == c, 0, -np.inf)),
            ([4, 5], np.array([0, 0, pair, 0])),
            ([0, 3, 5], table),
        ],
    )
    assert sparsemap(graph)[x].numpy() == pytest.approx(values, abs=1e-5)
    gold = np.array([0, 1, 0, 1, 1, 0])
    at_gold = (scores - 0.5) @ gold + pair + table[0, 1, 0]
    assert sparsemap_loss(graph, {x: gold}).item() == pytest.approx(optimum - at_gold, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", MODELS)
def test_layer_and_loss_have_the_gradients_of_finite_differences(name, seed):
    inputs = draw_scores(name, seed)
    weights = torch.from_numpy(np.random.default_rng(99).normal(size=inputs[0].shape))
    other, z = build_model(name, draw_scores(name, seed + 100))
    gold = sp.solve(other, "exact")[z]

    def layer(inputs):
        graph, x = build_model(name, inputs)
        return (sparsemap(graph)[x] * weights).sum()

    def loss(inputs):
        graph, x = build_model(name, inputs)
        return sparsemap_loss(graph, {x: gold})

    assert_gradient_matches_differences(layer, inputs, seed)
    assert_gradient_matches_differences(loss, inputs, seed)


@pytest.mark.parametrize("name", ["tree", "chain", "pairs"])
def test_gradients_are_right_when_all_scores_tie(name):
    first, *rest = (0 * tensor.detach() for tensor in draw_scores(name, 0))
    weights = torch.from_numpy(np.random.default_rng(1).normal(size=first.shape))

    def layer(inputs):
        graph, x = build_model(name, inputs + rest)
        return (sparsemap(graph)[x] * weights).sum()

    assert_gradient_matches_differences(layer, [(first + 0.4).requires_grad_()], seed=2)


def test_gradients_are_right_on_the_large_face_of_a_tree_with_small_scores():
    noise, weights = torch.from_numpy(np.random.default_rng(1).normal(size=(2, 30, 30)))

    def layer(inputs):
        graph, x = build_model("tree", inputs)
        return (sparsemap(graph, tolerance=1e-11)[x] * weights).sum()

    assert_gradient_matches_differences(layer, [(0.1 * noise).requires_grad_()], 2, step=1e-6)


@pytest.mark.parametrize("make", [sp.ExactlyOne, sp.Matching, lambda x: sp.Budget(x, 2)])
def test_a_large_common_offset_changes_nothing_where_the_count_is_fixed(make):
    noise, weights = torch.from_numpy(np.random.default_rng(3).normal(0, 0.3, (2, 5, 5)))
    results = []
    for offset in 10, 1e4:
        graph, scores = sp.FactorGraph(), (noise + offset).requires_grad_()
        graph.add(make(x := graph.binary(scores)))
        values = sparsemap(graph)[x]
        results.append((values, torch.autograd.grad(values, scores, weights)))
    torch.testing.assert_close(*results)


def test_list_matches_individual_graphs():
    inputs = [draw_scores(name, 0) for name in MODELS]
    graphs, variables = zip(*map(build_model, MODELS, inputs), strict=True)
    leaves, results = [*itertools.chain(*inputs)], []
    for solved in sparsemap(graphs), list(map(sparsemap, graphs)):
        values = [marginals[~x] for marginals, x in zip(solved, variables, strict=True)]
        total = sum(each.pow(3).sum() for each in values)
        results.append((values, torch.autograd.grad(total, leaves)))
    torch.testing.assert_close(*results)


def test_a_batched_loss_is_that_of_each_example():
    scores, *rest = draw_scores("chain", 0)
    gold = np.array([[0, 1, 2, 0], [2, 2, 1, -1]])
    graph, y = build_model("chain", [scores, *rest])
    losses = sparsemap_loss(graph, {y: gold}, batched=True, reduction="none")
    for row, length in enumerate([4, 3]):
        alone = sp.FactorGraph()
        z = alone.categorical(scores[row, :length])
        alone.add(sp.Sequence(z, rest[0]))
        alone.add(sp.Table([z[0], z[2]], rest[1]))
        torch.testing.assert_close(sparsemap_loss(alone, {z: gold[row, :length]}), losses[row])


@pytest.mark.parametrize("name", ["counting", "matching", "tree", "chain"])
def test_huge_scores_give_the_best_assignment_and_no_loss(name):
    graph, x = build_model(name, [1e6 * tensor for tensor in draw_scores(name, 0)])
    best = sp.solve(graph, "exact")
    assert (sparsemap(graph)[x].detach().numpy() == best.assignment[x]).all()
    assert sparsemap_loss(graph, {x: best[x]}) < 1e-6


def test_forbidden_variables_stay_at_zero_in_the_type_of_the_scores():
    scores = torch.tensor([0.5, -torch.inf, 0.0], requires_grad=True)
    graph = sp.FactorGraph()
    y = graph.categorical(scores)
    values = sparsemap(graph)[y]
    values[0].backward()
    torch.testing.assert_close(values, torch.tensor([0.75, 0, 0.25]))
    torch.testing.assert_close(scores.grad, torch.tensor([0.5, 0, -0.5]))
    assert sparsemap_loss(graph, {y.states: [0, 0, 1]}).item() == pytest.approx(0.5625)
    assert sparsemap(sp.FactorGraph()).converged
    assert sparsemap([]) == []


def test_unconverged_graph_warns():
    (graph, x), (easy, _) = (
        build_model(name, draw_scores(name, 0)) for name in ("chain", "no factor")
    )
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        solved = sparsemap([graph, easy], max_iterations=3)
    assert [(each.converged, each.iterations) for each in solved] == [(False, 3), (True, 0)]
    with pytest.warns(ConvergenceWarning):
        sparsemap_loss(graph, {x: np.zeros((2, 4))}, max_iterations=3)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: [sp.Budget(x, -1)],
        lambda x: [sp.ExactlyOne(x), sp.Linear(x, 1, lower=2)],
        lambda x: [sp.Table(x[:2], np.full((2, 2), -np.inf))],
    ],
)
def test_infeasible_graph_raises(make):
    graph = sp.FactorGraph()
    make_binary_model(make)(graph, np.zeros(4))
    with pytest.raises(ValueError, match="graph 1 is infeasible"):
        sparsemap([sp.FactorGraph(), graph])


def test_invalid_input_raises_specific_error():
    graph, x = build_model("counting", draw_scores("counting", 0))
    with pytest.raises(ValueError, match="tolerance must be"):
        sparsemap(graph, tolerance=0)
    with pytest.raises(ValueError, match="another graph"):
        sparsemap(sp.FactorGraph())[x]
    with pytest.raises(ValueError, match="made after"):
        sparsemap(graph)[graph.binary(0.0)]


def test_variables_in_no_factor_and_separate_components_get_their_gradients():
    scores = torch.tensor([0.5, 0.3, 0.2, 0.6, 0.7], requires_grad=True)
    for factors in 0, 2:
        graph = sp.FactorGraph()
        x = graph.binary(scores)
        graph.add(sp.ExactlyOne(x[1:].reshape(2, 2)[:factors]))
        (gradient,) = torch.autograd.grad(sp.nn.sparsemap(graph)[x][[0, 1, 4]].sum(), scores)
        assert gradient.tolist() == ([1, 0.5, -0.5, -0.5, 0.5] if factors else [1, 1, 0, 0, 1])
    assert sp.nn.sparsemap(sp.FactorGraph()).converged


def test_a_face_whose_last_direction_the_first_nudge_misses():
    result = measure_errors(ENCODINGS["Matching"], 0.01, 9)
    assert result.gradient_error < 1e-6
