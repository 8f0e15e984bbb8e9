"""SPO+ and the solver layers, against their papers' formulas evaluated by enumeration."""

import itertools

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import structpred as sp
from structpred.nn import BlackboxSolver, ImplicitMLE, PerturbedSolver, compute_spo_plus_loss
from testing.mixed_graphs import MixedGraphSampler
from testing.structure_cases import KINDS, StructureCase

MASK = torch.tensor([[True, True, True], [True, True, False]])
WEIGHTS, CAPACITY = [2.0, 3.0, 4.0], 5.0


def draw_scores(seed):
    """Scores of tags, of flags, of transitions that the examples share, and of pairs."""
    generator = torch.Generator().manual_seed(seed)
    shapes = (2, 3, 2), (2, 3), (2, 2), (2, 3)
    return [torch.randn(shape, generator=generator).double().requires_grad_() for shape in shapes]


def build_graph(tag_scores, flag_scores, transitions, pair_scores):
    """Return a padded batch of chains with a knapsack of flags, and a key for each argument."""
    graph = sp.FactorGraph()
    y, x = graph.categorical(tag_scores, MASK), graph.binary(flag_scores, MASK)
    chain = graph.add(sp.Sequence(y, transitions))
    pairs = graph.add(sp.Pair(y[..., 1], x, pair_scores))
    graph.add(sp.Knapsack(x, WEIGHTS, CAPACITY))
    return graph, (y, x, chain, pairs)


def flatten_tensors(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def enumerate_counts(row):
    """Return how often each feasible assignment of example `row` selects each score."""
    length, counts = int(MASK[row].sum()), []
    for tags, flags in itertools.product(itertools.product([0, 1], repeat=length), repeat=2):
        if np.dot(WEIGHTS[:length], flags) <= CAPACITY:
            arrays = [torch.zeros_like(scores) for scores in draw_scores(0)]
            for i, (tag, flag) in enumerate(zip(tags, flags, strict=True)):
                arrays[0][row, i, tag], arrays[1][row, i], arrays[3][row, i] = 1, flag, tag * flag
            for step in itertools.pairwise(tags):
                arrays[2][step] += 1
            counts.append(flatten_tensors(arrays))
    return torch.stack(counts)


COUNTS = [enumerate_counts(row) for row in range(2)]
VARIABLE_COUNT = 18  # the scores of variables come first, padding included


def find_optima(scores):
    """Return `[..., example, score]` counts of the optima under flat `scores`."""
    return torch.stack([counts[(scores @ counts.T).argmax(-1)] for counts in COUNTS], -2)


def pad_to_all_scores(variable_values):
    return torch.nn.functional.pad(variable_values, (0, COUNTS[0].shape[1] - VARIABLE_COUNT))


def build_gold(keys, optima):
    values = optima.sum(0)
    return {keys[0]: values[:12].view(2, 3, 2).argmax(-1), keys[1]: values[12:18].view(2, 3)}


def compute_gradient(output, leaves):
    return flatten_tensors(torch.autograd.grad(output, leaves))


def run_layer(layer, seed, batched=True):
    """Return the flat scores, a random incoming gradient, and the layer's output and gradient."""
    leaves, incoming = draw_scores(seed), flatten_tensors(draw_scores(seed + 100)[:2]).detach()
    graph, (y, x, _, _) = build_graph(*leaves)
    result = layer(graph, batched=batched)
    values = flatten_tensors([result[y], result[x]])
    assert result.converged
    gradient = compute_gradient(values @ incoming, leaves)
    return flatten_tensors(leaves).detach(), pad_to_all_scores(incoming), values.detach(), gradient


@pytest.mark.parametrize("gold_size", [None, 1, 2])
@pytest.mark.parametrize("seed", range(4))
def test_spo_plus_matches_its_definition(seed, gold_size):
    leaves, true_scores = draw_scores(seed), draw_scores(seed + 50)
    graph, keys = build_graph(*leaves)
    predicted, true = flatten_tensors(leaves), flatten_tensors(true_scores).detach()
    optima = find_optima(true)
    gold = gold_size and dict(list(build_gold(keys, optima).items())[:gold_size])
    losses = compute_spo_plus_loss(
        graph, dict(zip(keys, true_scores, strict=True)), gold=gold, batched=True, reduction="none"
    )
    maxima = torch.stack([(counts @ (2 * predicted - true)).max() for counts in COUNTS])
    expected = maxima - 2 * optima @ predicted + optima @ true
    assert_close(losses, expected)
    assert (losses >= (optima - find_optima(predicted)) @ true - 1e-9).all()  # the regret
    weights = torch.tensor([1.0, 3.0]).double()
    assert_close(
        compute_gradient(losses @ weights, leaves), compute_gradient(expected @ weights, leaves)
    )


def test_spo_plus_on_a_list_of_graphs_of_every_family():
    sampler, rng = MixedGraphSampler(3, factors_per_family=1), np.random.default_rng(0)
    cases = [case for case in (sampler.draw_case() for _ in range(40)) if case.totals.max() > -1e9]
    errors = [rng.normal(size=len(case.x)) for case in cases]
    expected = []
    for case, error in zip(cases, errors, strict=True):
        extrapolated = case.totals - case.assignments @ error
        gold_index = (case.totals + case.assignments @ error).argmax()
        expected.append(extrapolated.max() - extrapolated[gold_index])
    true_scores = [{c.x: c.graph.scores + error} for c, error in zip(cases, errors, strict=True)]
    losses = compute_spo_plus_loss((c.graph for c in cases), true_scores, reduction="none")
    assert losses.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("forbidden", [None, -np.inf, -1e30])
@pytest.mark.parametrize("kind", KINDS)
def test_spo_plus_of_a_structure_equals_that_of_the_general_method(kind, forbidden):
    case, true_scores = StructureCase(kind, 1, forbidden), StructureCase(kind, 2).scores
    results = []
    for options in {}, {"threads": 1}:  # any option selects the general method
        leaves = case.create_leaves()
        graph, x = case.build_graph(*leaves)
        keys = [x, *(entry.target for entry in graph.inputs[1:])]
        mapping = dict(zip(keys, true_scores, strict=False))
        if sp.solve(graph).status == "infeasible":
            with pytest.raises(ValueError, match="is infeasible"):
                compute_spo_plus_loss(graph, mapping, batched=True, **options)
            return
        losses = compute_spo_plus_loss(graph, mapping, batched=True, reduction="none", **options)
        results.append((losses, compute_gradient(losses @ torch.arange(4.0).double(), leaves)))
    assert_close(*results)


@pytest.mark.parametrize(("gold", "expected"), [(0, 3.0), (1, 1.0)])
def test_spo_plus_uses_the_given_one_of_tied_optima(gold, expected):
    graph = sp.FactorGraph()
    y = graph.categorical([0.0, 1.0, 1.0])
    assert compute_spo_plus_loss(graph, {y: [1.0, 1.0, 0.0]}, gold={y: gold}) == expected


def test_spo_plus_forbids_what_either_side_forbids():
    graph, scores = sp.FactorGraph(), torch.tensor([9.0, -np.inf, 1.0, 0.0], requires_grad=True)
    y = graph.categorical(scores)
    loss = compute_spo_plus_loss(graph, {y: [-np.inf, 9.0, 0.0, 0.5]})
    loss.backward()
    assert loss == 2.5 and scores.grad.tolist() == [0, 0, 2, -2]


def test_spo_plus_rejects_bad_true_scores():
    graph, (y, x, _, _) = build_graph(*draw_scores(0))
    budget = graph.add(sp.Knapsack(x, WEIGHTS, 9))
    for true_scores, message in [
        (torch.zeros(2, 3), "must map variables or factors"),
        ({x: torch.zeros(3)}, r"keep their shape, \(2, 3\), but have \(3,\)"),
        ({x: torch.full((2, 3), np.nan)}, "is nan"),
        ({y[0]: torch.zeros(3, 2)}, "whole array"),
        ({budget: WEIGHTS}, "is a constraint"),
    ]:
        with pytest.raises((TypeError, ValueError), match=f"true_scores.*{message}"):
            compute_spo_plus_loss(graph, true_scores)


@pytest.mark.parametrize("seed", range(5))
def test_blackbox_gradient_is_a_difference_of_optima(seed):
    scores, incoming, values, gradient = run_layer(BlackboxSolver(step_size=2.5), seed)
    optimum, target = find_optima(scores).sum(0), find_optima(scores - 2.5 * incoming).sum(0)
    assert_close(values, optimum[:VARIABLE_COUNT])
    assert_close(gradient, (optimum - target) / 2.5)


def test_implicit_mle_matches_perturb_and_map():
    layer = ImplicitMLE(1000, 0.7, 1.5, generator=torch.Generator().manual_seed(0))
    scores, incoming, values, gradient = run_layer(layer, seed=1)
    first, second = np.random.default_rng(0).gumbel(0, 0.7, (2, 100_000, VARIABLE_COUNT))
    first[:, 12:] -= second[:, 12:]  # a binary variable has a variate for each value
    noisy = scores + pad_to_all_scores(torch.from_numpy(first))
    mean, target = (find_optima(s).sum(1).mean(0) for s in (noisy, noisy - 1.5 * incoming))
    assert_close(values, mean[:VARIABLE_COUNT], atol=0.05, rtol=0)
    assert_close(gradient, (mean - target) / 1.5, atol=0.07, rtol=0)


def test_implicit_mle_uses_the_same_noise_in_both_passes():
    *_, gradient = run_layer(ImplicitMLE(20, step_size=1e-9), seed=0)
    assert not gradient.any()


def draw_normal_noise(temperature):
    noise = np.random.default_rng(0).normal(0, temperature, (200_000, VARIABLE_COUNT))
    return pad_to_all_scores(torch.from_numpy(noise))


@pytest.mark.parametrize("batched", [False, True])
def test_perturbed_gradient_is_the_derivative_of_the_expected_optimum(batched):
    layer = PerturbedSolver(1500, 1.5, generator=torch.Generator().manual_seed(0))
    scores, incoming, values, gradient = run_layer(layer, 2, batched)
    noisy = scores + draw_normal_noise(1.5)[:15_000]
    assert_close(values, find_optima(noisy).sum(1).mean(0)[:VARIABLE_COUNT], atol=0.05, rtol=0)
    expected = torch.stack(
        [
            (find_optima(noisy + step) - find_optima(noisy - step)).sum(1).mean(0) @ incoming / 0.4
            for step in 0.2 * torch.eye(len(scores))
        ]
    )
    assert (gradient - expected).norm() < 0.25 * expected.norm()
    assert expected[VARIABLE_COUNT:].norm() > 0.3 * expected.norm()  # factor scores matter


@pytest.mark.parametrize("sample_count", [1, 2])
def test_perturbed_gradient_is_unbiased_with_few_samples(sample_count):
    graph, scores = sp.FactorGraph(), torch.full((20_000,), 0.5, requires_grad=True)
    x = graph.binary(scores)
    layer = PerturbedSolver(sample_count, 2.0, generator=torch.Generator().manual_seed(0))
    layer(graph, batched=True)[x].sum().backward()
    density = torch.distributions.Normal(0.0, 2.0).log_prob(torch.tensor(0.5)).exp()
    assert_close(scores.grad.mean(), density, atol=0.01, rtol=0)


@pytest.mark.parametrize("cost", [0.0, 0.5])
def test_perturbed_loss_is_the_fenchel_young_loss(cost):
    leaves = draw_scores(3)
    graph, keys = build_graph(*leaves)
    gold = find_optima(flatten_tensors(draw_scores(4)))
    layer = PerturbedSolver(1000, 0.5, generator=torch.Generator().manual_seed(0))
    losses = layer.compute_loss(
        graph, build_gold(keys, gold), cost=cost, batched=True, reduction="none"
    )
    noisy, expected = flatten_tensors(leaves) + draw_normal_noise(0.5)[:50_000], []
    for counts, gold_counts in zip(COUNTS, gold, strict=True):
        errors = (counts - gold_counts).abs()
        costs = cost * (errors[:, :12].sum(1) / 2 + errors[:, 12:18].sum(1))
        expected.append((noisy @ (counts - gold_counts).T + costs).amax(1).mean())
    assert_close(losses, torch.stack(expected), atol=0.12, rtol=0)
    assert_close(
        compute_gradient(losses.sum(), leaves),
        compute_gradient(sum(expected), leaves),
        atol=0.08,
        rtol=0,
    )


@pytest.mark.parametrize("layer_class", [PerturbedSolver, ImplicitMLE])
def test_noise_comes_from_the_generator_or_else_from_torch(layer_class):
    def sample_values(generator):
        return run_layer(layer_class(5, generator=generator), seed=0)[2]

    torch.manual_seed(7)
    state, expected = torch.get_rng_state(), sample_values(torch.Generator().manual_seed(7))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(sample_values(None), expected)
    assert not torch.equal(sample_values(None), expected)


@pytest.mark.parametrize(
    "layer", [BlackboxSolver(), ImplicitMLE(2, 1e-3), PerturbedSolver(2, 1e-3)]
)
def test_layers_take_lists_and_pass_on_an_overflow(layer):
    scores, graphs = torch.tensor([1.0, 2.0, -1.0], requires_grad=True), []
    for size in 1, 3:
        graphs.append(sp.FactorGraph())
        graphs[-1].categorical(scores[:size], name="y")
    values = [r[g.variables("y")] for r, g in zip(layer(graphs), graphs, strict=True)]
    assert [row.tolist() for row in values] == [[1], [0, 1, 0]]
    assert values[1].dtype == torch.float32 and layer([]) == []
    (values[1].sum() * np.inf).backward()
    assert scores.grad.isnan().all()
    graphs[1].clamp(graphs[1].variables("y").states, 0)
    with pytest.raises(ValueError, match="graph 1 is infeasible"):
        layer(graphs)


def test_rescoring_before_the_backward_pass_changes_no_gradient():
    graph, scores = sp.FactorGraph(), torch.tensor([1.0, 0.0], requires_grad=True)
    y = graph.categorical(scores)
    loss = BlackboxSolver(2.0)(graph)[y][0]
    graph.rescore(y, [100.0, 0.0])
    loss.backward()
    assert scores.grad.tolist() == [0.5, -0.5]


@pytest.mark.parametrize(
    ("layer_class", "options", "message"),
    [
        (PerturbedSolver, {"sample_count": 0}, "sample_count must be a positive integer, not 0"),
        (ImplicitMLE, {"temperature": np.nan}, "temperature must be a positive finite number"),
        (BlackboxSolver, {"step_size": -1}, "step_size must be a positive finite number"),
        (BlackboxSolver, {"solver": "lp"}, "needs an assignment"),
    ],
)
def test_bad_settings_are_rejected(layer_class, options, message):
    with pytest.raises(ValueError, match=message):
        layer_class(**options)


class Parity(sp.LazyConstraint):
    """An even number of each row's variables are on. It cannot be expanded."""

    def separate_factors(self, solution):
        literals = sp.stack([self.variables, ~self.variables])
        return [
            sp.Or(literals[values.astype(int), row, range(len(values))])
            for row, values in enumerate(solution[self.variables])
            if values.sum() % 2
        ]


def test_losses_and_layers_respect_a_lazy_constraint():
    graph, scores = sp.FactorGraph(), torch.tensor([[3.0, 2.0, 1.0], [-1.0, -3.0, 2.0]])
    x = graph.binary(scores.requires_grad_())
    graph.add(Parity(x))
    assert BlackboxSolver()(graph)[x].tolist() == [[1, 1, 0], [1, 0, 1]]
    losses = compute_spo_plus_loss(graph, {x: -torch.ones(2, 3)}, batched=True, reduction="none")
    assert losses.tolist() == [12, 4]
    with pytest.warns(RuntimeWarning, match="nearest feasible"):  # the first row becomes 1, 0, 1
        gold = {x: [[0, 0, 1], [0, 1, 1]]}
        losses = sp.nn.perceptron_loss(graph, gold, batched=True, reduction="none")
    assert losses.tolist() == [1, 2]
