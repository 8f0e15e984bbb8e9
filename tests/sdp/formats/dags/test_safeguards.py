"""A writer raises, repairs or warns when it cannot represent its input."""

import pytest

import sdp
from sdp import Dag, InputError, Sentence

SCENE = Dag(Sentence(["a"], id="1"), [(0, 2, "H"), (2, 1, "Terminal")])


def test_writing_units_as_arcs_warns(tmp_path):
    with pytest.warns(UserWarning, match="cannot hold units"):
        sdp.write(tmp_path / "out.sdp", [SCENE])


def test_only_the_root_word_of_a_predicted_tree_is_root(tmp_path):
    edges = [(0, 3, "head"), (3, 5, "head"), (3, 4, "root")]
    edges += [(5, 1, "Terminal"), (4, 2, "Terminal")]
    sdp.write(tmp_path / "out.conllu", [Dag(Sentence(["a", "b"]), edges, "conllu")])
    rows = [line.split("\t") for line in (tmp_path / "out.conllu").read_text().splitlines()]
    assert [row[7] for row in rows if len(row) == 10] == ["root", "dep"]


def test_an_empty_edge_label_raises(tmp_path):
    sdp.write(path := tmp_path / "a.dag", [SCENE])
    path.write_text(path.read_text().replace('"H"', '""'))
    with pytest.raises(InputError, match=r"a\.dag:1"):
        sdp.read(path)


def test_replacing_a_directory_keeps_its_mode_and_loses_nothing_else(tmp_path):
    directory = tmp_path / "out"
    directory.mkdir(0o700)
    sdp.write(directory, [SCENE])
    assert directory.stat().st_mode & 0o777 == 0o700
    (directory / "empty").mkdir()
    with pytest.raises(InputError, match="such as empty"):
        sdp.write(directory, [SCENE])
    (directory / "empty").rmdir()
    (directory / "link").symlink_to(tmp_path)
    with pytest.raises(InputError, match="such as link"):
        sdp.write(directory, [SCENE])
    with pytest.raises(InputError, match="link to a directory"):
        sdp.read(directory)
