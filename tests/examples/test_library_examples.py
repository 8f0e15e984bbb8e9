"""The library's examples give the right answers, by enumeration where that is possible."""

import runpy
from itertools import combinations, permutations, product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import structpred as sp


def load_example(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / f"examples/{name}.py")))


@pytest.mark.parametrize("loss", ["hinge_loss", "sparsemap_loss"])
def test_role_labelling_learns(loss):
    before, after = load_example("role_labelling").main(getattr(sp.nn, loss))
    assert before < 0.3
    assert after > 0.95


def test_role_labelling_keeps_its_constraints_and_ignores_padding():
    example = load_example("role_labelling")
    torch.manual_seed(0)
    model, (tokens, _) = example.Labeller(), example.generate_batch(np.random.default_rng(0), 6)
    model.start_scorer.bias.data += 1  # makes every span's score positive
    graph, x = model(tokens)
    for row, assignment in zip(tokens, sp.solve(graph, "exact")[x], strict=True):
        single_graph, z = model(row[None, row > 0])
        spans = np.argwhere(assignment)
        assert spans.tolist() == np.argwhere(sp.solve(single_graph, "exact")[z][0]).tolist()
        assert sorted(spans[:, 2]) == [0, 1, 2]
        assert (spans[:-1, 0] + spans[:-1, 1] < spans[1:, 0]).all()


def test_a_relation_corrects_an_entitys_type():
    example = load_example("entities_and_relations")
    assert example.create_scores()[0][2].argmax() == example.TYPES.index("person")
    assert example.main() == [
        "Ada is a person",
        "Acme is a company",
        "Washington is a place",
        "Ada works for Acme",
        "Ada lives in Washington",
    ]


def test_second_order_scores_move_an_attachment():
    assert load_example("dependency_trees").main() == ([2, 0, 4, 2, 6, 4], [2, 0, 4, 2, 6, 2])


def test_coreference_finds_the_best_partition():
    example = load_example("coreference")
    clusters, score = example.main()
    linked = [
        [cluster_of[a] == cluster_of[b] for a, b in example.PAIRS]
        for cluster_of in product(range(5), repeat=5)
    ]
    assert score == pytest.approx((np.array(linked) @ example.SCORES).max())
    assert clusters == [["Bill Clinton", "he"], ["Hillary Clinton", "Clinton", "she"]]


def test_matching_ranks_permutations():
    example = load_example("matching")
    (ranked, soft), scores = example.main(), example.generate_scores()
    totals = [scores[range(6), order].sum() for order in permutations(range(6))]
    assert ranked == pytest.approx(sorted(totals, reverse=True)[:3])
    assert np.append(soft.sum(0), soft.sum(1)) == pytest.approx(1)
    assert 6 < np.count_nonzero(soft) < 24


def test_denoising_removes_most_errors():
    status, before, after = load_example("grid_denoising").main()
    assert status == "optimal"
    assert after < before / 3


def test_the_summary_is_the_best_that_fits():
    example = load_example("summarisation")
    (summary, score), (weights, incidence) = example.main(), example.extract_concepts()
    subsets = np.array(list(product([0, 1], repeat=len(example.SENTENCES))))
    lengths = subsets @ [len(sentence.split()) for sentence in example.SENTENCES]
    totals = (subsets @ incidence.T > 0) @ weights - 0.01 * lengths
    assert score == pytest.approx(totals[lengths <= example.BUDGET].max())
    assert 0 < len(" ".join(summary).split()) <= example.BUDGET


def test_the_custom_factor_gives_the_best_shifts():
    example = load_example("custom_factor")
    schedules = [
        np.repeat(order, np.diff([0, *cuts, 10]))
        for order, cuts in product(permutations(range(3)), combinations(range(1, 10), 2))
    ]
    best = max(schedules, key=lambda schedule: example.generate_scores()[schedule, range(10)].sum())
    assert example.main().argmax(0).tolist() == best.tolist()
