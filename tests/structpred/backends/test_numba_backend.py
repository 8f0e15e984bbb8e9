"""The Numba back end beyond the sizes that enumeration reaches, and its uses without torch."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch

import structpred as sp
from structpred.backends.base import Semiring, StructureBatch
from structpred.backends.numba_backend import inside_outside, structures, tensors
from structpred.backends.numba_backend.flat_factors import build_factor_program
from structpred.backends.numba_backend.gold import compute_gold_nll
from structpred.backends.numba_backend.programs import join_inputs
from structpred.backends.numba_backend.recurrences import build_chain_circuit
from structpred.backends.numba_backend.semirings import REAL
from structpred.backends.terms import decompose_graph
from structpred.backends.torch_backend import structures as torch_backend
from structpred.problem.flattening import flatten_graphs
from testing.structure_cases import KINDS, StructureCase

LARGE_BATCHES = {
    "chain": ("chain", (), (60, 11), 1),
    "chain by step": ("chain", (7,), (30, 5), 29),
    "segmentation": ("segmentation", (), (50, 9, 6), 1),
    "span tree": ("span tree", (), (37, 37), 0),
    "projective tree": ("projective tree", (1,), (26, 26), 0),
    "tree": ("tree", (0,), (23, 23), 0),
    "single-root tree": ("tree", (1,), (23, 23), 0),
}


def draw_batch(kind, scale, offset=0.0, row_count=4):
    """Some positions are padding, and a tenth of the scores are finite masks."""
    recurrence, options, shape, step_count = LARGE_BATCHES[kind]
    rng = np.random.default_rng(0)
    scores = offset + scale * rng.normal(size=(row_count, *shape))
    is_masked = rng.random(scores.shape) < 0.1
    scores[
        is_masked & ~np.eye(shape[0], dtype=bool) if recurrence == "span tree" else is_masked
    ] = -1e9
    scores[:, 0, -1] = offset
    is_real = (rng.random(scores.shape[:2]) < 0.9) | np.isin(np.arange(shape[0]), [0, shape[0] - 1])
    transitions = scale * rng.normal(size=(1, step_count, shape[-1], shape[-1]))
    arrays = scores, is_real, transitions if step_count else None
    return StructureBatch(recurrence, options, row_count, *arrays)


def convert_to_tensors(batch):
    return StructureBatch(*batch[:3], *(None if a is None else torch.tensor(a) for a in batch[3:]))


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (5, -300), (40, 0), (150, 0), (1e4, 0)])
@pytest.mark.parametrize("kind", LARGE_BATCHES)
def test_results_equal_those_of_torch_at_every_scale(kind, scale, offset):
    batch = convert_to_tensors(draw_batch(kind, scale, offset))
    for semiring in Semiring.LOG, Semiring.MAX:
        actual, expected = (
            each.run_inference(batch, semiring) for each in (tensors, torch_backend)
        )
        torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-7)


@pytest.mark.parametrize("kind", ["chain", "segmentation", "span tree", "projective tree"])
def test_ordinary_scores_with_masks_stay_in_scaled_probabilities(kind):
    (program, lengths, *arrays) = structures._pack_rows(draw_batch(kind, 5.0, 10.0), 4).rows
    inputs = join_inputs(*arrays, slice(1))
    outputs = np.empty(1), np.empty_like(inputs)
    arguments = program.circuit, program.chart, inputs, lengths[:1]
    assert inside_outside.compute_marginals(*arguments, *outputs) == REAL
    assert outputs[0] > np.log(1e100)  # the chart could not hold it without shifts


def test_underflowed_transitions_count_when_they_are_unavoidable():
    graph = sp.FactorGraph()
    y = graph.categorical(torch.tensor([[0.0, -900.0], [-900.0, 0.0]], dtype=torch.float64))
    graph.add(sp.Sequence(y, [[0.0, -800.0], [0.0, 0.0]]))
    assert sp.nn.StructuredDistribution(graph).log_partition.item() == pytest.approx(-800)


@pytest.mark.parametrize("kind", ["chain", "tree"])
def test_threads_give_the_same_results(kind):
    batch = draw_batch(kind, 1.0, row_count=400)
    one, three = (structures.run_inference(batch, Semiring.LOG, thread_count=n) for n in (1, 3))
    np.testing.assert_equal(one, three)


def test_backward_pass_of_a_long_chain_needs_memory_like_its_chart():
    emissions = torch.randn(10_000, 64, requires_grad=True)

    def run_step(length):
        graph = sp.FactorGraph()
        y = graph.categorical(emissions[:length])
        graph.add(sp.Sequence(y, torch.randn(64, 64, requires_grad=True)))
        sp.nn.compute_nll_loss(graph, {y: torch.zeros(length, dtype=torch.long)}).backward()
        sp.nn.StructuredDistribution(graph).entropy().backward()

    run_step(2)  # compiles the kernels
    tracemalloc.start()  # it sees NumPy's memory, where the back end keeps its chart
    try:
        run_step(len(emissions))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6 and emissions.grad.isfinite().all()


@pytest.mark.parametrize("kind", [name for name, kind in KINDS.items() if kind.build_factor])
def test_flat_factor_equals_enumeration(kind):
    case = StructureCase(kind, is_padded=False, row_count=1)
    problem = flatten_graphs([case.build_graph(*case.scores)[0]])
    *_, (family, edges, layout, values) = problem.iter_factors()
    program = build_factor_program(family, layout, edges.stop - edges.start)
    scores, indicators = problem.scores[None], case.assignments[0][0].flatten(1)
    totals = case.score_assignments(0, *case.scores)
    result = program(scores, values[None], Semiring.LOG)
    assert result.totals[0] == pytest.approx(totals.logsumexp(0).item())
    np.testing.assert_allclose(result.marginals[0], totals.softmax(0) @ indicators, atol=1e-12)
    expected_score = result.marginals[0] @ scores[0] + result.transition_marginals[0] @ values
    assert expected_score == pytest.approx((totals.softmax(0) @ totals).item())
    samples = program(scores, values[None], Semiring.SAMPLE, 2000, np.random.default_rng(0))
    np.testing.assert_allclose(samples.marginals.mean(0), result.marginals[0], atol=0.05)


def test_structures_are_solved_and_ranked_without_torch():
    code = """if True:
        import sys, structpred as sp
        graph = sp.FactorGraph()
        graph.add(sp.SpanTree(graph.binary([[0.0] * 4] * 4)))
        print(sp.solve(graph).status, len(sp.top_k(graph, 10**12)), "torch" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "optimal 5 False\n"


@pytest.mark.parametrize("kind", ["chain by step", "segmentation", "tree", "path"])
def test_solve_and_top_k_agree_with_the_general_methods(kind):
    case = StructureCase(kind, seed=1)
    graph, x = case.build_graph(*case.scores)
    batch, ranking = sp.solve(graph, batched=True), sp.top_k(graph, 4, batched=True)
    assert graph.flat_form.has_deferred_factors
    expected = sp.top_k(graph, 4, batched=True, threads=1)  # an option selects Lawler's method
    np.testing.assert_allclose(ranking.scores, expected.scores)
    np.testing.assert_equal(ranking[x], expected[x])
    np.testing.assert_equal(batch[x], expected[x][0])
    np.testing.assert_allclose(batch.scores, expected.scores[0])
    assert {*batch.statuses, *(each.status for row in ranking for each in row)} == {"optimal"}
    assert sp.solve(graph, "ad3", warm_start=batch).score == pytest.approx(batch.scores.sum())


@pytest.mark.parametrize("kind", [name for name in KINDS if "tree" in name and "one" not in name])
def test_direct_gold_scoring_accepts_exactly_the_feasible_trees(kind):
    case, rng = StructureCase(kind, row_count=3), np.random.default_rng(0)
    (term,) = decompose_graph(case.build_graph(*case.scores)[0], batched=True).terms
    known = [indicators.numpy() > 0 for indicators, _ in case.assignments]
    for _ in range(400):
        gold, row = np.stack([rng.choice(each) for each in known]), rng.integers(3)
        # One part moves, so their number stays right.
        gold[row].flat[rng.choice(np.flatnonzero(gold[row]))] = False
        gold[row].flat[rng.integers(gold[row].size)] = True
        is_feasible = (known[row] == gold[row]).all((1, 2)).any()
        assert (compute_gold_nll(term.batch, gold, 1) is not None) == is_feasible


def test_oversized_chart_is_an_error():
    graph = sp.FactorGraph()
    with pytest.raises(ValueError, match="budget × length × states may be at most"):
        sp.Sequence(graph.categorical(np.zeros((10_000, 2))), np.eye(2), budget=5000)
    with pytest.raises(ValueError, match="has 100,030,000 sums"):
        build_chain_circuit(np.full(10_000, 2), True, 5000)
