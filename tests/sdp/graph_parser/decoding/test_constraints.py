from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pytest

import structpred as sp
from sdp.checking import is_constraint_satisfied
from sdp.graph_parser.decoding import connected_search, constrained, reconnection
from sdp.graph_parser.decoding.connected_search import search_connected_graphs
from sdp.graph_parser.decoding.constraints import ConstraintFlags
from sdp.graph_parser.decoding.factor_graph import DecodingGraph
from sdp.graph_parser.parts import OFF, CandidateArcs, HigherOrderScores, PartScores

CONSTRAINT_NAMES = ["one_top", "acyclic", "connected", "reachable", "tree"]
CONSTRAINT_SETS = [
    names for size in (1, 2, 3) for names in combinations(CONSTRAINT_NAMES[:4], size)
] + [("tree",)]


def generate_rooted_scores(seed, constraints, word_count, arc_count, sentence_count=1):
    """Return random scores for each task's candidates, which include a chain from the root."""
    random = np.random.default_rng(seed)
    constraint_flags = ConstraintFlags.build_from_names(constraints)
    pairs = [
        (h, d)
        for h in range(word_count + 1)
        for d in range(1, word_count + 1)
        if h not in (d, d - 1)
    ]
    rows = []
    for task, sentence in np.ndindex(len(constraints), sentence_count):
        chain = [(d - 1, d) for d in range(1, word_count + 1)]
        fallback_arcs = chain[
            : word_count
            if constraint_flags.reachable[task]
            else int(constraint_flags.one_top[task])
        ]
        pairs_of_graph = chain + [
            pairs[i] for i in random.permutation(len(pairs))[: arc_count - word_count]
        ]
        rows += [(task, sentence, *pair, pair in fallback_arcs) for pair in sorted(pairs_of_graph)]
    *columns, is_fallback = np.array(rows).T
    candidates = CandidateArcs(
        *columns, (len(constraints), sentence_count, word_count + 1), is_fallback > 0
    )
    higher_order = []
    if len(constraints) == 2:
        key = candidates.compute_word_pair_keys()
        parallel_arcs = np.argwhere(
            (key[:, None] == key) & (candidates.task[:, None] < candidates.task)
        )
        labelled = np.pad(random.normal(size=(len(parallel_arcs), 1)), [(0, 0), (0, 1)]).astype("f")
        unlabelled = random.normal(size=len(parallel_arcs))
        higher_order = [
            HigherOrderScores(
                (0, 1), False, parallel_arcs, np.array([[0, 1]]), unlabelled, labelled
            )
        ]
    draws = (
        random.normal(size=shape)
        for shape in (np.prod(candidates.shape), len(candidates), (len(candidates), 2))
    )
    return (
        PartScores(candidates, *draws, higher_order),
        np.array([[True, False]] * len(constraints)),
        constraint_flags,
    )


def is_feasible(scores, constraints, assignment):
    candidates = scores.candidates
    endpoints = np.column_stack([candidates.head, candidates.dependent])
    is_selected = np.array(assignment) != OFF
    return all(
        is_constraint_satisfied(
            name,
            endpoints[is_selected & (candidates.graph == graph)].tolist(),
            candidates.shape[2] - 1,
        )
        for graph in np.unique(candidates.graph)
        for name in constraints[graph // candidates.shape[1]]
    )


def decode_scores(
    scores, deterministic, constraint_flags, solver="exact", build_graph=DecodingGraph.build_tight
):
    solve = partial(sp.solve, solver=solver)
    return constrained.decode_with_constraints(
        scores, deterministic, constraint_flags, solve, build_graph
    )


@pytest.mark.parametrize(
    "constraints", [[names] for names in CONSTRAINT_SETS] + [[("tree",), ("acyclic",)]]
)
def test_constrained_decoding_matches_brute_force(oracle, constraints):
    word_count, arc_count = (4, 7) if len(constraints) == 1 else (2, 4)
    for seed in range(4):
        scores, deterministic, constraint_flags = generate_rooted_scores(
            seed, constraints, word_count, arc_count
        )
        score = partial(oracle.compute_score, scores, deterministic)
        ranked = sorted(oracle.enumerate_assignments(scores), key=score, reverse=True)
        expected = next(
            assignment for assignment in ranked if is_feasible(scores, constraints, assignment)
        )
        for method in (
            ("exact", DecodingGraph.build_tight),
            ("cpsat", DecodingGraph.build_reference),
        ):
            assignment = decode_scores(scores, deterministic, constraint_flags, *method).assignment
            assert is_feasible(scores, constraints, assignment)
            assert score(assignment) == pytest.approx(score(expected), abs=1e-6)


@pytest.mark.parametrize("rounds", [0, 30], ids=["repaired", "solved"])
@pytest.mark.parametrize("names", CONSTRAINT_SETS)
def test_a_batch_of_larger_graphs_is_valid(names, rounds, monkeypatch):
    monkeypatch.setattr(constrained, "_MAX_ROUNDS", rounds)
    scores, deterministic, constraint_flags = generate_rooted_scores(
        1, [names, names], word_count=12, arc_count=30, sentence_count=4
    )
    scores = replace(scores, arc=scores.arc - np.array([0, 1, 2, 3])[scores.candidates.sentence])
    assert not is_feasible(
        scores,
        [names, names],
        decode_scores(scores, deterministic, ConstraintFlags.build_from_names([(), ()])).assignment,
    )
    assignment = decode_scores(scores, deterministic, constraint_flags, "ad3").assignment
    assert is_feasible(scores, [names, names], assignment)
    assert np.bincount(scores.candidates.predicate[assignment == 0]).max() == 1


@pytest.mark.parametrize(
    ("arcs", "expected"),
    [
        ([(0, 1), (1, 2), (1, 3)], CONSTRAINT_NAMES),
        ([(0, 1), (1, 2), (2, 3), (3, 2)], ["one_top", "connected", "reachable"]),
        ([(0, 1), (0, 2), (2, 3)], ["acyclic", "reachable"]),
        ([(0, 1), (2, 1)], ["one_top", "acyclic", "connected"]),
        ([], ["acyclic", "connected"]),
    ],
)
def test_constraint_definitions(arcs, expected):
    assert [name for name in CONSTRAINT_NAMES if is_constraint_satisfied(name, arcs, 3)] == expected


def generate_arc_scores(seed, names, word_count, arc_count, shift):
    """Return the scores of a first-order model that was trained with cross-entropy."""
    scores, *rules = generate_rooted_scores(seed, [names], word_count, arc_count)
    return replace(scores, predicate=0 * scores.predicate, arc=scores.arc - shift), *rules


@pytest.mark.parametrize("names", [("connected",), ("one_top", "connected")])
def test_the_connected_search_matches_cpsat(oracle, names):
    for seed in range(24):
        word_count, arc_count = 3 + seed % 10, 5 + seed % 10 + seed
        scores, deterministic, flags = generate_arc_scores(
            seed, names, word_count, arc_count, shift=seed % 4 * 0.6
        )
        if seed % 3 == 0:  # ties, and components without a candidate between them
            is_kept = (scores.candidates.head == 0) | (np.arange(len(scores.arc)) % 2 == 0)
            scores = replace(scores, arc=scores.arc.round(), label=scores.label.round())
            scores = scores.select_arcs(np.flatnonzero(is_kept))
        actual, graphs = np.full(len(scores.arc), OFF), np.array([0])
        _, is_optimal = search_connected_graphs(
            scores, deterministic, flags.one_top, graphs, actual
        )
        expected = decode_scores(
            scores, deterministic, flags, "cpsat", DecodingGraph.build_reference
        ).assignment
        score = partial(oracle.compute_score, scores, deterministic)
        assert is_optimal.all() and is_feasible(scores, [names], actual)
        assert score(actual) == pytest.approx(score(expected), abs=1e-6)


def test_the_work_limit_leaves_a_valid_graph_or_constraint_generation(oracle, monkeypatch):
    names = "one_top", "connected"
    scores, deterministic, flags = generate_arc_scores(0, names, 12, 30, shift=1.5)
    solve = partial(sp.solve, solver="exact")
    arguments = scores, deterministic, flags, solve, DecodingGraph.build_tight
    searched = constrained.decode_with_constraints(*arguments, "optimal")
    monkeypatch.setattr(connected_search, "_MAX_WORK", 0)
    generated = constrained.decode_with_constraints(*arguments, "optimal")
    limited = constrained.decode_with_constraints(*arguments, "best")
    assert is_feasible(scores, [names], limited.assignment) and not limited.is_search_complete
    assert (list(searched.searched_graphs), list(generated.searched_graphs)) == ([0], [])
    score = partial(oracle.compute_score, scores, deterministic)
    assert score(generated.assignment) == pytest.approx(score(searched.assignment))


def generate_joint_scores(seed, constraints):
    """Return the scores of a joint model that was trained with cross-entropy."""
    scores, *rules = generate_rooted_scores(seed, constraints, word_count=10, arc_count=40)
    return replace(scores, predicate=0 * scores.predicate, arc=scores.arc - 2), *rules


def test_conditioned_scores_equal_the_objectives_differences(oracle):
    scores, deterministic, _ = generate_joint_scores(0, [(), ()])
    score = partial(oracle.compute_score, scores, np.zeros_like(deterministic))
    assignment = np.random.default_rng(0).integers(OFF, 2, len(scores.arc))
    conditioned = reconnection.condition_scores(scores, assignment)
    for arc, label in np.ndindex(scores.label.shape):
        with_arc, without_arc = assignment.copy(), assignment.copy()
        with_arc[arc], without_arc[arc] = label, OFF
        actual = conditioned.arc[arc] + conditioned.label[arc, label]
        assert actual == pytest.approx(score(with_arc) - score(without_arc), abs=1e-5)


@pytest.mark.parametrize("names", [("one_top", "connected"), ("one_top",), ()])
def test_joint_decoding_ends_with_the_search_and_needs_no_repair(oracle, monkeypatch, names):
    monkeypatch.setattr(constrained, "_FAST_ROUNDS", 1)
    constraints, search_count = [("one_top", "connected"), names], 0
    for seed in range(6):
        scores, deterministic, flags = generate_joint_scores(seed, constraints)
        solve = partial(sp.solve, solver="ad3")
        arguments = scores, deterministic, flags, solve, DecodingGraph.build_tight
        searched = constrained.decode_with_constraints(*arguments, "best")
        repaired = constrained.decode_with_constraints(*arguments, "none", is_fast=True)
        score = partial(oracle.compute_score, scores, deterministic)
        assert is_feasible(scores, constraints, searched.assignment)
        assert not len(searched.repaired_sentences)
        assert score(searched.assignment) >= score(repaired.assignment) - 1e-9
        assert searched.is_search_complete == (not len(repaired.repaired_sentences))
        search_count += not searched.is_search_complete
    assert search_count
