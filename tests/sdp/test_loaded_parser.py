from pathlib import Path

import numpy as np
import pytest

import sdp
import structpred as sp
from sdp import InputError, Sentence
from sdp.graph_parser.decoding.factor_graph import DecodingGraph
from sdp.graph_parser.pruning_report import evaluate_pruners
from sdp.graphs import align_corpora


@pytest.fixture(scope="module")
def parser(joint_model):
    return sdp.load(joint_model)


def test_parses_keep_the_input_but_never_its_arcs(parser, dev_corpus):
    gold = dev_corpus["roles"]
    parsed = parser.parse(gold, "syntactic")
    assert [graph.sentence for graph in parsed] == [graph.sentence for graph in gold]
    assert parsed == parser.parse([graph.sentence for graph in gold], "syntactic")
    assert sdp.evaluate(dev_corpus["syntactic"], parsed)["with_tops"]["LF"] > 0.9


def test_batched_and_single_sentence_parses_are_equal(parser, dev_corpus):
    sentences = dev_corpus["roles"][:10]
    assert parser.parse(sentences) == [parser.parse([each])[0] for each in sentences]
    assert parser.parse([]) == []


def test_ungrammatical_input_satisfies_the_constraints(parser):
    shuffled_sentence = Sentence(
        ["will", "find", "poet", "poet", "the", "the"], ["MD", "VB", *["NN", "DT"] * 2]
    )
    assert sdp.check([shuffled_sentence], parser).summarize_rows()["violations"] == 0


def test_a_model_of_tagged_data_parses_untagged_sentences(parser, dev_corpus, recwarn):
    gold = dev_corpus["syntactic"]
    parsed = parser.parse([graph.sentence.forms for graph in gold], "syntactic")
    assert sdp.evaluate(gold, parsed)["with_tops"]["LF"] > 0.9
    assert not recwarn


def test_invalid_sentences_raise(parser):
    model_without_tag_dropout = sdp.load(Path(__file__).parents[1] / "compatibility/models/graph-1")
    with pytest.raises(InputError, match="sentence 7 has no part-of-speech tags"):
        model_without_tag_dropout.parse(
            [Sentence(["a", "b"], ["DT", "_"]), Sentence(["no", "tags"], id="7")]
        )
    with pytest.raises(InputError, match="over 2,000 tokens"):
        sdp.check([Sentence(["a"] * 2001, ["DT"] * 2001)], parser)


def test_another_tag_set_gets_a_warning(parser):
    with pytest.warns(UserWarning, match=r"most tags \(DET NOUN\) are unknown"):
        parser.parse([Sentence(["the", "poet"], ["DET", "NOUN"])])


def test_check_agrees_and_dumps_equivalent_graphs(parser, dev_corpus, tmp_path):
    report = sdp.check(dev_corpus["roles"], parser, sample=4, solver="exact", dump=tmp_path)
    summary = report.summarize_rows()
    assert [summary[key] for key in ("sentences", "agree", "certified", "violations")] == [
        4,
        4,
        4,
        0,
    ]
    for kind in ("cut", "uncut"):
        graphs = [sp.read(path)[0] for path in tmp_path.glob(f"*.{kind}.fg")]
        scores = sorted(solution.score for solution in sp.solve(graphs, "exact"))
        assert scores == pytest.approx(sorted(row.score for row in report.rows), abs=1e-5)


def test_check_detects_unsound_label_elimination(joint_model, dev_corpus, monkeypatch):
    parser = sdp.load(joint_model, constraints=dict.fromkeys(dev_corpus, ()))

    def eliminate_top_labels(scores, deterministic):
        is_kept = scores.label > -1e30
        is_kept[scores.candidates.head == 0] = False
        return is_kept

    monkeypatch.setattr(
        "sdp.graph_parser.decoding.factor_graph.eliminate_dominated_labels", eliminate_top_labels
    )
    report = sdp.check(dev_corpus["roles"][:1], parser)
    assert report.summarize_rows()["agree"] == 0
    assert not report.is_sound
    assert report.summarize_rows()["max_gap"] > 0
    assert "- semantic 0 ->" in str(report)


def test_check_detects_dropped_nonnegative_arcs(monkeypatch):
    parser, sentences = sdp.load(constraints={"dm": []}), [["Dogs", "bark", "."]]
    assert sdp.check(sentences, parser).summarize_rows()["agree"] == 1
    monkeypatch.setattr(
        "sdp.graph_parser.network.parser_network._select_nonnegative_arcs", lambda *_: np.arange(0)
    )
    report = sdp.check(sentences, parser)
    assert (report.summarize_rows()["agree"], report.is_sound) == (0, False)


def test_a_list_of_texts_raises_with_a_hint(parser):
    with pytest.raises(TypeError, match="use parse_texts"):
        parser.parse(["Dogs bark.", "Cats meow."])


def test_check_counts_violations(joint_model, dev_corpus, monkeypatch):
    # The connectivity search would replace the invalid assignment.
    parser = sdp.load(joint_model, constraints={task: [] for task in dev_corpus})

    def build_unconstrained_graph(scores, deterministic):
        scores.label[:, 1] += 100
        return DecodingGraph(scores, scores.label > 50, deterministic & False)

    monkeypatch.setattr(DecodingGraph, "build_tight", build_unconstrained_graph)
    assert sdp.check(dev_corpus["roles"][:1], parser).summarize_rows()["violations"] > 0


def test_the_pruner_has_high_recall_and_drops_many_arcs(parser, dev_corpus):
    (report,) = evaluate_pruners(parser, align_corpora({"roles": dev_corpus["roles"]})).values()
    assert report.recall > 0.99
    assert report.kept_fraction < 0.6
