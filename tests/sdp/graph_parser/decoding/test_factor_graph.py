import numpy as np
import pytest

import structpred as sp
from sdp.graph_parser.decoding.factor_graph import DecodingGraph
from sdp.graph_parser.decoding.tables import build_joint_tables


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(
    ("task_count", "word_count", "label_count", "arc_count"),
    [(1, 3, 3, 5), (2, 3, 2, 7), (3, 2, 2, 6), (4, 2, 2, 7)],
)
def test_both_encodings_match_brute_force(
    oracle, task_count, word_count, label_count, arc_count, ties
):
    for seed in range(12):
        scores, deterministic = oracle.generate_scores(
            seed, task_count, word_count, label_count, arc_count, ties=ties
        )
        optimum = max(
            oracle.compute_score(scores, deterministic, assignment)
            for assignment in oracle.enumerate_assignments(scores)
        )
        for build_graph, solver in (
            (DecodingGraph.build_tight, "exact"),
            (DecodingGraph.build_reference, "cpsat"),
        ):
            decoding_graph = build_graph(scores, deterministic)
            solution = sp.solve(decoding_graph.graph, solver)
            assert solution.score == pytest.approx(optimum, abs=1e-6)
            assignment = decoding_graph.extract_assignment(solution)
            assert oracle.compute_score(scores, deterministic, assignment) == pytest.approx(
                optimum, abs=1e-6
            )


@pytest.mark.parametrize("strength", [0.05, 0.4])
@pytest.mark.parametrize("task_count", [1, 2, 3, 4])
def test_dead_end_elimination_preserves_the_optimum_of_larger_graphs(oracle, task_count, strength):
    for seed in range(12):
        scores, deterministic = oracle.generate_scores(
            seed, task_count, 4, 4, 9 * task_count, strength, margin=seed % 3
        )
        optimum = sp.solve(
            DecodingGraph.build_reference(scores, deterministic).graph, "cpsat"
        ).score
        decoding_graph = DecodingGraph.build_tight(scores, deterministic)
        assert sp.solve(decoding_graph.graph, "exact").score == pytest.approx(optimum, abs=1e-6)
        rounded = sp.solve(decoding_graph.graph, "ad3")
        true_score = oracle.compute_score(
            scores, deterministic, decoding_graph.extract_assignment(rounded)
        )
        assert true_score == pytest.approx(rounded.score, abs=1e-6)
        assert rounded.bound >= optimum - 1e-6


@pytest.mark.parametrize("task_count", [3, 4])
def test_tables_stay_far_below_the_product_of_the_label_sets(oracle, task_count):
    scores, deterministic = oracle.generate_scores(
        0, task_count, word_count=5, label_count=50, arc_count=20 * task_count, strength=0.1
    )
    cell_count = sum(
        len(table.pair)
        for table in build_joint_tables(
            scores, DecodingGraph.build_tight(scores, deterministic).choices
        )
    )
    assert 0 < cell_count / 20 < 51**3 / 200


def test_a_positive_predicate_keeps_its_best_negative_arc(oracle):
    scores, deterministic = oracle.generate_scores(0, word_count=3, label_count=1, arc_count=6)
    scores.label[:], scores.arc[:], scores.predicate[:] = 0, [-2, -1, -2, -1, 1, 1], [1.5, 0.5, -3]
    decoding_graph = DecodingGraph.build_tight(scores, np.zeros_like(deterministic))
    assert decoding_graph.extract_assignment(sp.solve(decoding_graph.graph)).tolist() == [
        -1,
        0,
        -1,
        -1,
        -1,
        -1,
    ]
