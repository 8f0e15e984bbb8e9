from dataclasses import replace

import networkx
import pytest

import sdp
from sdp.graphs.passages import join_sentences, parse_by_sentence, simplify_dag, split_passage

BRACKETS = "[H [A Kim] [P wanted] [A [A* Kim] [F to] [P|D leave] [A]]] [U .]"
TERMINAL = "Terminal"


def test_a_dag_prints_as_brackets(ucca):
    assert str(ucca(BRACKETS)) == BRACKETS


def test_yields_are_what_primary_edges_reach(any_dag):
    for dag in map(any_dag, range(100)):
        graph = dag.to_networkx()
        assert networkx.is_directed_acyclic_graph(graph)
        assert (len(graph), graph.size()) == (dag.size, len(dag.edges))
        tree = graph.edge_subgraph(e[:3] for e in graph.edges(keys=True, data="remote") if not e[3])
        for unit in dag.units:
            assert dag.yields[unit] == networkx.descendants(tree, unit) & set(dag.tokens)


@pytest.mark.parametrize(
    ("edges", "cause"),
    [
        ([(0, 2, "H"), (2, 1, TERMINAL), (2, 9, "A")], "does not exist"),
        ([(0, 2, "H"), (2, 1, TERMINAL), (-1, 2, "A", True)], "does not exist"),
        ([(0, 2, "H"), (2, 1, TERMINAL), (2, 0, "A", True)], "enters the root"),
        ([(0, 1, TERMINAL), (1, 2, "A")], "leaves a token"),
        ([(0, 2, "H"), (2, 1, "A")], "edges into tokens"),
        ([(0, 2, TERMINAL), (2, 1, TERMINAL)], "edges into tokens"),
        ([(0, 2, "H"), (2, 1, TERMINAL), (2, 1, TERMINAL)], "twice"),
        ([(0, 2, "H"), (0, 3, "H"), (2, 3, "A"), (3, 1, TERMINAL)], "node 3 has 2 primary"),
        ([(0, 2, "H", True), (2, 1, TERMINAL)], "node 2 has 0 primary"),
        ([(0, 2, "H")], "node 1 has 0 primary"),
        ([(0, 2, "H"), (2, 3, "A"), (3, 2, "A", True), (3, 1, TERMINAL)], "cycle"),
    ],
)
def test_an_ill_formed_dag_raises(edges, cause):
    with pytest.raises(sdp.InputError, match=cause):
        sdp.Dag(sdp.Sentence(["go"]), edges).validate()


def test_simplify_drops_implicit_units_and_parallel_edges(ucca):
    assert str(simplify_dag(ucca(BRACKETS))) == BRACKETS.replace("|D", "").replace(" [A]", "")


@pytest.mark.parametrize(
    ("passage", "sentences"),
    [
        ("[H a] [U .] [H b] [U !]", ["[H a] [U .]", "[H b] [U !]"]),
        ("[H [A a] [U .] [P b]] [U .]", ["[H [A a] [U .] [P b]] [U .]"]),
        ('[U "] [H a] [U ?] [U "] [H b]', ['[U "] [H a] [U ?] [U "]', "[H b]"]),
        ('[H a] [U .] [U "] [H b] [U "]', ["[H a] [U .]", '[U "] [H b] [U "]']),
        ("[H a] [H [U .] [P b]]", ["[H a] [U .]", "[H [P b]]"]),
        ("[H a] [H . b]", ["[H a] [U .]", "[H b]"]),
        ("[U .] [H a] [U .] [U -]", ["[U .] [H a] [U .] [U -]"]),
        ("[H [A a]] [U .] [H [A* a] [P b] [A]]", ["[H [A a]] [U .]", "[H [P b] [A]]"]),
    ],
)
def test_a_passage_is_split_after_terminators_outside_units(ucca, passage, sentences):
    assert [str(dag.validate()) for dag in split_passage(ucca(passage))] == sentences


def test_paragraphs_end_sentences_and_a_sentence_is_not_split_again(ucca):
    parts = split_passage(ucca("[H a] [H b] [H c]", id="7", side={"paragraphs": [3]}))
    assert [(dag.sentence.id, len(dag.sentence)) for dag in parts] == [("7.1", 2), ("7.2", 1)]
    assert len(split_passage(ucca("[H a] [U .] [H b]", side={"split": True}))) == 1


def test_splitting_and_joining_keep_the_words_of_every_unit(any_dag):
    def list_unit_yields(dag):
        edges = (edge for edge in dag.edges if not edge.remote and edge.label != TERMINAL)
        return sorted(
            (m, e.label) for e in edges if (m := dag.yield_masks[e.child] & dag.word_mask)
        )

    boundary_count = 0
    for seed in range(300):
        passage = join_sentences([any_dag(seed), any_dag(-seed - 1)]).validate()
        parts = [dag.validate() for dag in split_passage(passage)]
        boundary_count += len(parts) - 1
        assert list_unit_yields(join_sentences(parts).validate()) == list_unit_yields(passage)
    assert boundary_count > 20


def test_passages_are_parsed_by_sentence_and_joined_without_their_old_edges(ucca):
    def parse(items):
        for item in list(items):
            flat = ucca(" ".join(f"[L {form}]" for form in item.sentence.forms))
            yield {"ucca": flat}

    passage = ucca("[H a] [U .] [H b]", id="7", side={"file": "x.xml", "xml": {"4": {}}})
    other = replace(passage, scheme="sdp")
    first, second = (row["ucca"] for row in parse_by_sentence([passage, other], parse))
    assert str(first) == str(second) == "[L a] [L .] [L b]"
    assert (first.sentence.id, first.side) == ("7", {"file": "x.xml"})


def get_parser_inputs(passage):
    rows = parse_by_sentence(
        [passage],
        lambda items: ({"input": str(item), "forms": item.sentence.forms} for item in items),
    )
    return [(" ".join(row["forms"]), row["input"]) for row in rows]


def test_parser_input_does_not_depend_on_the_annotation(any_dag):
    for seed in range(200):
        passage = any_dag(seed)
        assert get_parser_inputs(passage) == get_parser_inputs(replace(passage, edges=()))


@pytest.mark.parametrize(
    "sentences",
    [
        ["Kim came .", "Left ."],
        ["kim came .", "left ."],
        ["Dr . J . Li left the U.S . Army .", "Go !"],
        ['" Why ? " he asked .', "Yahoo ! , Kim said ."],
    ],
)
def test_sentence_boundaries_come_from_the_tokens(ucca, sentences):
    one_scene = ucca(f"[H {' '.join(sentences)}]")
    assert get_parser_inputs(one_scene) == [(sentence, "") for sentence in sentences]


def test_a_deep_dag_needs_no_recursion(tmp_path):
    length = 3_000
    edges = [(0, length + 1, "H")]
    for token in range(1, length + 1):
        edges += (length + token, token, TERMINAL), (length + token, length + token + 1, "C")
    dag = sdp.Dag(sdp.Sentence(["w"] * length), edges[:-1]).validate()
    sdp.write(tmp_path / "deep.xml", [dag])
    assert sdp.evaluate(tmp_path / "deep.xml", [dag])["primary"]["LF"] == 1
    assert len(sdp.to_graph(dag).arcs) == length - 1
    assert str(dag).count("[") == sdp.draw(dag).count("<circle") - 1 == length
