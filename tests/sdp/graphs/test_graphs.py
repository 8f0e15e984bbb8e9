import gc
import json
import subprocess
import sys

import numpy as np
import pytest

import sdp
from sdp import Arc, Graph, InputError, Sentence
from sdp.graphs import align_corpora, memory


def make_graph(identifier, *forms, tag="N"):
    return Graph(Sentence(forms, [tag] * len(forms), id=identifier))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"arcs": [(1, 3, "A")]}, "no token 3"),
        ({"arcs": [(0, 1, "A")]}, "no token 0"),
        ({"arcs": [(1, 2)]}, "each arc must be"),
        ({"arcs": [(1, "A", 2)]}, "each arc must be"),
        ({"arcs": [(1.5, 2, "A")]}, "each arc must be"),
        ({"tops": [-1]}, "no token -1"),
        ({"frames": ["f"]}, "2 forms but 1 frames"),
    ],
)
def test_an_invalid_graph_names_its_sentence(fields, cause):
    with pytest.raises(InputError, match=f"sentence s7: .*{cause}"):
        Graph(Sentence(["a", "b"], id="s7"), **fields)


def test_arcs_may_be_any_triples_in_any_order():
    triples = [[np.int64(2), 1, np.str_("rare label")], (1, 2, "A"), Arc(1, 2, "A")]
    arcs = Graph(Sentence(["a", "b"]), triples).arcs
    assert json.dumps(arcs) == '[[1, 2, "A"], [2, 1, "rare label"]]'
    assert {type(arc) for arc in arcs} == {Arc}


def test_the_cache_interns_values_and_is_bounded(monkeypatch):
    monkeypatch.setattr(memory, "_MAX_CACHE_SIZE", 10)
    cache = memory.BoundedCache(str.upper)
    assert cache["word"] is cache["".join("word")]
    assert [cache[f"w{n}"] for n in range(50)] == [f"W{n}" for n in range(50)]
    assert cache["x" * 1000] == "X" * 1000
    assert len(cache) <= 10 and max(map(len, cache)) < 1000


def test_gc_thresholds_are_restored():
    before = gc.get_threshold()
    with (
        pytest.raises(KeyError),
        memory.pause_garbage_collection(),
        memory.pause_garbage_collection(),
    ):
        raise KeyError
    assert gc.get_threshold() == before


@pytest.mark.parametrize("columns", [("raw text",), ([],), (["a", "b"], ["N"])])
def test_sentence_columns_must_be_nonempty_lists_of_equal_length(columns):
    with pytest.raises(InputError):
        Sentence(*columns)


def test_tasks_align_by_id_and_take_the_first_tasks_tags():
    first = [make_graph("1", "a"), make_graph("2", "b")]
    second = [make_graph("3", "c", tag="X"), make_graph("2", "b", tag="X")]
    aligned = align_corpora({"first": first, "second": second})
    assert [(s.id, s.tags, list(graphs)) for s, graphs in aligned] == [
        ("1", ("N",), ["first"]),
        ("2", ("N",), ["first", "second"]),
        ("3", ("X",), ["second"]),
    ]


def test_repeated_ids_lose_no_sentence():
    assert len(align_corpora({"only": [make_graph("", "a"), make_graph("", "b")]})) == 2


@pytest.mark.parametrize(("forms", "actual"), [(["a", "x"], "'x'"), (["a"], "missing")])
def test_a_mismatch_names_the_sentence_and_token(forms, actual):
    with pytest.raises(InputError, match=f"sentence 9: token 2 is {actual}, but 'b'"):
        align_corpora({"first": [make_graph("9", "a", "b")], "second": [make_graph("9", *forms)]})


def test_arc_validation_does_not_depend_on_the_cache():
    sentence = Sentence(["a", "b"])
    for head in (1.0, 1, 1.0):
        arcs = Graph(sentence, [(head, 2.0, "seen nowhere else")]).arcs
        assert repr(arcs[0][:2]) == "(1, 2)"
    for head in (1.5, "1", float("inf"), float("nan")):
        with pytest.raises(InputError, match="two token numbers"):
            Graph(sentence, [(head, 2, "q")])


def test_reading_does_not_configure_the_garbage_collector(tmp_path, monkeypatch):
    sdp.write(tmp_path / "in.sdp", [make_graph("1", "a")])
    monkeypatch.setattr(gc, "set_threshold", lambda *_: pytest.fail("gc.set_threshold was called"))
    assert sdp.read(tmp_path / "in.sdp") == [make_graph("1", "a")]


def test_the_svg_renderer_is_imported_on_first_use():
    code = (
        "import sys; from sdp.graphs import Graph, Sentence; "
        "print('sdp.pictures' in sys.modules, Graph(Sentence(['a']))._repr_svg_()[:4])"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == ["False", "<svg"]
