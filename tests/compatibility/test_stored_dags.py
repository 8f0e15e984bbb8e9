"""`.dag` files that an earlier release wrote, which must still be read in full.

Beside `SCHEME.dag` are the file that it was converted from, and its bracket notation in
`SCHEME.txt`. Never regenerate one.
"""

import json
from pathlib import Path

import pytest

import sdp

STORED_FILES = sorted(Path(__file__).parent.glob("dags/*/*.dag"))
pytestmark = pytest.mark.parametrize(
    "path", STORED_FILES, ids=lambda path: path.stem + path.parent.name
)


def read_records(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def test_a_stored_file_gives_its_stored_dags(path):
    expected = path.with_suffix(".txt").read_text(encoding="utf-8").splitlines()
    assert list(map(str, sdp.read(path))) == expected


def test_rewriting_a_stored_file_keeps_every_field(path, tmp_path):
    sdp.write(tmp_path / "copy.dag", sdp.read(path))
    assert read_records(tmp_path / "copy.dag") == read_records(path)


def test_a_stored_file_converts_back_to_its_source(path, tmp_path):
    (source,) = (
        sibling
        for sibling in path.parent.glob(f"{path.stem}.*")
        if sibling.suffix not in (".dag", ".txt")
    )
    sdp.convert(path, tmp_path / source.name)
    actual, expected = sdp.read(tmp_path / source.name), sdp.read(source)
    assert list(map(str, actual)) == list(map(str, expected))
