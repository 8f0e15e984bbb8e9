"""Comparison of benchmark results with `targets.toml`."""

import tomllib
from pathlib import Path

from benchmarks.harness.report import format_number


def read_targets():
    return tomllib.loads(Path(__file__).with_name("targets.toml").read_text(encoding="utf-8"))


def find_target_misses(results):
    """Yield a message for each target that is missed or not measured.

    `results` maps a benchmark's name to its rows from `parse_results`.
    """
    for name, targets in read_targets().items():
        rows = {row["work"]: row for row in results[name]}
        for work, target in targets.items():
            if work not in rows:
                yield f"not measured: {name}: {work}"
            elif "min_ratio" in target and rows[work]["ratio"] < target["min_ratio"]:
                actual, expected = map(format_number, (rows[work]["ratio"], target["min_ratio"]))
                yield f"target missed: {name}: {work}: {actual}×, expected at least {expected}×"
            elif "max_seconds" in target and rows[work]["seconds"] > target["max_seconds"]:
                actual, expected = rows[work]["seconds"], target["max_seconds"]
                yield f"target missed: {name}: {work}: {actual} s, expected at most {expected} s"
