"""The columnar reader and writer, compared with the per-sentence implementations."""

import random
from dataclasses import astuple

import pytest

import sdp
from sdp import Graph, InputError, Sentence
from sdp.formats import batch_reader, batch_writer
from sdp.formats.registry import parse_location

FORMS = ["a", "ab", "b", "_", "#", "New York", "πέφτει", "\u00a0", "10", "\uff01"]
EDITS = ["\t", "\n", "\n\n", " ", "#", "0", "1", "\ufeff", "\r", "é", "\u00a0", "#SDP 2015\n", ""]


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(batch_reader, "CHUNK_SIZE", 3)
    monkeypatch.setattr("structpred.files._BLOCK_SIZE", 40)


@pytest.fixture(scope="module")
def parser():
    return sdp.load()


def generate_blind_text(rng):
    lines = ["#SDP 2015"] * rng.randrange(2)
    for number in range(rng.randint(1, 8)):
        lines += [f"#s{number}"] * (rng.random() < 0.8)
        for token in range(1, rng.choice([2, 3, 13])):
            lines.append("\t".join([str(token), *rng.choices(FORMS, k=3)]))
        lines.append("")
    return "\n".join(lines) + "\n"


def read_with_both_readers(path):
    """Return every field of each sentence, or the error message, from each reader."""
    location, results = parse_location(path), []
    for sentences in (
        (sentence for batch in batch_reader.read_batches(location) for sentence in batch),
        (graph.sentence for graph in location.read_graphs()),
    ):
        try:
            results.append(list(map(astuple, sentences)))
        except InputError as error:
            results.append(str(error))
    return results


def test_canonical_text_is_scanned_without_the_line_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(batch_reader.SentenceBatch, "wrap_sentences", None)
    for seed in range(50):
        (tmp_path / "in.tt").write_bytes(generate_blind_text(random.Random(seed)).encode())
        actual, expected = read_with_both_readers(tmp_path / "in.tt")
        assert actual == expected and isinstance(actual, list)


def test_edited_text_gives_the_same_sentences_or_error(tmp_path):
    for seed in range(1500):
        rng = random.Random(seed)
        text = generate_blind_text(rng)
        start = rng.randrange(len(text) + 1)
        stop = start + rng.choice([0, 0, 1, 1, len(text)])
        text = text[:start] + rng.choice(EDITS) + text[stop:]
        (tmp_path / "in.tt").write_bytes(text.encode())
        actual, expected = read_with_both_readers(tmp_path / "in.tt")
        assert actual == expected, text


@pytest.mark.parametrize("source", ["in.tt", "in.sdp", "in.conllu", "in.txt"])
def test_rendered_arrays_equal_written_graphs(parser, tmp_path, monkeypatch, source):
    text = "Dogs chase cats. Yes! Zoë tried to explain why the naïve results differ. " * 3
    sdp.write(tmp_path / source, parser.parse(text))
    graphs = parser.parse(sdp.read(tmp_path / source))
    sdp.write(tmp_path / "expected.sdp", graphs)
    assert parser.parse(tmp_path / source) == graphs
    monkeypatch.setattr(Graph, "format_lines", None)
    sdp.write(tmp_path / "actual.sdp", parser.stream(tmp_path / source))
    assert (tmp_path / "actual.sdp").read_bytes() == (tmp_path / "expected.sdp").read_bytes()


def test_sentences_without_an_id_are_numbered(parser, tmp_path):
    (tmp_path / "in.tt").write_text("1\ta\t_\t_\n\n#own\n1\ta\t_\t_\n\n" + "1\ta\t_\t_\n\n" * 3)
    for graphs in (parser.stream(tmp_path / "in.tt"), parser.parse(tmp_path / "in.tt")):
        sdp.write(tmp_path / "out.sdp", graphs)
        ids = [graph.sentence.id for graph in sdp.read(tmp_path / "out.sdp")]
        assert ids == ["1", "own", "3", "4", "5"]


def test_whitespace_tokens_in_a_file_are_hidden_from_the_model(parser, tmp_path):
    plain = Sentence(["They", "do", "n't", "mind", "the", "rule", "."], id="1")
    spaced = Sentence([*plain.forms[:3], "\u00a0", *plain.forms[3:]], id="2")
    sentences = [plain] * 3 + [spaced] + [plain] * 3
    sdp.write(tmp_path / "in.tt", sentences)
    sdp.write(tmp_path / "out.sdp", parser.stream(tmp_path / "in.tt"))
    graphs = sdp.read(tmp_path / "out.sdp")
    assert graphs == parser.parse(sentences)
    assert [arc.label for arc in graphs[3].arcs] == [arc.label for arc in graphs[0].arcs]


def test_a_partly_consumed_stream_writes_the_remainder(parser, tmp_path):
    sdp.write(tmp_path / "in.tt", [Sentence(["Dogs", "bark"], id=name) for name in "abcde"])
    graphs = parser.stream(tmp_path / "in.tt")
    next(graphs)
    sdp.write(tmp_path / "out.sdp", graphs)
    assert [graph.sentence.id for graph in sdp.read(tmp_path / "out.sdp")] == list("bcde")


@pytest.mark.parametrize("form", ["a\tb", "a\nb", "a\rb", " "])
def test_a_value_that_sdp_cannot_hold_names_its_sentence(parser, tmp_path, form):
    sentences = [Sentence(["fine"], id="1"), Sentence([form, "b"], id="2")]
    chunks = [batch_reader.SentenceBatch.wrap_sentences(sentences)]
    (batch,) = parser.parse_chunks(chunks, "ad3", 1)
    with (
        pytest.raises(InputError, match=r"sentence 2: \.sdp cannot hold"),
        batch_writer.open_batch_writer(parse_location(tmp_path / "out.sdp"), batch) as write_batch,
    ):
        write_batch(batch)
    assert not list(tmp_path.iterdir())
