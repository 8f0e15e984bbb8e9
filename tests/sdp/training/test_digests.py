from dataclasses import replace

import numpy as np
import pytest

from sdp import Dag, Graph, Sentence
from sdp.graphs import Annotated
from sdp.training.digests import compute_data_digest, has_data_digest

SENTENCE = Sentence(["Zoë", "sang"], ["NNP", "VBD"], ["Zoë", "sing"], "1")
GRAPH = Graph(SENTENCE, [(2, 1, "ARG1")], [2], ["named", "v"])
DAG = Dag(SENTENCE, [(0, 3, "H"), (3, 1, "Terminal"), (3, 2, "Terminal")], "amr", {3: "sing-01"})
VECTORS = {"sang": np.array([1, -2], np.float32)}


def make_corpora(graph=GRAPH, dag=DAG, sentence=SENTENCE, task="dm"):
    return [[Annotated(sentence, {task: graph})], [Annotated(sentence, {"amr": dag})]]


@pytest.mark.parametrize(
    "digest",
    [
        "a8a0210c74801bcb3b5a852968b035e67b62b62d9b0ded85f2c0bc1c89466657",
        "2:37e873bf0f2c539db3bec75a8d27ae622394c7b61d4ac8b9087720f1759e2572",
    ],
)
def test_the_digest_of_each_version_is_fixed_and_ignores_class_names(digest, monkeypatch):
    for data_class in (Annotated, Sentence, Graph, Dag, type(GRAPH.arcs[0]), type(DAG.edges[0])):
        monkeypatch.setattr(data_class, "__repr__", lambda _: "Renamed()")
    assert has_data_digest(digest, make_corpora(), VECTORS)


def test_any_change_to_the_data_changes_the_digest():
    train, dev = make_corpora()
    variants = [
        make_corpora(),
        make_corpora(task="pas"),
        make_corpora(graph=replace(GRAPH, arcs=[(2, 1, "ARG2")])),
        make_corpora(graph=replace(GRAPH, tops=[1])),
        make_corpora(graph=replace(GRAPH, top_labels=[(2, "exp")])),
        make_corpora(graph=replace(GRAPH, frames=())),
        make_corpora(dag=replace(DAG, edges=DAG.edges[:2])),
        make_corpora(dag=replace(DAG, labels={})),
        *(
            make_corpora(sentence=replace(SENTENCE, **{name: ["a", "b"]}))
            for name in ("forms", "tags", "lemmas")
        ),
        [train + dev, []],
    ]
    digests = [compute_data_digest(corpora, VECTORS) for corpora in variants]
    for vectors in {}, {"zoë": VECTORS["sang"]}, {"sang": -VECTORS["sang"]}:
        digests.append(compute_data_digest(make_corpora(), vectors))
    assert len(set(digests)) == len(digests)
