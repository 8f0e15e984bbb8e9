"""Tiny models of each format version, which every later release must open with the same parses.

A directory holds a model, trained on the synthetic corpus, and `parsed.*`, its parses. Never
regenerate one: when the format changes, add a directory and a migration.
"""

from pathlib import Path

import pytest

import sdp

STORED_MODELS = sorted((Path(__file__).parent / "models").iterdir())


@pytest.mark.parametrize("directory", STORED_MODELS, ids=lambda directory: directory.name)
def test_a_stored_model_gives_its_stored_parses(directory):
    parser = sdp.load(directory)
    for task in parser.tasks:
        (path,) = directory.glob(f"parsed.{task}.*")
        expected = sdp.read(path)
        assert parser.parse([each.sentence for each in expected], task) == expected
