"""`sdp.check` must reject a decoder whose assignment was changed after it was solved."""

import random
from dataclasses import replace

import numpy as np
import pytest

import sdp
from sdp.graph_parser import targets
from sdp.graph_parser.decoding import constrained, reconnection
from sdp.graph_parser.decoding.factor_graph import DecodingGraph
from sdp.graph_parser.parts import OFF

SENTENCES = [["Dogs", "chase", "cats", "."], ["She", "wants", "to", "leave", "."]]


def remove_all_arcs(assignment, scores):
    assignment[:] = OFF


def remove_one_arc(assignment, scores):
    assignment[np.flatnonzero(assignment != OFF)[-1]] = OFF


def use_second_best_label(assignment, scores):
    arc = np.flatnonzero(assignment != OFF)[-1]
    assignment[arc] = next(
        label for label in np.argsort(-scores.label[arc]) if label != assignment[arc]
    )


def swap_labels(assignment, scores):
    first, second = np.flatnonzero(assignment != OFF)[-2:]
    assignment[[first, second]] = assignment[[second, first]]


def use_forbidden_label(assignment, scores):
    assignment[np.flatnonzero(assignment != OFF)[-1]] = 0  # the top label


def assert_rejected(report):
    summary = report.summarize_rows()
    assert (summary["agree"], summary["certified"], report.is_sound) == (0, 0, False)


@pytest.mark.parametrize(
    "mutate",
    [remove_all_arcs, remove_one_arc, use_second_best_label, swap_labels, use_forbidden_label],
)
def test_a_mutated_assignment_is_rejected(mutate):
    parser = sdp.load()
    assert sdp.check(SENTENCES, parser).summarize_rows()["agree"] == 2
    decode = parser.decode_scores

    def decode_and_mutate(scores, solver="ad3"):
        decoded = decode(scores, solver)
        mutate(decoded.assignment, scores)
        return decoded

    parser.decode_scores = decode_and_mutate
    report = sdp.check(SENTENCES, parser)
    assert_rejected(report)
    assert all(row.score < row.cpsat_score and row.differing for row in report.rows)


def test_a_fault_that_both_sides_share_is_rejected(monkeypatch):
    """Their arcs are equal, so only rescoring shows it."""
    extract_assignment = DecodingGraph.extract_assignment

    def extract_mutated_assignment(decoding_graph, solution):
        assignment = extract_assignment(decoding_graph, solution)
        remove_one_arc(assignment, None)
        return assignment

    monkeypatch.setattr(DecodingGraph, "extract_assignment", extract_mutated_assignment)
    report = sdp.check(SENTENCES, sdp.load(constraints={"dm": ["one_top"]}))
    assert_rejected(report)
    assert not any(row.differing for row in report.rows)


def test_an_arc_that_is_lost_in_building_the_graph_is_a_violation(monkeypatch):
    build_graphs = targets.build_graphs

    def build_mutated_graphs(batch, task):
        return [replace(graph, arcs=graph.arcs[1:]) for graph in build_graphs(batch, task)]

    monkeypatch.setattr(targets, "build_graphs", build_mutated_graphs)
    report = sdp.check(SENTENCES)
    assert (report.summarize_rows()["violations"], report.is_sound) == (2, False)


def test_the_connected_search_is_checked_too(monkeypatch):
    parser = sdp.load(constraints={"dm": ["one_top", "connected"]})
    words = ["the", "dogs", "bark", ";", "cats", "purr", "yes", "fish"]
    shuffled = [random.Random(seed).sample(words, len(words)) for seed in range(30)]
    scores = parser.score_sentences(list(map(sdp.Sentence, shuffled)))
    sentences = [shuffled[graph] for graph in parser.decode_scores(scores).searched_graphs[:2]]
    summary = sdp.check(sentences, parser).summarize_rows()
    assert (summary["agree"], summary["certified"], summary["violations"]) == (2, 2, 0)
    search = reconnection.search_connected_graphs

    def search_with_fewer_labels(scores, *arguments):
        is_best = scores.label == scores.label.max(axis=1, keepdims=True)
        is_hidden = is_best & (scores.candidates.head > 0)[:, None]
        return search(replace(scores, label=np.where(is_hidden, -np.inf, scores.label)), *arguments)

    monkeypatch.setattr(reconnection, "search_connected_graphs", search_with_fewer_labels)
    assert not sdp.check(sentences, parser).is_sound


def test_the_search_of_a_joint_model_claims_no_proof(joint_model, dev_corpus, monkeypatch):
    monkeypatch.setattr(constrained, "_FAST_ROUNDS", 0)
    parser = sdp.load(joint_model, constraints={task: ["connected"] for task in dev_corpus})
    forms = [graph.sentence.forms for graph in next(iter(dev_corpus.values()))]
    shuffled = [random.Random(0).sample(words, len(words)) for words in forms]
    scores = parser.score_sentences(list(map(sdp.Sentence, shuffled)))
    sentences = [shuffled[graph] for graph in parser.decode_scores(scores).searched_graphs[:2]]
    report = sdp.check(sentences, parser)
    assert report.is_sound
    assert [(row.certified, row.bound >= row.cpsat_score) for row in report.rows] == [
        (False, True)
    ] * 2
