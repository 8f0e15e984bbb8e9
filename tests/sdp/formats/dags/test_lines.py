import json

import pytest

import sdp
from sdp.corpora import prepare_training_dags

LINE = (
    '{"id":"1","scheme":"ucca","forms":["Kim","left"],"edges":[[0,3,"H"],[3,4,"A"],[3,5,"P"],'
    '[5,4,"A","remote"],[4,1,"Terminal"],[5,2,"Terminal"]],"side":{"paragraphs":[2]}}\n'
)


def test_a_line_is_read_and_written(read_content, write_to_text):
    (dag,) = read_content(LINE, "in.dag")
    assert str(dag) == "[H [A Kim] [P [A* Kim] left]]"
    assert write_to_text([dag], "out.dag") == LINE
    assert read_content(f"\ufeff# a note\r\n\r\n{LINE.strip()} \t", "in.dag") == [dag]


def test_any_text_and_any_dag_round_trip(any_dag, read_content, write_to_text):
    sentence = sdp.Sentence(["a b", "\t\n\u2028", "日本", "&"], ["N"] * 4, id='"', text="x")
    dags = [sdp.Dag(sentence, [], "amr", {0: "\\"}, [1]), *map(any_dag, range(50))]
    round_tripped = read_content(write_to_text(dags, "out.dag"), "in.dag")
    assert round_tripped == dags
    assert round_tripped[0].punctuation == {1}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"scheme": "eds"}, "scheme: "),
        ({"forms": []}, "one or more tokens"),
        ({"forms": ["w"] * 10_001}, "over 10,000 tokens"),
        ({"tags": ["N"]}, "2 forms but 1 tags"),
        ({"edges": [[0, 10**30, "H"]]}, "does not exist"),
        ({"edges": [[0, 3, "H", False]]}, "edges.0"),
        ({"edges": [0] * 1_000_000}, "edges.0"),
        ({"text": "x" * 9_000_000}, "the line is over"),
        ({"egdes": []}, "egdes: "),
        ({"labels": {"9": "x"}}, "does not exist"),
        ({"side": {"paragraphs": 3}}, "side.paragraphs"),
        ({"side": {"xml": {"3": {"children": [["a><b", {}, []]]}}}}, "side.xml.3"),
        ({"side": {"sentence": {"morphology": [["N"], [], [], [], []]}}}, "morphology"),
    ],
)
def test_an_invalid_record_raises_with_its_line_number(read_content, change, cause):
    with pytest.raises(sdp.InputError, match=f"in.dag:2: .*{cause}"):
        read_content(LINE + json.dumps(json.loads(LINE) | change), "in.dag")


@pytest.mark.parametrize("text", ["", LINE[:50], "[" * 100_000, '{"forms":["\\ud800"]}', "1\tKim"])
def test_a_line_that_is_not_a_record_raises(read_content, text):
    with pytest.raises(sdp.InputError, match=r"in\.dag:1: "):
        read_content(text, "in.dag")


def test_mutated_lines_are_read_or_raise_input_error(fuzz_reader):
    fuzz_reader(LINE, "in.dag", ["0", "1", "3", "-", '"', "]", ',"remote"', "null"])


def test_training_dags_are_annotated_sentences_of_one_scheme(ucca):
    passage = ucca("[H [P|D go] [A]] [U .] [H stop]")
    assert [*map(str, prepare_training_dags([passage]))] == ["[H [P go]] [U .]", "[H stop]"]
    assert str(prepare_training_dags([passage], full=True)[0]) == "[H [P|D go] [A]] [U .]"
    blind, graph = sdp.Dag(passage.sentence), sdp.Graph(passage.sentence, tops=[1])
    for corpus, cause in ([blind], "has no graph"), ([passage, graph], "among ucca"):
        with pytest.raises(sdp.InputError, match=cause):
            prepare_training_dags(corpus)
