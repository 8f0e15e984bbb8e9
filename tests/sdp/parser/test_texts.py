from itertools import cycle

import pytest

import sdp


@pytest.fixture(scope="module")
def parser():
    return sdp.load()


def test_each_text_keeps_its_own_graphs(parser):
    texts = ["", "Dogs chase cats. Birds sing.", " \n", "the poet", "wrote a book", ""]
    actual = list(parser.parse_texts(iter(texts)))
    assert list(map(len, actual)) == [0, 2, 0, 1, 1, 0]
    assert actual == [parser.parse(text) for text in texts]
    assert actual[1][1].sentence.offset == texts[1].index("Birds")
    assert list(parser.parse_texts([])) == []


def test_a_file_name_is_text(parser):
    ((graph,),) = parser.parse_texts(["notes.txt"])
    assert graph.sentence.text == "notes.txt"


def test_an_infinite_stream_is_parsed_in_batches_across_texts(parser, monkeypatch):
    batch_sizes, predict_batch = [], parser.predict_batch

    def record_batch(sentences, solver):
        batch_sizes.append(len(sentences))
        return predict_batch(sentences, solver)

    monkeypatch.setattr("sdp.parser.base.CHUNK_SIZE", 20)
    monkeypatch.setattr(parser, "predict_batch", record_batch)
    assert len(next(parser.parse_texts(cycle(["Dogs bark."])))) == 1
    assert batch_sizes == [20]


def test_invalid_arguments_raise(parser):
    with pytest.raises(TypeError, match="not one str"):
        parser.parse_texts("Dogs bark.")
    with pytest.raises(sdp.InputError, match="no task pas"):
        parser.parse_texts(["Dogs bark."], "pas")
    with pytest.raises(TypeError, match=r"texts\[1\] must be a string, not nan"):
        list(parser.parse_texts(["Dogs bark.", float("nan")]))
