"""Every structure on every back end, against enumeration.

Without a GPU, the Triton kernels run in the interpreter on CPU tensors.
"""

import warnings
from importlib import import_module
from typing import NamedTuple

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

import structpred as sp
from structpred.backends import dispatch
from structpred.backends.numba_backend.structures import find_k_best
from structpred.backends.terms import decompose_graph
from testing.structure_cases import KINDS, StructureCase

HAS_GPU = torch.cuda.is_available()
TRITON_KINDS = [
    kind
    for kind in KINDS
    if any(word in kind for word in ("chain", "tree", "segmentation")) and "budget" not in kind
]
SCORE_VARIANTS = {
    "plain": {"is_padded": False},
    "padded": {},
    "-inf": {"forbidden": -np.inf},
    "finite mask": {"forbidden": float(torch.finfo(torch.float32).min)},
    "large": {"scale": 1e4},
}


class Target(NamedTuple):
    kind: str
    device: str
    is_interpreted: bool


@pytest.fixture(
    params=[(backend, "cpu", kind) for backend in ("numba", "torch") for kind in KINDS]
    + [("torch", "cuda", kind) for kind in KINDS if HAS_GPU]
    + [("triton", "cuda" if HAS_GPU else "cpu", kind) for kind in TRITON_KINDS],
    ids="-".join,
)
def target(request, monkeypatch):
    backend, device, kind = request.param
    kernels = None
    if backend == "triton":
        pytest.importorskip("triton")
        kernels = import_module("structpred.backends.triton_kernels.structures")
    if backend != "numba":
        monkeypatch.setattr(dispatch.numba_backend, "supports_batch", lambda _: False)
        monkeypatch.setattr("structpred.nn.term_losses.compute_gold_nll", lambda *_: None)
    if backend != "torch":
        monkeypatch.setattr(dispatch.torch_backend, "run_inference", None)  # no fallback
    monkeypatch.setattr(dispatch, "_load_triton_backend", lambda _: kernels)
    # The interpreter computes with NumPy, which warns of the -inf that the kernels expect.
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN slice")
        yield Target(kind, device, backend == "triton" and device == "cpu")


def build_distribution(case, device, dtype=torch.float32):
    leaves = case.create_leaves(device, dtype)
    graph, variables = case.build_graph(*leaves)
    return sp.nn.StructuredDistribution(graph, batched=True), variables, leaves


def assert_close(actual, expected, tolerance=1e-4):
    actual = actual.detach().cpu().double()
    torch.testing.assert_close(actual, expected.detach(), rtol=tolerance, atol=tolerance)


def compute_gradients(value, leaves):
    if not value.requires_grad:
        return [torch.zeros_like(leaf) for leaf in leaves]
    return torch.autograd.grad(value.sum(), leaves, materialize_grads=True, retain_graph=True)


def assert_same_gradients(actual, leaves, expected, expected_leaves, tolerance=1e-4):
    pairs = zip(
        compute_gradients(actual, leaves), compute_gradients(expected, expected_leaves), strict=True
    )
    for actual_gradient, expected_gradient in pairs:
        assert_close(actual_gradient, expected_gradient, tolerance)


@pytest.mark.parametrize("variant", SCORE_VARIANTS)
def test_partition_marginals_and_mode_equal_enumeration(target, variant):
    case = StructureCase(target.kind, seed=len(variant), **SCORE_VARIANTS[variant])
    distribution, x, leaves = build_distribution(case, target.device)
    expected_leaves, mode = case.create_leaves(), distribution.mode[x]
    for row in range(case.row_count):
        scores = case.score_assignments(row, *expected_leaves)
        log_partition = distribution.log_partition[row]
        if scores.max() == -np.inf:
            assert log_partition == -np.inf
            assert not any(gradient.any() for gradient in compute_gradients(log_partition, leaves))
            assert (mode[row].cpu() == (-1 if case.kind.is_categorical else False)).any()
        elif scores.max() > -1e30:  # otherwise the finite mask cannot be avoided
            marginals = torch.tensordot(scores.softmax(0), case.assignments[row][0], 1)
            assert_close(log_partition, scores.logsumexp(0))
            assert_close(distribution.marginals[x][row], marginals)
            assert_same_gradients(log_partition, leaves, scores.logsumexp(0), expected_leaves)
            assert_close(scores[case.find_assignments(row, mode[row, None])][0], scores.max())


def test_mode_is_feasible_among_ties(target):
    case = StructureCase(target.kind, scale=0.0)
    distribution, x, _ = build_distribution(case, target.device)
    for row, values in enumerate(distribution.mode[x]):
        assert len(case.find_assignments(row, values[None])) == 1


def test_samples_follow_the_distribution(target):
    torch.manual_seed(0)
    case = StructureCase(target.kind, seed=3, row_count=1 if target.is_interpreted else 3)
    count = 6 if target.is_interpreted else 4000
    distribution, x, _ = build_distribution(case, target.device)
    for row, samples in enumerate(distribution.sample((count,))[x].unbind(1)):
        probabilities = case.score_assignments(row, *case.scores).softmax(0).tolist()
        counts = case.find_assignments(row, samples).bincount(minlength=len(probabilities))
        pairs = zip(counts.tolist(), probabilities, strict=True)
        assert min(binomtest(k, count, p).pvalue for k, p in pairs) > 1e-6


def test_nll_and_its_gradient_equal_enumeration(target):
    case = StructureCase(target.kind, seed=5)
    leaves, expected_leaves = case.create_leaves(target.device, torch.float32), case.create_leaves()
    graph, x = case.build_graph(*leaves)
    indices = [len(indicators) // 2 for indicators, _ in case.assignments]
    gold = torch.stack([case.assignments[row][0][index] for row, index in enumerate(indices)])
    gold = {x: case.encode_values(gold).to(target.device)}
    losses = sp.nn.compute_nll_loss(graph, gold, batched=True, reduction="none")
    expected = torch.stack(
        [
            -case.score_assignments(row, *expected_leaves).log_softmax(0)[index]
            for row, index in enumerate(indices)
        ]
    )
    weights = torch.arange(1.0, 5.0)
    assert_close(losses, expected)
    assert_same_gradients(losses.cpu() * weights, leaves, expected * weights, expected_leaves)


@pytest.mark.parametrize("is_gold_feasible", [True, False])
def test_hinge_and_its_gradient_equal_enumeration(target, is_gold_feasible, monkeypatch):
    monkeypatch.setattr(sp.FactorGraph, "has_device_scores", True)
    case, generator = StructureCase(target.kind, seed=6), torch.Generator().manual_seed(0)
    gold = torch.stack([indicators[-1] for indicators, _ in case.assignments])
    if not is_gold_feasible and case.kind.is_categorical:
        case.scores[0][:, 0, -1] = -np.inf
    elif not is_gold_feasible:
        gold = (torch.rand(gold.shape, generator=generator) < 0.3).double()
    leaves, expected_leaves = case.create_leaves(target.device, torch.float32), case.create_leaves()
    graph, x = case.build_graph(*leaves)
    answer, cost = {x: case.encode_values(gold).to(target.device)}, sp.nn.Hamming(0.25, 0.5)
    loss = sp.nn.hinge_loss(graph, answer, cost=cost, batched=True, reduction="mean")
    expected = 0.0
    for row, (indicators, _) in enumerate(case.assignments):
        scores = case.score_assignments(row, *expected_leaves)
        nearest = (scores - 1e3 * (indicators != gold[row]).flatten(1).sum(1)).argmax()
        difference = (indicators - indicators[nearest]).flatten(1)
        false_positives, false_negatives = difference.relu().sum(1), (-difference).relu().sum(1)
        costs = 0.25 * false_positives + 0.5 * false_negatives
        costs = costs / 2 if case.kind.is_categorical else costs
        expected = expected + ((scores + costs).max() - scores[nearest]) / case.row_count
    assert_close(loss, expected)
    assert_same_gradients(loss, leaves, expected, expected_leaves)


def test_nan_score_gives_nan_losses_and_gradients(target, monkeypatch):
    case = StructureCase(target.kind, is_padded=False, row_count=1)
    indicators = case.assignments[0][0]
    if not indicators.any():
        pytest.skip("the only assignment uses no score")
    monkeypatch.setattr("structpred.snapshot._is_compiling", lambda: True)  # as on a device
    case.scores[0].view(-1)[indicators.sum(0).argmax()] = np.nan
    for compute_loss in sp.nn.compute_nll_loss, sp.nn.hinge_loss:
        leaves = case.create_leaves(target.device, torch.float32)
        graph, x = case.build_graph(*leaves)
        loss = compute_loss(graph, {x: case.encode_values(indicators[:1]).to(target.device)})
        assert loss.isnan() and compute_gradients(loss, leaves)[0].isnan().any()


@pytest.mark.parametrize("kind", KINDS)
class TestBuiltOnAnyBackend:
    """Queries that combine a back end's results, so that the default back end is enough."""

    device = "cuda" if HAS_GPU else "cpu"

    def test_entropy_kl_and_marginals_have_right_gradients(self, kind):
        case, other = StructureCase(kind, seed=7, forbidden=-np.inf), StructureCase(kind, seed=8)
        p, x, leaves = build_distribution(case, self.device, torch.float64)
        q, _, q_leaves = build_distribution(other, self.device, torch.float64)
        expected_leaves, expected_q_leaves = case.create_leaves(), other.create_leaves()
        entropies, divergences = p.entropy(), torch.distributions.kl_divergence(p, q)
        for row, (indicators, _) in enumerate(case.assignments):
            scores = case.score_assignments(row, *expected_leaves)
            if not (is_feasible := scores > -np.inf).any():
                assert entropies[row].isfinite()
                continue
            log_p = scores[is_feasible].log_softmax(0)
            log_q = other.score_assignments(row, *expected_q_leaves).log_softmax(0)[is_feasible]
            marginals = torch.tensordot(log_p.exp(), indicators[is_feasible], 1)
            for actual, expected in [
                (entropies[row], -(log_p.exp() * log_p).sum()),
                (divergences[row], (log_p.exp() * (log_p - log_q)).sum()),
                (p.marginals[x][row].square().sum(), marginals.square().sum()),
            ]:
                assert_close(actual, expected, 1e-9)
                assert_same_gradients(
                    actual, leaves + q_leaves, expected, expected_leaves + expected_q_leaves, 1e-9
                )

    def test_log_prob_is_finite_exactly_for_feasible_values(self, kind):
        case, generator = StructureCase(kind, seed=9, row_count=1), torch.Generator().manual_seed(0)
        distribution, x, _ = build_distribution(case, self.device)
        known = case.encode_values(case.assignments[0][0])
        expected = case.score_assignments(0, *case.scores).log_softmax(0)
        assert_close(distribution.log_prob({x: known[:, None]})[:, 0], expected)
        if not case.kind.is_categorical:
            changed = known ^ (torch.rand(known.shape, generator=generator) < 0.1)
            is_known = (changed.flatten(1)[:, None] == known.flatten(1)).all(2).any(1)
            log_probabilities = distribution.log_prob({x: changed[:, None]})[:, 0].cpu()
            assert torch.equal(log_probabilities > -np.inf, is_known)

    def test_omitted_variables_are_summed_out(self, kind):
        case, generator = StructureCase(kind, seed=10), torch.Generator().manual_seed(1)
        leaves, expected_leaves = case.create_leaves(self.device), case.create_leaves()
        graph, x = case.build_graph(*leaves)
        gold = case.encode_values(torch.stack([each[-1] for each, _ in case.assignments]))
        is_known, expected = torch.rand(gold.shape, generator=generator) < 0.4, 0.0
        for row, (indicators, _) in enumerate(case.assignments):
            is_equal = (case.encode_values(indicators) == gold[row]) | ~is_known[row]
            log_p = case.score_assignments(row, *expected_leaves).log_softmax(0)
            expected = expected - log_p[is_equal.flatten(1).all(1)].logsumexp(0)
        with warnings.catch_warnings(action="error"):
            loss = sp.nn.compute_nll_loss(graph, {x[is_known]: gold[is_known]})
        assert_close(loss, expected, 1e-8)
        assert_same_gradients(loss, leaves, expected, expected_leaves, 1e-8)

    @pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the host warns of infeasible gold
    def test_hinge_of_random_gold_equals_that_of_the_host_solver(self, kind, monkeypatch):
        case, generator = StructureCase(kind, seed=12), torch.Generator().manual_seed(2)
        noise = torch.rand(case.scores[0].shape, generator=generator)
        gold = noise.argmax(-1) % 2 if case.kind.is_categorical else noise < 0.3
        results = []
        for is_on_device in False, True:
            monkeypatch.setattr(sp.FactorGraph, "has_device_scores", is_on_device)
            leaves = case.create_leaves(self.device)
            graph, x = case.build_graph(*leaves)
            losses = sp.nn.hinge_loss(graph, {x: gold}, batched=True, reduction="none")
            results.append([losses, *compute_gradients(losses, leaves)])
        torch.testing.assert_close(*results)

    def test_host_solver_agrees_with_enumeration(self, kind):
        case = StructureCase(kind, seed=11)
        graph, x = case.build_graph(*case.create_leaves(self.device))
        values = torch.as_tensor(sp.solve(graph, "exact")[x])
        for row in range(case.row_count):
            scores = case.score_assignments(row, *case.scores)
            assert case.find_assignments(row, values[row, None]) == scores.argmax()

    @pytest.mark.parametrize("variant", SCORE_VARIANTS)
    def test_top_k_lists_assignments_in_order(self, kind, variant):
        case = StructureCase(kind, seed=len(variant), **SCORE_VARIANTS[variant])
        if not case.kind.build_factor:
            pytest.skip("variables in no structure have no k-best program")
        graph, _ = case.build_graph(*case.scores)
        (term,) = decompose_graph(graph, batched=True).terms
        totals, indicators, _ = find_k_best(term.batch, 20)
        for row in range(case.row_count):
            scores = case.score_assignments(row, *case.scores)
            expected = scores[scores > -1e30].sort(descending=True).values[:20]
            ranked = torch.tensor(indicators[row :: case.row_count][: len(expected)])
            indices = case.find_assignments(row, case.encode_values(ranked))
            assert len(indices.unique()) == len(expected)
            assert_close(scores[indices], expected, 1e-9)
            assert_close(torch.tensor(totals[row :: case.row_count][: len(expected)]), expected)
            assert (totals[row :: case.row_count][len(expected) :] < -1e30).all()

    def test_nll_is_finite_exactly_for_feasible_gold(self, kind):
        case, generator = (
            StructureCase(kind, seed=13, row_count=3),
            torch.Generator().manual_seed(3),
        )
        graph, x = case.build_graph(*case.scores)
        is_real = torch.tensor(case.mask)
        for attempt in range(12):
            gold = torch.stack([each[attempt % len(each)] for each, _ in case.assignments])
            row, axis = attempt % 3, -1 if case.kind.is_categorical else attempt % (gold.ndim - 1)
            # Exchanging two entries along an axis keeps the number of parts that are on.
            lines = gold[row].movedim(axis, -1)
            line = lines[
                tuple(torch.randint(size, (), generator=generator) for size in lines.shape[:-1])
            ]
            line[:] = line[torch.randperm(len(line), generator=generator)]
            gold = gold * is_real
            matches = (case.assignments[row][0] == gold[row]).flatten(1).all(1)
            expected = (
                -case.score_assignments(row, *case.scores).log_softmax(0)[matches].logsumexp(0)
            )
            with warnings.catch_warnings(action="ignore"):
                answer = {x: case.encode_values(gold)}
                losses = sp.nn.compute_nll_loss(graph, answer, batched=True, reduction="none")
            assert_close(losses[row], expected, 1e-8)

    def test_structure_is_a_factor_of_a_larger_graph(self, kind):
        case = StructureCase(kind, seed=14, is_padded=False, row_count=1)
        indicators, scores = (
            case.assignments[0][0].flatten(1),
            case.score_assignments(0, *case.scores),
        )
        # Two parts of the structure's own optimum are penalised together.
        first, second = indicators[scores.argmax()].argsort(descending=True)[
            [0, 1 % indicators.shape[1]]
        ]
        if first == second:
            pytest.skip("it has a single variable")
        scores = scores - 2.0 * indicators[:, first] * indicators[:, second]
        graph, x = case.build_graph(*case.scores)
        graph.add(sp.Pair(x.ravel()[int(first)], x.ravel()[int(second)], -2.0))
        for solver in "exact", "cpsat":
            assert sp.solve(graph, solver).score == pytest.approx(scores.max().item(), abs=1e-6)
        rounded = sp.solve(graph, "ad3")
        assert rounded.score - 1e-6 <= scores.max() <= rounded.bound + 1e-6
        # SparseMAP mixes assignments, so it satisfies every equality that they all satisfy.
        mixture = sp.nn.sparsemap(graph)[x].flatten() - indicators[0]
        directions = (indicators - indicators[0]).T
        projected = directions @ torch.linalg.pinv(directions) @ mixture
        assert_close(projected, mixture, 1e-6)
