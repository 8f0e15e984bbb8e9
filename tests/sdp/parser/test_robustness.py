"""End-to-end tests of known failure modes: unseen tags, rare labels, moved models, huge inputs."""

import shutil
import tracemalloc

import pytest

import sdp
from sdp import Graph, Sentence
from sdp.encoders.vectors import read_vectors


def test_a_word_with_an_unseen_tag_is_still_attached(joint_model, dev_corpus):
    parser, attached_count = sdp.load(joint_model), 0
    for gold in dev_corpus["syntactic"]:
        sentence = gold.sentence
        retagged = Sentence(sentence.forms, ["NEW", *sentence.tags[1:]])
        (graph,) = parser.parse(retagged, "syntactic")
        attached_count += any(arc.dependent == 1 for arc in graph.arcs)
    assert attached_count >= 0.9 * len(dev_corpus["syntactic"])


def test_a_label_seen_once_is_predicted_as_itself(tmp_path, tiny):
    graphs = [Graph(Sentence(["a", word]), [(1, 2, f"to:{word}")], [1]) for word in "bcd"]
    parser = sdp.train(graphs, out=tmp_path, epochs=40, quiet=True, word_dropout=0, **tiny)
    assert parser.parse(graphs) == graphs


def test_a_moved_model_parses_as_before(joint_model, dev_corpus, tmp_path, monkeypatch):
    expected = sdp.load(joint_model).parse_all(dev_corpus["roles"])
    shutil.copytree(joint_model, tmp_path / "another name")
    monkeypatch.chdir(tmp_path)
    assert sdp.load("another name").parse_all(dev_corpus["roles"]) == expected


@pytest.mark.parametrize("variant", ["graph", "transition"])
def test_a_huge_token_costs_what_a_long_word_does(variant, request):
    parser = sdp.load(request.path.parents[2] / f"compatibility/models/{variant}-1")
    sentences = [
        Sentence(["the", "x" * size], ["DT", "NN"], ["the", "x"]) for size in (100, 100_000)
    ]
    short, huge = (parser.vocabulary.encode_sentences([each], parser.device) for each in sentences)
    assert [getattr(part, "shape", 0) for part in huge] == [getattr(p, "shape", 0) for p in short]
    assert parser.parse(sentences)[1].sentence == sentences[1]


def test_a_large_vector_file_is_not_held_in_memory(tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text("".join(f"w{number}{' 0.25' * 100}\n" for number in range(20_000)))
    tracemalloc.start()
    vectors, (_, peak) = read_vectors(path, {"w7"}), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert list(vectors) == ["w7"] and peak < path.stat().st_size / 10
