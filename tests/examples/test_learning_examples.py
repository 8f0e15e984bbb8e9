"""The examples that train a model learn their small synthetic tasks."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import sdp
from sdp import synthetic

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)

    def run_example(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        output = capsys.readouterr().out
        return output, [float(number) for number in re.findall(r"([\d.]+)%", output)]

    return run_example


def test_crf_tagger_learns_from_files(run_example, tmp_path):
    paths = [tmp_path / "train.conllu", tmp_path / "test.conllu"]
    for seed, path in enumerate(paths):
        sdp.write(path, synthetic.generate_corpus(200, seed)["syntactic"], "conllu:basic")
    _, (accuracy,) = run_example("crf_tagger.py", *paths)
    assert accuracy > 95


def test_tree_crf_parser_learns(run_example):
    _, (attachment_score,) = run_example("tree_crf_parser.py")
    assert attachment_score > 80


def test_span_labeller_learns_and_keeps_its_constraints(run_example):
    output, (_, constrained_f1) = run_example("span_labeller.py")
    assert constrained_f1 > 85
    assert re.search(r"^with constraints: .* 0 of 50 sentences invalid", output, re.MULTILINE)


def test_decision_focused_losses_beat_squared_error(run_example):
    _, (baseline, *regrets) = run_example("shortest_paths.py")
    assert len(regrets) == 3 and max(regrets) < 0.85 * baseline
