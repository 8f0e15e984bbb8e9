import json

import pytest

import sdp
from sdp import Graph, InputError, Sentence

TREEBANK = """# newpar
# sent_id = 1
# text = Let's go
1-2	Let's	_	_	_	_	_	_	_	_
1	Let	let	VERB	VB	_	0	root	0:root	_
2	's	we	PRON	PRP	_	1	obj	1:iobj|1:obj	_
3	go	go	VERB	VB	_	1	xcomp	1:xcomp	_

"""
EDGE_CASE_GRAPHS = [
    Graph(Sentence(["a", "New York", "#", "_"], id="1"), [(1, 2, "x:y"), (2, 1, "x>y")], [1, 2]),
    Graph(Sentence(["alone"], ["NN"], ["lone"], id="2")),
]


@pytest.mark.parametrize("name", ["x.conllu", "x.mrp", "x.mrp.gz"])
def test_round_trip_keeps_cycles_and_adds_no_arcs(tmp_path, name):
    sdp.write(tmp_path / "in.sdp", EDGE_CASE_GRAPHS)
    assert sdp.convert(tmp_path / "in.sdp", tmp_path / name) == {}
    sdp.convert(tmp_path / name, tmp_path / "out.sdp")
    assert (tmp_path / "out.sdp").read_text() == (tmp_path / "in.sdp").read_text()


def test_convert_reports_lost_features(tmp_path):
    source = tmp_path / "in.conllu"
    source.write_text(TREEBANK * 2)
    extras = {
        "CoNLL-U's comments": 2,
        "UPOS beside XPOS, FEATS and MISC": 2,
        "multiword tokens": 2,
        "a second layer of dependencies": 2,
    }
    assert sdp.convert(source, tmp_path / "out.conllu") == {}
    assert sdp.convert(source, tmp_path / "out.mrp") == extras
    assert sdp.convert(source, tmp_path / "out.sdp") == extras | {
        "more than one label on a pair": 2,
        "the text and its offsets": 2,
    }
    assert "arcs and tops" in sdp.convert(source, tmp_path / "out.tt")
    with pytest.warns(UserWarning, match="2 graphs lost arcs"):
        sdp.write(tmp_path / "out.sdp", sdp.read(source))


def format_mrp(node=(), edge=()):
    nodes = [
        {"id": 0, "anchors": [{"from": 0, "to": 2}], **dict(node)},
        {"id": 1, "anchors": [{"from": 3, "to": 5}]},
    ]
    edges = [{"source": 1, "target": 0, "label": "ACT", **dict(edge)}]
    return {"id": "1", "framework": "psd", "input": "we go", "nodes": nodes, "edges": edges}


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (format_mrp({"properties": ["pos"], "values": ["PRP"]}), None),
        (format_mrp() | {"time": "2019-06-23"}, "MRP's metadata, such as time"),
        (
            format_mrp({"properties": ["upos"], "values": ["PRON"]}),
            "node properties other than pos and frame",
        ),
        (format_mrp(edge={"attributes": ["member"], "values": [True]}), "edge attributes"),
        (
            format_mrp({"anchors": [{"from": 0, "to": 1}, {"from": 1, "to": 2}]}),
            "several anchors on a node",
        ),
    ],
)
def test_unread_mrp_fields_are_reported(tmp_path, record, expected):
    (tmp_path / "in.mrp").write_text(json.dumps(record))
    losses = sdp.convert(tmp_path / "in.mrp", tmp_path / "out.dag")
    assert losses == ({expected: 1} if expected else {})
    assert sdp.convert(tmp_path / "in.mrp", tmp_path / "out.mrp") == {}


UNITS = "units, which became arcs between their head tokens"
MULTIWORD = "# text = au\n1-2\tau" + "\t_" * 8 + "\n1\tà\tà" + "\t_" * 7 + "\n2\tle" + "\t_" * 8


@pytest.mark.parametrize(
    ("text", "source", "target", "expected"),
    [
        ("# ::tok by Jo\n(g / go :ARG0~e.0 (j / jo))", "amr", "dag", {"the alignments of roles"}),
        ("# ::tok by Jo\n(g / go :ARG0~e.0 (j / jo))", "amr", "amr", set()),
        ('# a :b~e.0\n(g / go :op1 "a :b~e.0 # c")', "amr", "dag", set()),
        ("(g / go # a remark\n)", "amr", "dag", {"comments"}),
        ("# Licence\n\n(g / go)", "amr", "sdp", {UNITS, "comments"}),
        ("# ::id 1 ::date today\n(g / go)", "amr", "sdp", {UNITS, "comments"}),
        ("# ::id 1\n# ::tok Go\n(g / go)", "amr", "sdp", {UNITS}),
        ("#1\n1\tGo\tgo\tVB", "tt", "xml", {"lemmas and tags"}),
        ("Go home.", "txt", "tar", {"the text and its offsets"}),
        (MULTIWORD, "conllu", "mrp", {"multiword tokens", "the text and its offsets"}),
    ],
)
def test_each_loss_is_reported(tmp_path, text, source, target, expected):
    (tmp_path / f"in.{source}").write_text(text, encoding="utf-8")
    losses = sdp.convert(tmp_path / f"in.{source}", tmp_path / f"out.{target}")
    assert losses == dict.fromkeys(expected, 1)


def test_the_input_is_never_overwritten(tmp_path):
    (tmp_path / "in.conllu").write_text(TREEBANK)
    (tmp_path / "link.sdp").symlink_to(tmp_path / "in.conllu")
    with pytest.raises(InputError, match="would overwrite the input"):
        sdp.convert(f"{tmp_path}/in.conllu:basic", tmp_path / "link.sdp")


def test_several_tasks_require_a_format_that_supports_them(tmp_path):
    with pytest.raises(InputError, match="cannot hold the tasks a, b"):
        sdp.write(tmp_path / "out.conllu", {"a": EDGE_CASE_GRAPHS, "b": EDGE_CASE_GRAPHS})
    assert list(tmp_path.iterdir()) == []


def test_the_target_may_name_a_layer_or_framework(tmp_path):
    tree = Graph(Sentence(["Dogs", "bark"], id="1"), [(2, 1, "nsubj")], [2])
    sdp.write(f"{tmp_path}/a.mrp:ptb", [tree])
    assert sdp.read(tmp_path / "a.mrp")[0].framework == "ptb"
    sdp.convert(tmp_path / "a.mrp", f"{tmp_path}/a.conllu:basic")
    assert "\t2\tnsubj\t_\t" in (tmp_path / "a.conllu").read_text()
    sdp.write(tmp_path / "a.mrp", {"a": [tree], "b": [tree]})
    with pytest.raises(InputError, match=r"a\.mrp:2: the file mixes a and b"):
        sdp.convert(tmp_path / "a.mrp", tmp_path / "a.sdp")


def test_changing_the_layer_reports_the_overwritten_layer(tmp_path):
    source = tmp_path / "in.conllu"
    source.write_text(TREEBANK)
    losses = sdp.convert(f"{source}:basic", f"{tmp_path}/out.conllu:enhanced")
    assert losses == {"a second layer of dependencies": 1}
    with pytest.raises(InputError, match=r"name the input .*in\.conllu:basic"):
        sdp.convert(source, f"{tmp_path}/out.conllu:basic")


def test_a_graph_without_a_tree_gets_no_las(tmp_path):
    (tmp_path / "in.conllu").write_text(TREEBANK)
    sdp.convert(tmp_path / "in.conllu", tmp_path / "out.mrp")
    assert sdp.evaluate(tmp_path / "in.conllu", tmp_path / "out.mrp")["ud"] == {
        "ELAS": 1,
        "EULAS": 1,
    }


def test_networkx():
    graph = Graph(
        Sentence(["a", "b", "c"]), [(1, 2, "x"), (1, 2, "y")], [1], confidences={(1, 2): 0.5}
    )
    converted = graph.to_networkx()
    assert list(converted.edges(keys=True)) == list(graph.arcs)
    assert dict(converted.nodes(data="top")) == {1: True, 2: False, 3: False}
    assert converted.edges[1, 2, "y"] == {"label": "y", "confidence": 0.5}


def test_comments_above_the_header_are_kept_or_reported(tmp_path):
    text = "# Licence: CC BY\n#SDP 2015\n#1\n1\tGo\tgo\tVB\t+\t-\t_\n\n" * 2
    (tmp_path / "in.sdp").write_text(text)
    assert sdp.convert(tmp_path / "in.sdp", tmp_path / "a.dag") == {}
    for source in "in.sdp", "a.dag":
        assert sdp.convert(tmp_path / source, tmp_path / "out.sdp") == {}
        assert (tmp_path / "out.sdp").read_text() == text
        losses = sdp.convert(tmp_path / source, tmp_path / "out.mrp")
        assert losses == {"the comments above the header": 2}
