import gzip

import pytest

import sdp
from sdp import Graph, InputError, Sentence

CANONICAL = """#SDP 2015
#20000001
1\t#\t#\tSYM\t-\t-\t_\tARG1\t_
2\tNew York\t_\tNNP\t+\t+\tnamed:x\t_\tconj:and
3\tπέφτει\tπέφτω\tVBZ\t+\t+\tv:e\tARG2\tloop

#20000002
1\t_\t_\tNN\t-\t-\t_

"""
SDP_2014 = "#1\n1\ta\ta\tDT\t-\t+\t_\n2\tcat\tcat\tNN\t+\t-\tBV\n\n"
BLIND = "#1\n1\ta\ta\tDT\n2\tcat\tcat\tNN\n\n"
BARE_PREDICATE = "#SDP 2015\n# a note\n#1\n1\trains\train\tVBZ\t+\t+\tv\t_\n\n"


def test_columns_follow_the_specification(read_content):
    first, second = read_content(CANONICAL)
    assert first.sentence.forms == ("#", "New York", "πέφτει")
    assert first.arcs == ((2, 1, "ARG1"), (2, 3, "ARG2"), (3, 2, "conj:and"), (3, 3, "loop"))
    assert (first.tops, first.frames) == ((2, 3), ("_", "named:x", "v:e"))
    assert (second.sentence.id, second.arcs, second.tops) == ("20000002", (), ())
    assert read_content(SDP_2014)[0].arcs == ((1, 2, "BV"),)
    assert read_content(BLIND, "in.tt")[0].sentence.tags == ("DT", "NN")


@pytest.mark.parametrize("text", [CANONICAL, SDP_2014, BLIND, BARE_PREDICATE])
def test_round_trip_is_byte_for_byte(read_content, tmp_path, text):
    sdp.write(tmp_path / "out.sdp", read_content(text))
    assert (tmp_path / "out.sdp").read_bytes() == text.encode()


@pytest.mark.parametrize("name", ["out.sdp.gz", "out.sdp.xz"])
def test_compressed_files(read_content, tmp_path, name):
    sdp.write(tmp_path / name, read_content(CANONICAL))
    assert sdp.read(tmp_path / name) == read_content(CANONICAL)


def test_tt_output_is_blind(read_content, tmp_path):
    sdp.write(tmp_path / "out.tt", read_content(SDP_2014))
    assert (tmp_path / "out.tt").read_text() == BLIND


def test_real_files_round_trip(shared, tmp_path):
    paths = [
        *shared.glob("data/**/*.sdp"),
        *shared.glob("scoring/**/*.sdp"),
        *shared.glob("data/*/dev.*.sdp.gz"),
    ]
    assert len(paths) >= 10
    for path in paths:
        sdp.write(tmp_path / "out.sdp", sdp.read(path))
        original = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert (tmp_path / "out.sdp").read_bytes() == original, path


def test_both_layouts_give_the_same_graphs(shared):
    directory = shared / "data/sdp-trial-excerpt"
    assert sdp.read(directory / "pas.2014.sdp") == sdp.read(directory / "pas.sdp")


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL.replace("\n", "\r\n"),
        "\ufeff" + CANONICAL,
        CANONICAL.rstrip(),
        "\n" + CANONICAL.replace("\n\n", "\n\n \n\n"),
        CANONICAL.replace("\n\n", "\n"),
        CANONICAL.replace("\n", " \t\n"),
        CANONICAL.replace("#SDP 2015\n", ""),
        CANONICAL.replace("#20000002", "# before\n#20000002\n# text = after"),
        CANONICAL.replace("#20000002", "\ufeff#SDP 2015\n#20000002"),
        CANONICAL.replace("\n3\t", "\n# check this one\n3\t"),
        CANONICAL.replace("\n3\t", "\n#check\n3\t"),
        CANONICAL + "# the end\n",
    ],
)
def test_whitespace_and_comment_variants_are_equivalent(read_content, text):
    assert read_content(text) == read_content(CANONICAL)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "1: the file holds no sentence"),
        (CANONICAL.replace("\t", " "), "3: expected 4 or more columns"),
        (CANONICAL.replace("\n3\t", "\n4\t"), "5: expected token number 3"),
        (CANONICAL.replace("\tloop", ""), "5: 8 columns, but .* 9"),
        (CANONICAL.replace("NNP\t+\t+", "NNP\t+\t-"), "3: 9 columns, but the 2015 layout"),
        (CANONICAL.replace("NNP\t+", "NNP\tyes"), r"4: TOP \(column 5\) must be"),
        (CANONICAL.replace("\tSYM", "\t"), "3: column 4 is empty"),
        (CANONICAL + "#20000003\n", "10: an identifier without tokens"),
        (BLIND + SDP_2014, "6: 7 columns in a file that began with 4"),
        (CANONICAL.encode("cp1253"), "5: not UTF-8"),
        ("".join(f"{n}\ta\ta\tN\n" for n in range(1, 10_002)), "10001: .* over 10,000 tokens"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_name_file_line_and_cause(read_content, content, message):
    with pytest.raises(InputError, match=f"in.sdp:{message}"):
        read_content(content)


def test_a_truncated_gzip_file_raises(read_content):
    with pytest.raises(InputError, match="cut off"):
        read_content(gzip.compress(CANONICAL.encode())[:-12], "in.sdp.gz")


def test_mutated_input_is_read_or_raises_input_error(fuzz_reader):
    fuzz_reader(CANONICAL, "in.sdp", ["\t", "#", "+", "_"])


@pytest.mark.parametrize(("form", "label"), [("a\tb", "A"), ("", "A"), ("a", "_")])
def test_a_failed_write_keeps_the_existing_file(tmp_path, form, label):
    path = tmp_path / "out.sdp"
    path.write_text(CANONICAL, encoding="utf-8")
    with pytest.raises(InputError, match="cannot hold"):
        sdp.write(path, [Graph(Sentence([form, "b"]), [(1, 2, label)])])
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text(encoding="utf-8") == CANONICAL
