import io
import json
from xml.etree import ElementTree

import networkx
import pytest

import sdp
from sdp import Graph, InputError, Sentence
from sdp.formats.text import sentences

FIRST, SECOND = sentences("Dogs chase cats. Café doors open.")
GRAPHS = [
    Graph(FIRST, [(2, 1, "ARG1"), (2, 3, "ARG2")], [2], confidences={(2, 1): 0.5}),
    Graph(SECOND, [(1, 2, "compound"), (3, 2, "ARG1")], [3], top_labels=[(3, "a"), (3, "b")]),
]


def test_networkx_writes_converted_graphs_as_graphml():
    converted = GRAPHS[1].to_networkx()
    assert converted.nodes[2]["span"] == converted.copy().nodes[2].get("span") == (5, 10)
    assert networkx.get_node_attributes(converted, "span")[1] == (0, 4)
    assert "span" not in Graph(Sentence(["a"])).to_networkx().nodes[1]
    networkx.write_graphml(converted, file := io.BytesIO())
    attributes = networkx.parse_graphml(file.getvalue()).nodes["3"]
    assert (attributes["start"], attributes["end"], attributes["top_labels"]) == (11, 15, "a|b")


def test_graphml_holds_all_sentences_with_unique_edge_ids(write_to_text):
    text = write_to_text(GRAPHS, "out.graphml")
    union = networkx.parse_graphml(text)
    words = dict(union.nodes(data="label"))
    assert [(words[h], label, words[d]) for h, d, label in union.edges(data="label")] == [
        ("chase", "ARG1", "Dogs"),
        ("chase", "ARG2", "cats"),
        ("Café", "compound", "doors"),
        ("open", "ARG1", "doors"),
    ]
    assert (union.nodes["6"]["sentence"], union.nodes["6"]["token"]) == ("2", 2)
    assert union.edges["2", "1"]["confidence"] == 0.5
    assert len({edge.get("id") for edge in ElementTree.fromstring(text).findall(".//{*}edge")}) == 4


def test_graphml_keeps_markup_as_text(write_to_text):
    graph = Graph(Sentence(["</data>&", "a\x07\u2028b"]), [(1, 2, "<x>")])
    union = networkx.parse_graphml(write_to_text([graph], "out.graphml"))
    assert [form for _, form in union.nodes(data="form")] == ["</data>&", "a\ufffd\u2028b"]


def test_triples_are_json_lines(write_to_text):
    text = write_to_text({"dm": GRAPHS, "copy": GRAPHS}, "out.triples")
    records = list(map(json.loads, text.splitlines()))
    assert [record["task"] for record in records] == ["dm", "dm", "copy", "copy", "dm", "copy"]
    assert records[0]["confidence"] == 0.5
    assert records[4] == {
        "sentence": "2",
        "task": "dm",
        "predicate": "open",
        "role": "ARG1",
        "argument": "Café doors",
        "confidence": None,
        "predicate_tokens": [3],
        "argument_tokens": [1, 2],
    }


@pytest.mark.parametrize("name", ["out.triples", "out.graphml"])
def test_exports_are_converted_to_but_not_read(tmp_path, name):
    sdp.write(tmp_path / "in.mrp", GRAPHS)
    assert sdp.convert(tmp_path / "in.mrp", tmp_path / name) == {}
    with pytest.raises(InputError, match="is an output format"):
        sdp.read(tmp_path / name)
