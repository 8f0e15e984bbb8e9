"""Inputs of `sdp.write` and the scorers other than a list of graphs."""

import pytest

import sdp
from sdp import Graph, Sentence

SENTENCE = Sentence(["Dogs", "bark"], id="1")
GRAPH = Graph(SENTENCE, [(2, 1, "ARG1")], [2])


def test_a_single_graph_is_accepted_as_a_corpus(write_to_text):
    assert write_to_text(GRAPH, "a.sdp") == write_to_text([GRAPH], "b.sdp")
    assert sdp.evaluate(GRAPH, GRAPH)["with_tops"]["LF"] == sdp.statistics(GRAPH)["arcs"] == 1


@pytest.mark.parametrize("name", ["a.tt", "a.sdp", "a.conllu", "a.mrp", "a.dag"])
def test_bare_sentences_are_written_for_parsing(tmp_path, name):
    sdp.write(tmp_path / name, [SENTENCE])
    assert [each.sentence for each in sdp.read(tmp_path / name)] == [SENTENCE]
    with pytest.raises(sdp.InputError, match=r"has no .* needs an annotated or parsed file"):
        sdp.statistics(tmp_path / name)


def test_an_iterator_of_task_mappings_is_written(write_to_text):
    rows = iter([{"dm": GRAPH, "pas": GRAPH}] * 2)
    assert write_to_text(rows, "a.mrp") == write_to_text(
        {"dm": [GRAPH] * 2, "pas": [GRAPH] * 2}, "b.mrp"
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sdp.write([GRAPH], "a.sdp"), "path must be str or PathLike, not list"),
        (lambda: sdp.evaluate([GRAPH], {"dm": [GRAPH]}), "found those of dm"),
        (lambda: sdp.show([GRAPH], "a.html"), "use sdp.draw"),
        (lambda: Graph(["Dogs", "bark"]), "must be an sdp.Sentence, not list"),
    ],
)
def test_wrong_argument_types_raise_type_error(call, message):
    with pytest.raises(TypeError, match=message):
        call()
