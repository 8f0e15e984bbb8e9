"""`infer_marginals` and `draw_samples` against enumeration and independent dynamic programs."""

import itertools
import subprocess
import sys
from math import comb, factorial, log

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import binom, chisquare

import structpred as sp
from structpred.inference.sum_product import lowering
from structpred.inference.sum_product.bounds import compute_upper_bound
from structpred.inference.sum_product.dispatch import InferencePlan, WorkLimits
from structpred.inference.sum_product.importance import refine_by_sampling
from structpred.inference.sum_product.junction_tree import plan_junction_tree
from structpred.inference.sum_product.propagation import MiniBuckets
from structpred.inference.sum_product.regions import RegionModel
from structpred.problem.flattening import flatten_graphs
from structpred.problem.limits import UNLIMITED
from structpred.solvers.elimination.restriction import restrict_model
from testing.categorical_models import (
    build_model,
    compute_joint_scores,
    draw_model,
    list_lattice_edges,
)
from testing.hard_graphs import build_pigeonhole
from testing.mixed_graphs import MixedGraphSampler
from testing.random_graphs import GraphCase, compute_assignment_index, draw_random_case


def check_marginals(case):
    result, expected = sp.infer_marginals(case.graph), logsumexp(case.totals)
    assert result.is_exact
    assert result.log_partition == pytest.approx(expected, abs=1e-8, rel=1e-10)
    weights = softmax(case.totals) if expected > -np.inf else np.zeros(len(case.totals))
    np.testing.assert_allclose(result[case.x], weights @ case.assignments, atol=1e-7)


def check_samples(case, sample_count=2000):
    samples = sp.draw_samples(case.graph, sample_count, seed=0)
    counts = np.bincount(compute_assignment_index(samples[case.x]), minlength=len(case.totals))
    assert samples.is_exact and not counts[case.totals == -np.inf].any()
    expected = sample_count * softmax(case.totals)
    groups = np.where(expected > 5, np.arange(len(expected)), expected.argmax())
    counts, expected = (np.bincount(groups, each)[np.unique(groups)] for each in (counts, expected))
    assert len(counts) == 1 or chisquare(counts, expected).pvalue > 1e-5


def build_lattice(side, coupling, seed=0):
    generator, graph = np.random.default_rng(seed), sp.FactorGraph()
    x, edges = graph.binary(generator.normal(size=side**2)), list_lattice_edges(side, side)
    graph.add(sp.Table(x[edges], coupling * generator.normal(size=(len(edges), 1, 1)) * np.eye(2)))
    return graph, x


@pytest.fixture(params=["tables", "automata", "regions"])
def factor_form(request, monkeypatch):
    """Make small factors take the forms that otherwise only large ones do."""
    if request.param != "tables":
        monkeypatch.setattr(lowering, "_DENSE_CELLS", 1)
        monkeypatch.setattr(lowering, "MAX_DENSE_LOGIC_ARITY", 0)
    if request.param == "regions":
        monkeypatch.setattr(lowering, "_AUTOMATON_CELLS", -1e9)


def test_every_family_matches_enumeration(factor_form):
    for seed in range(5):
        sampler = MixedGraphSampler(seed, 2)
        for index in range(12):
            check_marginals(case := sampler.draw_case())
            if index % 6 == 0 and case.totals.max() > -np.inf:
                check_samples(case)


def test_logic_graphs_match_enumeration(factor_form):
    for seed in range(40):
        check_marginals(draw_random_case(seed))


@pytest.mark.parametrize("seed", range(6))
def test_long_logic_and_counting_factors(seed):
    generator = np.random.default_rng(seed)
    case = GraphCase(generator.normal(size=14))
    x, bits = case.select_literals(generator.permutation(14), generator.random(14) < 0.3)
    case.add_constraint(sp.Or(x[:-1], out=x[-1]), bits[:, :-1].any(1) == bits[:, -1])
    tenths = generator.integers(-9, 30, 14)
    sums = bits @ tenths
    case.add_constraint(sp.Linear(x, tenths / 10, 2.3, 6.1), (sums >= 23) & (sums <= 61))
    weights = generator.random(12)
    case.add_constraint(sp.Knapsack(x[:12], weights, 2.5), bits[:, :12] @ weights <= 2.5)
    check_marginals(case)
    check_samples(case)


def test_large_counting_factors_match_closed_forms():
    graph = sp.FactorGraph()
    x, y = graph.binary(np.zeros(1000)), graph.binary(np.zeros((9, 9)))
    graph.add(sp.Linear(x, lower=400, upper=400))
    graph.add(sp.Matching(y))
    result, samples = sp.infer_marginals(graph), sp.draw_samples(graph, 5, seed=0)
    assert result.is_exact and samples.is_exact
    assert result.log_partition == pytest.approx(log(comb(1000, 400) * factorial(9)))
    assert np.allclose(result[x], 0.4) and np.allclose(result[y], 1 / 9)
    assert (samples[x].sum(1) == 400).all() and (samples[y].sum(1) == 1).all()


def test_rounded_weights_are_inexact_but_their_samples_are_feasible():
    generator, graph = np.random.default_rng(0), sp.FactorGraph()
    x, weights = graph.binary(np.zeros(60)), generator.random(60)
    graph.add(sp.Knapsack(x, weights, weights.sum() / 2))
    result = sp.infer_marginals(graph)
    assert not result.is_exact
    assert result.log_partition == pytest.approx(59 * log(2), abs=0.02)  # by symmetry
    assert (sp.draw_samples(graph, 300, seed=0)[x] @ weights <= weights.sum() / 2).all()


@pytest.mark.parametrize(("lower", "upper"), [(0, 1500), (1700, 1700), (2950, 6000), (0, 3100)])
def test_huge_sums_are_close_to_the_binomial_distribution(lower, upper):
    graph, counts = sp.FactorGraph(), np.arange(lower, upper + 1)
    x = graph.binary(np.zeros(6000))
    graph.add(sp.Linear(x, lower=lower, upper=upper))
    result, log_weights = sp.infer_marginals(graph), binom.logpmf(counts, 6000, 0.5) + 6000 * log(2)
    assert not result.is_exact
    assert result.log_partition == pytest.approx(logsumexp(log_weights), abs=0.1)
    assert result[x].sum() == pytest.approx(softmax(log_weights) @ counts, abs=0.5)
    assert np.isin(sp.draw_samples(graph, 2, seed=0)[x].sum(1), counts).all()


def test_expired_time_limit_still_gives_marginals():
    (small, _), (large, x) = build_lattice(3, 0.5), build_lattice(40, 0.5)
    results = sp.infer_marginals([small, large], time_limit=0)
    assert [result.is_exact for result in results] == [True, False]
    assert np.isfinite(results[1].log_partition) and 0.4 < results[1][x].mean() < 0.6


def test_labelled_tree_equals_the_tree_of_summed_labels():
    scores, graphs = (
        np.random.default_rng(0).normal(size=(12, 12, 3)),
        [sp.FactorGraph() for _ in range(2)],
    )
    plain = graphs[0].binary(logsumexp(scores, -1))
    arcs, labels = graphs[1].binary(np.zeros((12, 12))), graphs[1].binary(scores)
    graphs[0].add(sp.Arborescence(plain))
    graphs[1].add(sp.Arborescence(arcs))
    graphs[1].add(sp.ExactlyOne(labels, out=arcs))
    expected, actual = sp.infer_marginals(graphs)
    assert (expected.method, actual.method) == ("dynamic programming", "junction tree")
    assert actual.log_partition == pytest.approx(expected.log_partition)
    expected_labels = expected[plain][..., None] * softmax(scores, -1)
    np.testing.assert_allclose(actual[labels], expected_labels, atol=1e-12)
    frequencies = sp.draw_samples(graphs[1], 2000, seed=0)[labels].mean(0)
    np.testing.assert_allclose(frequencies, expected_labels, atol=0.05)


def test_segmentation_with_a_budget_is_exact():
    graph = sp.FactorGraph()
    x = graph.binary(np.zeros((30, 4, 2)))
    graph.add(sp.Segmentation(x, np.zeros((2, 2))))
    graph.add(sp.Budget(x.reshape(-1), 10))
    counts = np.polynomial.polynomial.polypow([0, 2, 2, 2, 2], 8)
    powers = itertools.accumulate([[0, 2, 2, 2, 2]] * 2, np.convolve, initial=counts)
    result = sp.infer_marginals(graph)
    assert result.is_exact
    assert result.log_partition == pytest.approx(log(sum(power[30] for power in powers)))


def test_conditioning_keeps_within_memory():
    tables = build_model([2] * 64, list_lattice_edges(8, 8), np.random.default_rng(0), 0.02)
    model, is_kept = RegionModel(tables, [], np.zeros(0)), np.ones(128, bool)
    plans = [plan_junction_tree(model, is_kept, 20, UNLIMITED, cells) for cells in (1 << 20, 400)]
    assert len(plans[0].cutset) == 0 < len(plans[1].cutset)
    expected, actual = (np.hstack(plan.compute_beliefs(model, UNLIMITED)) for plan in plans)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_approximation_improves_with_work_and_its_bounds_hold():
    graph, x = build_lattice(14, 1.0)
    exact, errors = sp.infer_marginals(graph), []
    for work in 0.0, 0.2:
        plan = InferencePlan(flatten_graphs([graph]), WorkLimits(0.0, work))
        beliefs, lower, upper = plan.compute_estimate()
        assert not plan.is_exact and lower < exact.log_partition < upper < 1.1 * exact.log_partition
        assert beliefs.log_partition == pytest.approx(exact.log_partition, rel=0.01)
        errors.append(np.abs(plan.lowering.compute_variable_marginals(beliefs) - exact[x]).mean())
    assert errors[1] < errors[0] < 0.01


def test_approximation_finds_both_modes_of_a_ferromagnet():
    graph = sp.FactorGraph()
    x = graph.binary(np.full(100, 0.01))
    graph.add(sp.Table(x[list_lattice_edges(10, 10)], 2 * np.eye(2)))
    plan, exact = (
        InferencePlan(flatten_graphs([graph]), WorkLimits(0.0, 0.3, False)),
        sp.infer_marginals(graph),
    )
    beliefs = plan.compute_estimate().beliefs
    assert not plan.is_exact and 0.7 < exact[x].mean() < 0.75
    np.testing.assert_allclose(
        plan.lowering.compute_variable_marginals(beliefs), exact[x], atol=0.01
    )


def test_importance_sampling_corrects_a_wrong_estimate():
    for seed in range(1, 7):
        tables = draw_model(seed, 7, 12)._replace(constant=1.0)
        tables = restrict_model(tables, tables.unary_scores < np.inf).model
        joint = compute_joint_scores(tables)
        if joint.max() > -np.inf:
            buckets = MiniBuckets(tables, np.arange(tables.variable_count), 1)
            bound, scores = compute_upper_bound(buckets, UNLIMITED)
            wrong = 99.0, np.zeros(len(tables.unary_scores))
            total, marginals = refine_by_sampling(buckets, scores, wrong, 0.04, UNLIMITED)
            assert (
                total == pytest.approx(logsumexp(joint), abs=0.1)
                and logsumexp(joint) < bound + 1e-9
            )
            expected = softmax(joint).reshape(len(joint), -1).sum(1)
            np.testing.assert_allclose(marginals[: len(joint)], expected, atol=0.05)


def test_gibbs_samples_agree_with_belief_propagation():
    graph, x = build_lattice(40, 0.5)
    result, samples = sp.infer_marginals(graph, time_limit=1), sp.draw_samples(graph, 100, seed=0)
    assert not result.is_exact and not samples.is_exact and result.method == "belief propagation"
    assert np.abs(samples[x].mean(0) - result[x]).mean() < 0.045  # sampling alone gives 0.035


def test_second_order_tree_is_approximated_through_its_dynamic_programs():
    generator, graphs = np.random.default_rng(0), [sp.FactorGraph() for _ in range(2)]
    scores, shifts = generator.normal(size=(2, 14, 14))
    arcs = graphs[0].binary(scores), graphs[1].binary(scores + shifts)
    for graph, x in zip(graphs, arcs, strict=True):
        graph.add(sp.Arborescence(x))
    # These sibling scores depend only on the arc, so belief propagation loses nothing.
    siblings = np.broadcast_to((shifts * (1 - np.eye(14)))[:, None], (14, 14, 14))
    graphs[0].add(sp.HeadAutomaton(arcs[0], siblings))
    actual, expected = sp.infer_marginals(graphs)
    assert not actual.is_exact and actual.lower_bound < actual.log_partition
    assert actual.log_partition == pytest.approx(expected.log_partition, abs=1e-3)
    np.testing.assert_allclose(actual[arcs[0]], expected[arcs[1]], atol=1e-4)
    samples = sp.draw_samples(graphs[0], 200, seed=0)
    assert np.abs(samples[arcs[0]].mean(0) - expected[arcs[1]]).max() < 0.12  # of sampling noise
    assert not samples.is_exact and (samples[arcs[0]].sum(1)[:, 1:] == 1).all()


def build_grandparent_graph(node_count, has_tree=True):
    """Return a graph, its arcs, and its log-partition and marginals by enumeration."""
    generator, graph, nodes = np.random.default_rng(0), sp.FactorGraph(), np.arange(node_count)
    scores = generator.normal(size=(node_count, node_count))
    grandparents = generator.normal(size=(node_count,) * 3) / 3
    is_arc = (nodes[:, None] != nodes) & (nodes > 0)
    arcs = graph.binary(np.where(is_arc, scores, -np.inf))
    graph.add(sp.HeadAutomaton(arcs, np.zeros_like(grandparents), grandparents))
    heads = np.array([*itertools.product([0], *(np.delete(nodes, m) for m in nodes[1:]))])
    if has_tree:
        graph.add(sp.Arborescence(arcs))
        ancestors = heads
        for _ in nodes:
            ancestors = np.take_along_axis(heads, ancestors, 1)
        heads = heads[~ancestors.any(1)]
    pair_scores = grandparents[np.take_along_axis(heads, heads, 1), heads, nodes] * (heads > 0)
    totals = (scores[heads, nodes] + pair_scores)[:, 1:].sum(1)
    marginals = np.tensordot(softmax(totals), heads[:, None] == nodes[:, None], 1) * is_arc
    return graph, arcs, logsumexp(totals), marginals


@pytest.mark.parametrize("has_tree", [False, True])
def test_grandparent_scores_are_exact_on_five_nodes(has_tree):
    graph, arcs, log_partition, marginals = build_grandparent_graph(5, has_tree)
    actual = sp.infer_marginals(graph)
    assert actual.is_exact and actual.log_partition == pytest.approx(log_partition)
    np.testing.assert_allclose(actual[arcs], marginals, atol=1e-9)


def test_grandparent_scores_do_not_collapse_the_estimate_to_one_tree():
    graph, arcs, log_partition, marginals = build_grandparent_graph(7)
    actual = sp.infer_marginals(graph)
    assert not actual.is_exact and actual.log_partition == pytest.approx(log_partition, abs=0.2)
    np.testing.assert_allclose(actual[arcs], marginals, atol=0.05)


@pytest.mark.parametrize("has_constraint", [False, True])
def test_batched_examples_equal_separate_graphs(has_constraint):
    def build_graph(scores, mask):
        graph = sp.FactorGraph()
        y = graph.categorical(scores, mask)
        graph.add(sp.Sequence(y, 1 - np.eye(3)))
        if has_constraint:
            graph.add(sp.AtMostOne(y[..., 1]))
        return graph, y

    scores, lengths = np.random.default_rng(0).normal(size=(4, 12, 3)), [12, 1, 5, 7]
    scores[3, 2] = -np.inf
    graph, y = build_graph(scores, np.arange(12) < np.c_[lengths])
    batch = sp.infer_marginals(graph, batched=True)
    assert batch.log_partition[3] == -np.inf and not batch[y][3].any()
    for index, length in enumerate(lengths):
        row_graph, row = build_graph(scores[index, :length], None)
        single = sp.infer_marginals(row_graph)
        assert batch.log_partition[index] == pytest.approx(single.log_partition)
        np.testing.assert_allclose(batch[y][index], np.pad(single[row], ((0, 12 - length), (0, 0))))
    with pytest.raises(ValueError, match="example 3 of graph 0 has no feasible assignment"):
        sp.draw_samples(graph, 2, batched=True)
    scores[3] = 0
    graph.rescore(y, scores)
    samples = sp.draw_samples(graph, 6, seed=1, batched=True)
    assert ((samples[y] >= 0).sum(-1) == lengths).all()
    assert (samples[y] == sp.draw_samples(graph, 6, seed=1, batched=True)[y]).all()
    assert (samples[~y[0, 0, 1]] == (samples[y][:, 0, 0] != 1)).all()


def test_infeasibility_that_propagation_misses():
    result = sp.infer_marginals(build_pigeonhole(5))
    assert result.is_exact and result.log_partition == result.upper_bound == -np.inf


def test_errors_name_the_cause():
    class AnySubset(sp.CustomFactor):
        def best(self, scores):
            return scores > 0

    graph = sp.FactorGraph()
    graph.add(AnySubset(graph.binary(np.zeros(40))))
    with pytest.raises(ValueError, match="custom factor over 40 variables has no sum-product"):
        sp.infer_marginals(graph)
    with pytest.raises(ValueError, match="sample_count must be an integer of at least 1, not 0"):
        sp.draw_samples(graph, 0)


def test_inference_needs_no_torch():
    code = "import structpred as sp, sys; sp.infer_marginals, sp.draw_samples; print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


@pytest.mark.filterwarnings("ignore:.*nothing is observed")
@pytest.mark.parametrize("name", ["Pedigree_11", "Promedus_24", "Segmentation_11"])
def test_reference_answers(shared, name):
    path = shared / "graphs" / "marginals" / f"{name}.uai"
    (graph,) = sp.read(f"{path}.xz", f"{path}.evid")
    result, x = sp.infer_marginals(graph), graph.variables("x")
    log10_partition, fields = (
        np.array(path.with_suffix(f".uai.{task}").read_text().split()[1:], float)
        for task in ("PR", "MAR")
    )
    assert result.log_partition / log(10) == pytest.approx(log10_partition[0], rel=1e-5)
    position = 1
    for row in result[x]:
        count = int(fields[position])
        np.testing.assert_allclose(row[:count], fields[position + 1 :][:count], atol=1e-5)
        position += count + 1


@pytest.mark.parametrize("reward", [1e6, 1e9])
def test_huge_rewards_on_incompatible_arcs_are_no_constraints(reward):
    scores = np.zeros((8, 8))
    scores[1, 2] = scores[2, 1] = reward
    graph = sp.FactorGraph()
    x = graph.binary(scores)
    graph.add(sp.Arborescence(x))
    expected = sp.infer_marginals(graph)
    graph.add(sp.Or(graph.binary([0.0])))
    actual = sp.infer_marginals(graph)
    assert actual.log_partition == pytest.approx(expected.log_partition, abs=1e-5, rel=0)
    np.testing.assert_allclose(actual[x], expected[x], atol=1e-6)


def test_masks_of_the_lowest_float_are_feasible():
    graph = sp.FactorGraph()
    y = graph.categorical(np.full((3, 2), np.finfo(float).min))
    graph.add(sp.Sequence(y, np.zeros((2, 2))))
    np.testing.assert_allclose(sp.infer_marginals(graph)[y], 0.5)
