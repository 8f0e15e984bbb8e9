"""The hinge and perceptron losses, against enumeration."""

import itertools
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch

import structpred as sp
from structpred.nn import ConvergenceWarning, Hamming, hinge_loss, perceptron_loss
from structpred.solvers.portfolio import pipeline
from testing.hard_graphs import build_odd_cycle
from testing.mixed_graphs import MixedGraphSampler
from testing.random_graphs import draw_random_case

pytestmark = pytest.mark.filterwarnings("error::structpred.nn.ConvergenceWarning")


def make_leaf_tensor(values, **options):
    return torch.tensor(values, requires_grad=True, **({"dtype": torch.float64} | options))


def build_exactly_one_graph(scores, **options):
    graph = sp.FactorGraph()
    x = graph.binary(scores, name="x", **options)
    graph.add(sp.ExactlyOne(x))
    return graph, x


def build_chain(emissions, transitions, mask=None):
    graph = sp.FactorGraph()
    y = graph.categorical(emissions, mask=mask)
    graph.add(sp.Sequence(y, transitions))
    return graph, y


def test_random_graphs_match_brute_force_alone_and_in_a_list():
    cases = [case for case in map(draw_random_case, range(150)) if case.totals.max() > -np.inf]
    rng, golds, expected = np.random.default_rng(0), [], []
    for case in cases:
        gold = case.assignments[rng.choice(np.flatnonzero(case.totals > -np.inf))]
        costs = 0.4 * (case.assignments > gold).sum(1) + 0.6 * (case.assignments < gold).sum(1)
        golds.append({case.x: gold})
        expected.append((case.totals + costs).max() - case.get_score(gold))
    graphs, cost = [case.graph for case in cases], Hamming(0.4, 0.6)
    assert hinge_loss(graphs, golds, cost=cost, reduction="none").numpy() == pytest.approx(expected)
    assert hinge_loss(graphs, golds, cost=cost, reduction="mean") == pytest.approx(
        np.mean(expected)
    )
    assert hinge_loss(graphs[0], golds[0], cost=cost) == pytest.approx(expected[0])


@pytest.mark.parametrize(("loss", "cost"), [(hinge_loss, 1), (perceptron_loss, 0)])
def test_a_padded_batch_of_chains_matches_enumeration(loss, cost):
    rng = np.random.default_rng(1)
    emissions = make_leaf_tensor(rng.normal(size=(3, 4, 3)))
    transitions = make_leaf_tensor(rng.normal(size=(3, 3)))
    lengths, gold = [4, 1, 3], rng.integers(3, size=(3, 4))
    mask = np.arange(4) < np.array(lengths)[:, None]

    def score(row, tags):
        steps = sum(transitions[a, b] for a, b in itertools.pairwise(tags))
        errors = sum(int(a != b) for a, b in zip(tags, gold[row], strict=False))
        return emissions[row, range(len(tags)), tags].sum() + steps + cost * errors

    expected = [
        max(score(row, list(tags)) for tags in itertools.product(range(3), repeat=n))
        - score(row, gold[row, :n].tolist())
        for row, n in enumerate(lengths)
    ]
    graph, y = build_chain(emissions, transitions, mask)
    actual = loss(graph, {y: np.where(mask, gold, -100)}, batched=True, reduction="none")
    torch.testing.assert_close(actual, torch.stack(expected))
    torch.testing.assert_close(
        torch.autograd.grad(actual.sum(), (emissions, transitions)),
        torch.autograd.grad(sum(expected), (emissions, transitions)),
    )


def test_gradients_of_every_kind_of_factor_score_match_finite_differences():
    rng = np.random.default_rng(2)
    shapes = (4, 4), (4, 4, 4), (4, 4, 4), (3,), (2, 3), (3, 3), (2, 2), (2,)
    tree = np.array([-1, 2, 0, 2]) == np.arange(4)[:, None]

    def loss(arcs, siblings, grandparents, pairs, states, table, square, rows):
        graph = sp.FactorGraph()
        x, y = graph.binary(arcs), graph.categorical(states)
        graph.add(sp.Arborescence(x))
        graph.add(sp.HeadAutomaton(x, siblings, grandparents))
        graph.add(sp.Pair(x[0, 1:], y[0].states, pairs))
        graph.add(sp.Table(y, table))
        graph.add(sp.Table([x[2, 1], x[2, 3]], square))
        graph.add(sp.Table([y[1], x[0, 2]], rows, states=[[2, 1], [0, 0]]))
        return hinge_loss(graph, {x: tree, y: [1, 2]}, cost=9.0)

    inputs = [make_leaf_tensor(rng.normal(size=shape)) for shape in shapes]
    assert all(grad.any() for grad in torch.autograd.grad(loss(*inputs), inputs))
    assert torch.autograd.gradcheck(loss, inputs)


def test_variables_in_no_factor_and_separate_components_get_their_gradients():
    rows, alone = make_leaf_tensor([[1.0, 2.0], [4.0, 3.0]]), make_leaf_tensor([1.0, -1.0])
    (graph, x), unconstrained_graph = build_exactly_one_graph(rows), sp.FactorGraph()
    golds = [
        {x: np.eye(2), graph.binary(alone): [0, 0]},
        {unconstrained_graph.binary(alone): [1, 1]},
    ]
    perceptron_loss([graph, unconstrained_graph], golds).backward()
    assert (rows.grad.tolist(), alone.grad.tolist()) == ([[-1, 1], [1, -1]], [1, -1])


def test_infeasible_gold_is_replaced_only_in_its_example():
    scores = make_leaf_tensor([[10.0, 11.0, 15.0], [1.0, 2.0, 3.0]])
    graph, x = build_exactly_one_graph(scores)
    with pytest.warns(RuntimeWarning, match="a part of gold is"):
        losses = perceptron_loss(graph, {x: [[1, 1, 0], [1, 0, 0]]}, batched=True, reduction="none")
    assert losses.tolist() == [4, 2]
    assert torch.autograd.grad(losses.sum(), scores)[0].tolist() == [[0, -1, 1], [-1, 0, 1]]


@pytest.mark.parametrize("loss", [perceptron_loss, hinge_loss, sp.nn.sparsemap_loss])
@pytest.mark.parametrize("latent_count", [0, 2])
def test_gold_has_the_loss_of_nearest_feasible_assignment(loss, latent_count):
    sampler, rng, replaced_count = (
        MixedGraphSampler(0, factors_per_family=1),
        np.random.default_rng(0),
        0,
    )
    for case in (sampler.draw_case() for _ in range(25)):
        if case.totals.max() == -np.inf:
            continue
        observed = slice(latent_count, None)
        gold = rng.integers(2, size=len(case.x))[observed]
        distances = np.where(
            case.totals > -np.inf, (case.assignments[:, observed] != gold).sum(1), np.inf
        )
        nearest = case.assignments[np.lexsort((-case.totals, distances))[0], observed]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            expected = loss(case.graph, {case.x[observed]: nearest}).item()
            assert not caught
            assert loss(case.graph, {case.x[observed]: gold}).item() == pytest.approx(expected)
        assert len(caught) == (distances.min() > 0)
        replaced_count += len(caught)
    assert replaced_count >= 10


@pytest.mark.parametrize(("last", "mask"), [(-np.inf, None), (np.nan, [True, True, False])])
@pytest.mark.parametrize("offset", [0.0, 50.0, -50.0])
def test_nearest_feasible_assignment_replaces_masked_gold(last, mask, offset):
    scores = make_leaf_tensor(np.array([[1.0, 2.0, 5.0], [1.0, 2.0, last]]) + offset)
    graph = sp.FactorGraph()
    y = graph.categorical(scores, mask and [[True] * 3, mask])
    graph.add(sp.Pair(y[0, 1], y[1, 1], -0.5))
    with pytest.warns(RuntimeWarning, match="a part of gold is"):
        loss = perceptron_loss(graph, {y: [1, 2]})
    assert loss == 3.5  # the prediction is [2, 1], and gold becomes [1, 1]
    assert torch.autograd.grad(loss, scores)[0].tolist() == [[0, -1, 1], [0, 0, 0]]


@pytest.mark.parametrize("loss", [perceptron_loss, hinge_loss, sp.nn.sparsemap_loss])
def test_a_forbidden_transition_changes_the_gold_of_its_own_example_only(loss):
    emissions = np.random.default_rng(0).normal(size=(2, 3, 2))
    emissions[1, 2] = 1, 0
    emissions[1, 1] = 9, 0

    def losses(tags, offset=0.0):
        graph = sp.FactorGraph()
        y = graph.categorical(make_leaf_tensor(emissions))
        graph.add(sp.Sequence(y, make_leaf_tensor(np.array([[0.0, 0.3], [0.1, -np.inf]]) + offset)))
        return loss(graph, {y: tags}, batched=True, reduction="none").tolist()

    with pytest.warns(RuntimeWarning, match="a part of gold is"):
        actual = losses([[1, 0, 1], [0, 1, 1]], offset=7.0)
    assert actual == pytest.approx(losses([[1, 0, 1], [0, 0, 1]]), abs=1e-6)


@pytest.mark.filterwarnings("ignore:a part of gold is")
@pytest.mark.parametrize("loss", [hinge_loss, sp.nn.sparsemap_loss])
@pytest.mark.parametrize("seed", range(3))
def test_masked_gold_in_large_example_is_replaced_at_any_offset(loss, seed):
    rng, size = np.random.default_rng(seed), 25
    emissions, transitions = rng.normal(size=(2, size, size))
    tags, kept = rng.integers(size, size=size), rng.random((size, size)) > 0.1
    kept[np.arange(size), tags] = np.arange(size) != 5
    local_scores = emissions[5] + transitions[tags[4]] + transitions[:, tags[6]]
    nearest_feasible = np.where(
        np.arange(size) == 5, np.where(kept[5], local_scores, -np.inf).argmax(), tags
    )

    def loss_at(offset, gold):
        graph, y = build_chain(emissions + offset, transitions + offset, kept)
        return loss(graph, {y: gold}).item()

    actual = [loss_at(offset, tags) for offset in (0, -7, 1000)]
    assert actual == pytest.approx([loss_at(0, nearest_feasible)] * 3, abs=1e-3)


@pytest.mark.filterwarnings("ignore:a part of gold is")
@pytest.mark.parametrize("penalty", [-np.inf, -1e4, -1e9, -1e30])
@pytest.mark.parametrize("seed", range(8))
def test_big_m_penalties_do_not_change_nearest_feasible(penalty, seed):
    rng, rows = np.random.default_rng(seed), np.arange(4)
    scores, gold = rng.normal(size=(4, 10)), rng.integers(4, size=4)
    scores[:, 4:], gold[:2] = penalty, 0
    assignments = np.array(list(itertools.product(range(1, 4), repeat=4)))
    assignments = assignments[[np.bincount(tags).max() <= 2 for tags in assignments]]
    totals, errors = scores[rows, assignments].sum(1), (assignments != gold).sum(1)
    nearest_feasible = np.lexsort((-totals, errors))[0]
    expected = (totals + (assignments != assignments[nearest_feasible]).sum(1)).max() - totals[
        nearest_feasible
    ]

    graph = sp.FactorGraph()
    y = graph.categorical(scores, mask=np.tile(np.arange(10) > 0, (4, 1)))
    graph.add(sp.Budget(y.T, 2))
    assert hinge_loss(graph, {y: gold}).item() == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:a part of gold is")
@pytest.mark.parametrize("penalty", [-1e9, -1e30])
def test_penalised_gold_gets_best_replacement_elsewhere(penalty):
    scores = make_leaf_tensor([[-np.inf, 1.0, 3.0, 2.0], [penalty, 0.0, 1.0, 0.0]])
    graph = sp.FactorGraph()
    loss = perceptron_loss(graph, {graph.categorical(scores): [0, 0]})
    assert torch.autograd.grad(loss, scores)[0].tolist() == [[0, 0, 0, 0], [-1, 0, 1, 0]]


@pytest.mark.filterwarnings("ignore:a part of gold is")
@pytest.mark.parametrize("loss", [perceptron_loss, hinge_loss])
def test_gold_over_a_sequences_budget_is_replaced_as_under_a_budget_factor(loss):
    rng = np.random.default_rng(0)
    emissions, transitions = rng.normal(size=(4, 2)), rng.normal(size=(2, 2))
    separate_graph, y = build_chain(emissions, transitions)
    separate_graph.add(sp.Budget(y[:, 0], 1))
    combined_graph = sp.FactorGraph()
    combined_graph.add(
        sp.Sequence(z := combined_graph.categorical(emissions), transitions, budget=1)
    )
    for tags in itertools.product(range(2), repeat=4):
        assert loss(combined_graph, {z: tags}).item() == pytest.approx(
            loss(separate_graph, {y: tags}).item()
        )


def test_gold_that_breaks_a_budget_and_takes_a_forbidden_step_is_replaced():
    graph = sp.FactorGraph()
    y = graph.categorical([[1.0, 0.0], [2.0, 0.0]])
    graph.add(sp.Sequence(y, [[-np.inf, 0.0], [0.0, 5.0]], budget=1))
    with pytest.warns(RuntimeWarning, match="a part of gold is"):
        assert perceptron_loss(graph, {y: [0, 0]}) == 5 - 2


def test_gold_with_a_headless_word_is_given_a_head():
    grandparents = np.zeros((3, 3, 3))
    grandparents[0, 2, 1] = 5
    graph = sp.FactorGraph()
    x = graph.binary([[0.0, 1.0, 1.0], [0.0, 0.0, 2.0], [0.0, 1.0, 0.0]])
    graph.add(sp.Arborescence(x))
    graph.add(sp.HeadAutomaton(x, np.zeros((3, 3, 3)), grandparents))
    with pytest.warns(RuntimeWarning, match="a part of gold is"):
        loss = perceptron_loss(graph, {x: [[0, 0, 0], [0, 0, 1], [0, 0, 0]]})
    assert loss == (1 + 1 + 5) - (1 + 2)


@pytest.mark.filterwarnings("ignore:a part of gold is")
def test_costs_are_relative_to_nearest_feasible():
    graph, x = build_exactly_one_graph([1.0, 1.5, -np.inf])
    assert hinge_loss(graph, {x: [0, 0, 1]}, cost=Hamming(1, 10)) == 1 + 1 + 10 - 1.5
    graph = sp.FactorGraph()
    y = graph.categorical([1.0, 1.5, -np.inf])
    assert hinge_loss(graph, {y: 2}, cost=4) == 1 + 4 - 1.5


def test_rescore_reaches_pruned_gold():
    scores, gold = make_leaf_tensor([1.0, 2.0, -5.0]), np.array([0, 0, 1])
    graph, x = build_exactly_one_graph(scores.detach()[:2])

    def rescore(prediction, _):
        return scores @ torch.from_numpy(np.append(prediction[x], 0.0) - gold)

    loss = hinge_loss(graph, {x: gold[:2]}, cost=Hamming(0.5, 0), rescore=rescore)
    assert loss == 7.5
    assert torch.autograd.grad(loss, scores)[0].tolist() == [0, 1, -1]


def test_costs_added_beforehand_give_the_same_loss():
    scores, gold, cost = make_leaf_tensor([[1.0, 1.2], [0.1, 3.0]]), np.eye(2), Hamming(0.4, 0.6)
    augmented = cost.augment(scores, gold)
    graph, x = build_exactly_one_graph(augmented)

    def rescore(prediction, gold):
        return (augmented * torch.from_numpy(prediction[x] - gold)).sum(1)

    plain, z = build_exactly_one_graph(scores)
    torch.testing.assert_close(
        hinge_loss(graph, gold, cost=0, rescore=rescore, reduction="none"),
        hinge_loss(plain, {z: gold}, cost=cost, batched=True, reduction="none"),
    )


def test_latent_variables_take_their_best_values_and_costs_can_differ_by_key():
    graph = sp.FactorGraph()
    x, hidden = graph.binary([-1.0]), graph.binary(scores := make_leaf_tensor([-3.0, -2.0]))
    graph.add(sp.ExactlyOne(hidden, out=x[0]))
    loss = hinge_loss(graph, {x: [1]})
    assert loss == 4
    assert torch.autograd.grad(loss, scores)[0].tolist() == [0, -1]
    assert hinge_loss(graph, {x: [1], hidden: [1, 0]}, cost={x: 10}) == 14
    assert hinge_loss(graph, {~x: [0]}, cost=Hamming(7, 0)) == 10


def test_custom_factor_score_counts():
    class Bonus(sp.CustomFactor):
        def best(self, scores):
            return np.full(len(scores), scores.sum() + 5 > 0)

        def score(self, configuration):
            return 5.0 * configuration[0]

    graph = sp.FactorGraph()
    graph.add(Bonus(x := graph.binary([-1.0, -1.0])))
    assert perceptron_loss(graph, {x: [0, 0]}) == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_narrow_and_transposed_tensors_get_gradients_of_their_own_type(dtype):
    scores = make_leaf_tensor([[1.0, 0.0], [3.0, 5.0]], dtype=dtype)
    graph, x = build_exactly_one_graph(scores.T)
    loss = hinge_loss(graph, {x: torch.eye(2)})
    loss.backward()
    assert (loss.dtype, loss.item()) == (torch.float32, 4)
    assert scores.grad.tolist() == [[-1, 0], [1, 0]]


def test_a_loss_of_zero_still_has_a_gradient_and_the_graph_is_unchanged():
    graph, x = build_exactly_one_graph(scores := make_leaf_tensor([9.0, 0.0]))
    hinge_loss(graph, {x: [1, 0]}).backward()
    assert scores.grad.tolist() == [0, 0]
    assert graph.scores.tolist() == [9, 0]
    assert hinge_loss([], [], reduction="mean") == hinge_loss(sp.FactorGraph(), {}) == 0


def test_iteration_limit_warns_at_caller():
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    x = graph.binary(rng.normal(size=30))
    graph.add(sp.Pair(x[:, None], x, rng.normal(size=(30, 30)), where=np.tri(30, k=-1)))
    with pytest.warns(ConvergenceWarning, match="approximate") as caught:
        loss = hinge_loss(graph, {x: np.zeros(30)}, solver="ad3", max_iterations=2)
    assert caught[0].filename == __file__
    assert loss == hinge_loss(graph, {x: np.zeros(30)}, solver="ad3", max_iterations=2, warn=False)


def test_a_loose_relaxation_warns_even_once_converged():
    graph = build_odd_cycle()
    with pytest.warns(ConvergenceWarning, match="approximate"):
        perceptron_loss(graph, {graph.variables("x"): np.zeros(5)}, solver="ad3")


def test_ctrl_c_in_exact_search_stops_the_training(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "solve_components", interrupt)
    graph, x = build_exactly_one_graph([1.0, 2.0])
    with pytest.raises(KeyboardInterrupt):
        hinge_loss(graph, {x: [1, 0]})


def test_in_place_score_change_raises_until_rescored():
    graph, x = build_exactly_one_graph(scores := make_leaf_tensor([1.0, 2.0]))
    scores.data[1] = 4
    with pytest.raises(ValueError, match="scores of x changed"):
        perceptron_loss(graph, {x: [1, 0]})
    graph.rescore(x, scores)
    assert perceptron_loss(graph, {x: [1, 0]}) == 3


def test_invalid_input_raises_specific_error():
    graph, x = build_exactly_one_graph([1.0, 2.0])
    gold, latent, infeasible_graph = {x: [1, 0]}, graph.copy(), graph.copy()
    latent.binary(0.0, name="extra")
    infeasible_graph.clamp(x, 0)
    for arguments, options, message in [
        ((graph, [1, 0]), {}, "must map variables"),
        ((graph, {x: [1]}), {}, r"gold: x needs values of shape \(2,\)"),
        ((graph, {x: [1, 0.5]}), {}, r"gold: x\[1\] is 0.5"),
        ((graph, {x: [1, 0], x[0]: 0}), {}, r"x\[0\] two values"),
        ((graph, {build_exactly_one_graph([0.0])[1]: [1]}), {}, "another graph"),
        (([graph, graph], [gold]), {}, "each of the 2 graphs"),
        (([graph, infeasible_graph], [gold, gold]), {}, "graph 1 is infeasible"),
        ((latent, gold), {"batched": True}, "same first axis"),
        ((graph, gold), {"batched": True}, "joins examples 0 and 1"),
        ((graph, gold), {"cost": -1}, "at least 0"),
        ((graph, gold), {"cost": {x[:]: 1}}, "same object"),
        ((graph, gold), {"solver": "lp"}, "needs an assignment"),
        ((graph, gold), {"reduction": "max"}, "reduction must be"),
        ((graph, gold), {"rescore": lambda *_: 1.0}, "float tensor"),
        ((graph, gold), {"rescore": lambda *_: torch.zeros(2)}, "2 margins"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            hinge_loss(*arguments, **options)


def test_importing_the_library_loads_no_heavy_package():
    code = "import sys; from structpred import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "structpred.graph" in loaded
    assert not {"torch", "matplotlib", "ortools"} & set(loaded)
