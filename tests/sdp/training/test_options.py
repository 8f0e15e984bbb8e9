"""Encoders, scorers, losses, constraints and frames, through training and parsing."""

from dataclasses import replace
from pathlib import Path

import pytest

import sdp
from sdp import Graph, InputError, Sentence
from sdp.checking import is_constraint_satisfied
from sdp.graph_parser.decoding import constrained
from sdp.graph_parser.inventory import iterate_rooted_arcs


@pytest.fixture
def train(tmp_path, tiny):
    def train(corpora, **options):
        return sdp.train(corpora, out=tmp_path / "model", quiet=True, **(tiny | options))

    return train


@pytest.mark.parametrize(
    ("variant", "scorer", "loss"),
    [
        ("basic", "biaffine", "hinge"),
        ("freda1", "mlp", "cross-entropy"),
        ("shared3", "biaffine", "cross-entropy"),
        ("shared3", "mlp", "hinge"),
    ],
)
def test_the_options_combine(train, train_corpus, dev_corpus, variant, scorer, loss):
    corpora = {task: train_corpus[task][:200] for task in ("semantic", "syntactic")}
    parser = train(
        corpora,
        **{"variant": variant, "scorer": scorer, "loss": loss, "epochs": 6, "lemma_size": 4},
        higher_order={"semantic": ["siblings", "coparents"]},
        constraints={"semantic": ["one_top", "acyclic", "connected"], "syntactic": ["tree"]},
    )
    for task, graphs in parser.parse_all(dev_corpus["roles"]).items():
        assert sdp.evaluate(dev_corpus[task], graphs)["with_tops"]["LF"] > 0.85
    reversed_sentences = [
        Sentence(s.forms[::-1], s.tags[::-1], s.lemmas[::-1])
        for s in (graph.sentence for graph in dev_corpus["roles"][:3])
    ]
    summary = sdp.check(reversed_sentences, parser, solver="exact").summarize_rows()
    assert summary["violations"] == 0
    assert summary["agree"] + summary["verdicts"].get("repaired", 0) == 3
    with pytest.raises(InputError, match="has no lemmas"):
        parser.parse([Sentence(["the", "poet"], ["DT", "NN"])])


@pytest.mark.parametrize("name", ["one_top", "acyclic", "connected", "reachable", "tree"])
def test_any_model_takes_any_constraint_on_any_input(joint_model, name):
    parser = sdp.load(joint_model, constraints={"roles": [name], "semantic": [name]})
    ungrammatical_sentences = [
        Sentence(["the", "find", "."] * n, ["DT", "VB", "."] * n) for n in (1, 2, 9)
    ]
    for graph in parser.parse([*ungrammatical_sentences, Sentence(["."], ["."])], "roles"):
        assert is_constraint_satisfied(
            name, [arc[:2] for arc in iterate_rooted_arcs(graph)], len(graph.sentence)
        )


@pytest.mark.parametrize(
    ("constraints", "message"), [({"x": ["tree"]}, "no task x"), ({"roles": ["trees"]}, "'tree'")]
)
def test_unknown_constraints_raise(joint_model, constraints, message):
    with pytest.raises(InputError, match=message):
        sdp.load(joint_model, constraints=constraints)


def test_a_repair_gets_a_warning(joint_model, dev_corpus, monkeypatch):
    monkeypatch.setattr(constrained, "_MAX_ROUNDS", 0)
    with pytest.warns(UserWarning, match="sentence 1-1: .* valid, but may not be optimal"):
        sdp.load(joint_model, constraints={"roles": ["tree"]}).parse(dev_corpus["roles"][:1])


def test_frames_several_labels_and_confidences(train, train_corpus, dev_corpus):
    def add_frames_and_labels(graph):
        pairs = zip(graph.sentence.lemmas, graph.sentence.tags, strict=True)
        frames = [{"VB": f"{lemma}.01", "DT": "q"}.get(tag, "_") for lemma, tag in pairs]
        parallel_arcs = [
            (head, dependent, "x") for head, dependent, k in graph.arcs if k == "theme"
        ]
        return replace(graph, arcs=[*graph.arcs, *parallel_arcs], frames=frames)

    parser = train({"t": list(map(add_frames_and_labels, train_corpus["roles"]))}, epochs=8)
    gold = list(map(add_frames_and_labels, dev_corpus["roles"]))
    parsed = parser.parse(gold)
    assert [graph.frames for graph in parsed] == [graph.frames for graph in gold]
    assert sdp.evaluate(gold, parsed)["with_tops"]["FF"] > 0.9
    for graph in parsed:
        assert graph.confidences.keys() == {arc[:2] for arc in iterate_rooted_arcs(graph)}
        assert all(0 < confidence <= 1 for confidence in graph.confidences.values())
    unseen_sentence = Sentence(["the", "poet", "will", "zorb", "."], ["DT", "NN", "MD", "VB", "."])
    assert parser.parse([unseen_sentence])[0].frames == ("q", "_", "_", "zorb.01", "_")


def test_each_layer_of_conllu_gets_its_constraint(train, train_corpus, tmp_path):
    def convert_to_layer(task, name):
        return [Graph(g.sentence, g.arcs, g.tops, layer=name) for g in train_corpus[task][:20]]

    corpora = {
        "a": convert_to_layer("syntactic", "basic"),
        "b": convert_to_layer("syntactic", "enhanced"),
    }
    parser = train(corpora | {"c": convert_to_layer("roles", "enhanced")}, epochs=1, tag_size=0)
    assert parser.constraints == {"a": ["tree"], "b": ["reachable"], "c": []}
    assert [graph.layer for graph in parser.parse("Dogs bark. Cats don't.")] == ["basic"] * 2
    with pytest.raises(InputError, match=r"give Path\('notes.txt'\)"):
        parser.parse("notes.txt")
    (tmp_path / "notes.txt").write_text("Dogs bark.")
    assert parser.parse(Path(tmp_path, "notes.txt"))[0].sentence.forms == ("Dogs", "bark", ".")
    assert "<svg" in (tmp_path / "model/learning-curve.svg").read_text()


def test_parses_do_not_depend_on_the_thread_count(joint_model, train_corpus):
    parser = sdp.load(joint_model)
    assert parser.parse(train_corpus["roles"], threads=2) == parser.parse(train_corpus["roles"])
