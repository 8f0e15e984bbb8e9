import io
import tarfile
from dataclasses import replace
from xml.etree import ElementTree
from xml.etree.ElementTree import canonicalize

import pytest

import sdp

#: A linkage, an implicit unit, a remote edge, two categories, extras, odd IDs and a third layer.
XML = """\
<root annotationID="4" passageID="12">
<attributes userID="3" />
<layer layerID="0"><attributes /><extra doc="[]" />
<node ID="0.1" type="Word"><attributes paragraph="2" text="Zo&#235;" /></node>
<node ID="0.2" type="Word"><attributes paragraph="2" paragraph_position="2" text="&amp;" /></node>
<node ID="0.3" type="Word"><attributes paragraph="3" paragraph_position="1" text="ran" /></node>
<node ID="0.4" type="Punctuation"><attributes text="!" /></node>
</layer>
<layer layerID="1"><attributes />
<node ID="1.1" type="FN"><attributes />
<edge toID="1.2" type="H"><attributes /></edge>
<edge toID="1.9" type="L"><attributes /></edge>
<edge toID="1.4" type="H"><attributes /><category slot="1" tag="H" /><category tag="A" /></edge>
<edge toID="1.5" type="U"><attributes /></edge></node>
<node ID="1.2" type="FN"><attributes uncertain="True" /><extra remarks="hm" />
<edge toID="0.1" type="Terminal"><attributes /></edge></node>
<node ID="1.9" type="FN"><attributes /><edge toID="0.2" type="Terminal"><attributes /></edge></node>
<node ID="1.4" type="FN"><attributes />
<edge toID="1.2" type="A"><attributes remote="True" /></edge>
<edge toID="1.6" type="D"><attributes /></edge>
<edge toID="0.3" type="Terminal"><attributes /></edge></node>
<node ID="1.5"><attributes /><edge toID="0.4" type="Terminal"><attributes /></edge></node>
<node ID="1.6" type="FN"><attributes implicit="True" /></node>
<node ID="1.7" type="LKG"><attributes />
<edge toID="1.9" type="LR"><attributes /></edge><edge toID="1.4" type="LA"><attributes /></edge>
</node>
</layer>
<layer layerID="2"><node ID="2.1"><edge toID="1.4" /></node></layer>
</root>
"""
BRACKETS = "[H Zoë] [L &] [H|A [A* Zoë] ran [D]] [U !]"


def test_a_passage_is_read(read_content):
    (dag,) = read_content(XML, "in.xml")
    assert (str(dag), dag.sentence.id, dag.punctuation) == (BRACKETS, "12", {4})
    assert dag.is_linkage(dag.size - 1)
    assert dag.side["paragraphs"] == [3, 4]
    declared = '\ufeff<?xml version="1.0"?>\r\n<!-- a note -->' + XML.replace("\n", " \r\n\r\n")
    assert read_content(declared.replace("&#235;", "ë").replace("True", "true"), "in.xml") == [dag]


def test_a_passage_round_trips_whole_and_its_edges_need_no_side_record(read_content, write_to_text):
    (dag,) = read_content(write_to_text(read_content(XML, "in.xml"), "out.dag"), "in.dag")
    round_tripped = write_to_text([dag], "out.xml")
    assert canonicalize(round_tripped, strip_text=True) == canonicalize(XML, strip_text=True)
    bare = write_to_text([replace(dag, side={})], "out.xml")
    assert read_content(bare, "in.xml") == [dag]
    assert 'type="LKG"' in bare
    assert "remarks" not in bare


@pytest.mark.parametrize("name", ["out", "out.v2/", "out.tar", "out.tar.xz"])
def test_many_passages_round_trip_in_order(any_dag, tmp_path, name):
    dags = [any_dag(seed) for seed in range(30)]
    for _ in range(2):  # earlier output is replaced
        sdp.write(f"{tmp_path}/{name}", dags)
    round_tripped = sdp.read(f"{tmp_path}/{name}")
    assert [set(dag.edges) for dag in round_tripped] == [set(dag.edges) for dag in dags]
    assert [path.name for path in tmp_path.iterdir()] == [name.rstrip("/")]


def test_file_names_are_unique_and_inside_the_directory(ucca, tmp_path):
    sides = [{"file": name} for name in ("dev/a.xml", "dev/A.xml", "../up.xml", "/abs.xml", "")]
    sdp.write(tmp_path / "out", [ucca("[H a]", id="../x", side=side) for side in sides])
    assert len(sdp.read(tmp_path / "out")) == len(list(tmp_path.rglob("*.xml"))) == 5
    sdp.convert(tmp_path / "out", tmp_path / "all.tar.gz")
    assert len(sdp.read(tmp_path / "all.tar.gz:dev")) == 2
    with pytest.raises(sdp.InputError, match=r"gz:test: holds no \.xml"):
        sdp.read(tmp_path / "all.tar.gz:test")


def test_a_failed_write_keeps_existing_passages(ucca, tmp_path):
    directory, first, second = tmp_path / "out", ucca("[H a]", id="1"), ucca("[H b]", id="2")
    sdp.write(directory, [first])
    control = replace(first, sentence=sdp.Sentence(["\x07"], id="1"))
    for path, dags, cause in [
        (directory, [second], "contains other files"),
        (directory, [control], "control character"),
        (directory, [replace(first, scheme="sdp")], "only UCCA"),
        (directory / "1.xml", [second, second], "only one passage"),
    ]:
        with pytest.raises(sdp.InputError, match=cause):
            sdp.write(path, dags)
    for paths in (directory, directory / "1.xml"), (directory / "1.xml", directory):
        with pytest.raises(sdp.InputError, match="overwrite the input"):
            sdp.convert(*paths)
    assert sdp.read(directory) == [first]
    assert len(list(tmp_path.rglob("*"))) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<root", '<!DOCTYPE root [<!ENTITY a "b">]><root', "1: .*entities are not read"),
        ("&amp;", "&a;", "5: .*undefined entity"),
        ("</root>\n", "", "29: .*truncated"),
        ('layerID="0"', 'layerID="9"', "1: not UCCA XML"),
        ('layerID="2"', 'layerID="1"', "1: two layers"),
        (' text="ran"', "", "6: token 3 has no text"),
        ('<node ID="1.9"', '<node ID="1.2"', "17: a second node"),
        ('toID="1.6"', 'toID="1.66"', "20: no node has the ID 1.66"),
        (' type="D"', "", "20: <edge> has no type"),
        (' remote="True"', "", "15: .*node 1.2 has 2 primary parents"),
        ('toID="1.6" type="D"', 'toID="1.6" type="Terminal"', "18: .*edges into tokens"),
        ('<extra doc="[]" />', "<a>" * 5_000 + "</a>" * 5_000, "3: .*nested over 32"),
    ],
    ids=lambda value: value[:20],
)
def test_an_invalid_passage_raises_with_its_line_number(read_content, old, new, message):
    with pytest.raises(sdp.InputError, match=f"in.xml:{message}"):
        read_content(XML.replace(old, new), "in.xml")


def test_mutated_passages_are_read_or_raise_input_error(fuzz_reader):
    fuzz_reader(XML, "in.xml", ["1", "2", "4", "0", "<", '"', "L", "<edge/>", "<node/>"])


def build_archive(files, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def test_an_archive_is_read_completely_or_raises(read_content):
    files = {"./10.xml": XML.encode(), "9.xml": XML.encode(), "._9.xml": b"\0", "README": b""}
    assert [dag.side["file"] for dag in read_content(build_archive(files), "in.tar")] == [
        "9.xml",
        "10.xml",
    ]
    for name, mode, step in ("in.tar", "w", 256), ("in.tar.xz", "w:xz", 30):
        archive_bytes = build_archive(files, mode)
        for end in range(0, len(archive_bytes.rstrip(b"\0")), step):
            with pytest.raises(sdp.InputError, match=r"truncated|cut off"):
                read_content(archive_bytes[:end], name)
    with pytest.raises(sdp.InputError, match=r"in.tar:a.xml:1: .*encoding"):
        read_content(build_archive({"a.xml": b'<?xml version="1.0" encoding="x"?><a/>'}), "in.tar")


def test_real_passages_round_trip_byte_for_byte(shared, tmp_path):
    source = shared / "data/mrp-sample/ucca/xml.tar.xz"
    sdp.convert(source, tmp_path / "all.dag")
    sdp.convert(tmp_path / "all.dag", tmp_path / "out")
    with tarfile.open(source) as archive:
        files = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
    assert len(files) == 92
    assert files == {name: (tmp_path / "out" / name).read_bytes() for name in files}


def test_terminals_are_ordered_by_the_number_in_their_id(any_dag, tmp_path):
    path, dag = tmp_path / "passage.xml", any_dag(1, length=12)
    sdp.write(path, [dag])
    expected = sdp.read(path)
    tree = ElementTree.parse(path)
    layer = tree.find("layer")
    layer[1:] = sorted(layer[1:], key=lambda node: node.get("ID"), reverse=True)
    tree.write(path)
    assert sdp.read(path) == expected
    assert expected[0].sentence == dag.sentence
    path.write_text(path.read_text().replace('"0.3"', '"third"'))
    with pytest.raises(sdp.InputError, match=r"expected a terminal ID such as 0\.1, found 'third'"):
        sdp.read(path)
