"""Labels on arcs from node 0 are kept, scored, trained and predicted."""

import random
from dataclasses import replace

import pytest

import sdp
from sdp.graphs.columnar import SentenceBatch
from sdp.graphs.segments import join_segments

ROWS = "# sent_id = 1\n1 Soup _ _ _ _ _ _ 2:target _\n2 delights _ _ _ _ _ _ {} _\n\n"


def read_conllu(directory, cell):
    path = directory / "graph.conllu"
    path.write_text(ROWS.format(cell).replace(" ", "\t"))
    return sdp.read(path)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("0:root", ()),
        ("0:Root", ((2, "Root"),)),
        ("0:good|0:root", ((2, "good"), (2, "root"))),
    ],
)
def test_labels_are_read(tmp_path, cell, expected):
    (graph,) = read_conllu(tmp_path, cell)
    assert (graph.tops, graph.top_labels) == ((2,), expected)
    assert replace(graph, tops=[1]).root_arcs == [(0, 1, "root")]


def test_the_labels_of_every_segment_are_joined(tmp_path):
    segments = [read_conllu(tmp_path, cell)[0] for cell in ("0:good", "0:root", "0:bad")]
    sentences = SentenceBatch.wrap_sentences([sdp.Sentence(["Soup", "delights"] * 3)])
    (joined,) = join_segments(sentences, {"task": segments}, max_length=2)["task"]
    assert joined.root_arcs == [(0, 2, "good"), (0, 4, "root"), (0, 6, "bad")]


def test_labels_are_scored_and_drawn(tmp_path):
    gold, system = (read_conllu(tmp_path, cell) for cell in ("0:good", "0:bad"))
    report = sdp.evaluate(gold, system)
    assert [report["with_tops"][name] for name in ("LF", "LM", "UF", "UM")] == [0.5, 0, 1, 1]
    assert report["without_tops"]["LF"] == 1
    assert sdp.breakdown(gold, system)["by_label"]["(top) good"]["LR"] == 0
    assert sdp.significance(gold, gold, [system])[0].gain == 0.5
    assert "bad (gold: good)" in sdp.draw(system[0], gold[0])


def generate_graph(seed, layer):
    generator = random.Random(seed)
    tokens = generator.sample(range(1, 5), 4)
    arcs = [(generator.choice(tokens[:n]), tokens[n], "dep") for n in range(1, 4)]
    labels = ["root", "Root", "a:b", *["root>conj"] * (layer == "enhanced")]
    tops = tokens[: 1 if layer == "basic" else 2]
    top_labels = [(generator.choice(tops), generator.choice(labels)) for _ in tops]
    sentence = sdp.Sentence(list("abcd"), id=str(seed))
    return sdp.Graph(sentence, arcs, tops, layer=layer, top_labels=top_labels)


@pytest.mark.parametrize("layer", ["", "basic", "enhanced"])
@pytest.mark.parametrize("suffix", ["conllu", "mrp", "dag"])
def test_generated_graphs_round_trip(tmp_path, layer, suffix):
    graphs, path = [generate_graph(seed, layer) for seed in range(50)], tmp_path / f"a.{suffix}"
    sdp.write(path, graphs)
    assert list(map(sdp.to_graph, sdp.read(path))) == graphs


def test_sdp_reports_the_labels_as_lost(tmp_path):
    graphs = read_conllu(tmp_path, "0:good")
    assert sdp.convert(tmp_path / "graph.conllu", tmp_path / "a.sdp")["the labels of tops"] == 1
    with pytest.warns(UserWarning, match="labels of tops: 1 graphs lost them"):
        sdp.write(tmp_path / "a.sdp", graphs)


@pytest.mark.parametrize("layer", ["basic", "enhanced"])
@pytest.mark.parametrize("variant", ["basic", "transition"])
def test_labels_are_trained_and_predicted(tmp_path, variant, layer):
    """The enhanced graphs are semantic ones, which leave a word unattached."""
    arcs = [(2, 1, "target"), *[(2, 3, "punct")] * (layer == "basic")]
    graphs = [
        sdp.Graph(sdp.Sentence([noun, verb, "."]), arcs, [2], layer=layer, top_labels=[(2, label)])
        for noun in ("Soup", "Tea", "Rain")
        for verb, label in (("delights", "good"), ("annoys", "bad"), ("exists", "root"))
    ]
    settings = {"lstm_size": 16, "lstm_layers": 1, "mlp_size": 16, "character_size": 0}
    settings |= {"learning_rate": 0.02, "batch_tokens": 60, "epochs": 8, "variant": variant}
    sdp.train(graphs * 10, out=tmp_path / "model", quiet=True, **settings)
    sdp.write(tmp_path / "input.tt", graphs)
    sdp.write(tmp_path / "a.conllu", sdp.load(tmp_path / "model").stream(tmp_path / "input.tt"))
    parsed = sdp.read(f"{tmp_path}/a.conllu:{layer}")
    assert [(g.root_arcs, g.arcs) for g in parsed] == [(g.root_arcs, g.arcs) for g in graphs]
