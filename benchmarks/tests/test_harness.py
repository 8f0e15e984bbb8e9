"""The benchmark harness. No test here runs a benchmark."""

import shutil
import sys
from importlib import import_module
from pkgutil import iter_modules

import pytest

from benchmarks.harness import pages, runner, summary
from benchmarks.harness.report import ROOT
from benchmarks.harness.targets import find_target_misses, read_targets

MODULES = [
    f"benchmarks.{package}.{module.name}"
    for package in ("solvers", "parsing", "accuracy")
    for module in iter_modules([str(ROOT / "benchmarks" / package)])
]


@pytest.mark.parametrize("name", MODULES)
def test_module_imports_and_documents_its_own_command(name):
    docstring = import_module(name).__doc__
    assert ("python -m benchmarks" in docstring) == (f"python -m {name}" in docstring)


def test_every_result_in_the_docs_has_a_target():
    targets = read_targets()
    assert targets.keys() <= runner.BENCHMARKS.keys()
    for name, rows in runner.read_results().items():
        assert {row["work"] for row in rows} <= targets.get(name, {}).keys()


@pytest.mark.parametrize(
    ("ratio", "seconds", "miss_count"), [(1, 20, 0), (0.9, 20, 1), (0.9, 21, 2)]
)
def test_target_misses_are_reported(ratio, seconds, miss_count):
    results = {name: [] for name in runner.BENCHMARKS}
    results["smatch"] = [{"work": "Exact Smatch, the worst corpus", "ratio": ratio}]
    results["start"] = [{"work": "The longest first compilation", "seconds": seconds}]
    messages = list(find_target_misses(results))
    assert sum(message.startswith("target missed") for message in messages) == miss_count
    assert "not measured: gpu-parser: Parsing on a GPU" in messages


def test_summary_skips_empty_blocks_and_shows_no_targets(tmp_path, monkeypatch, capsys):
    docs_directory = shutil.copytree(pages.DOCS_DIRECTORY, tmp_path / "docs")
    for module in pages, summary:
        monkeypatch.setattr(module, "DOCS_DIRECTORY", docs_directory)
    for name in runner.BENCHMARKS:
        pages.write_block(name, "")
    row = '{"work": "Parsing on a GPU", "against": "SuPar", "ratio": 2.5}'
    pages.write_block("gpu-parser", f"<!-- headline {row} -->")
    monkeypatch.setattr(sys, "argv", ["benchmarks", "--summary"])
    runner.main()
    rows = pages.read_block("summary").strip().splitlines()[2:]
    assert rows == ["| Parsing on a GPU | SuPar | 2.5 |"]
    assert "Parsing on a GPU: 2.5×, expected at least 5×" in capsys.readouterr().out
