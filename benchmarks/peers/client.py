"""Calls to third-party solvers, which run in a separate process and virtual environment."""

import csv
import json
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import structpred as sp
from benchmarks.harness.report import ROOT
from benchmarks.peers.install import PEER_PYTHON, ensure_installed

BOUND_TOLERANCE = 1e-4  # LP values are equal within this × max(1, |value|)

AD3_UNSOLVED_STATUS = 3  # the status with which the C++ AD³ reports its iteration limit

# Step size, residual threshold, iterations. The first is the peer's default.
AD3_SETTINGS = [(eta, threshold, 1000) for threshold in (1e-6, 1e-3) for eta in (0.1, 0.5, 2.0)]


class Timing(NamedTuple):
    seconds: np.ndarray  # CPU time, for each graph
    values: np.ndarray  # of the relaxation
    setting: tuple[float, float, int]
    default_seconds: np.ndarray  # with the first setting
    converged: np.ndarray  # whether the first setting converged, so its value is a bound


def call_peer(job, *arguments):
    """Run a function, named as `module.function`, in the peers' environment."""
    ensure_installed()
    with tempfile.TemporaryDirectory() as directory:
        arguments_path, result_path = (
            Path(directory, "arguments.json"),
            Path(directory, "result.json"),
        )
        arguments_path.write_text(json.dumps(arguments))
        command = [PEER_PYTHON, "-m", "benchmarks.peers.worker", job, arguments_path, result_path]
        subprocess.run(command, check=True, cwd=ROOT, stdout=subprocess.DEVNULL)
        return json.loads(result_path.read_text())


def is_close(values, reference):
    return np.abs(values - reference) <= BOUND_TOLERANCE * np.maximum(1.0, np.abs(reference))


def is_as_tight(bounds, reference):
    return bounds <= reference + BOUND_TOLERANCE * np.maximum(1.0, np.abs(reference))


def time_ad3(graphs, settings=AD3_SETTINGS):
    """Time the C++ AD³'s solve call on graphs of logic, pair and budget factors.

    It gets the fastest of the settings that give the same values as the first. Its Python API
    reports the relaxed solution's value, which is the bound once it has converged.
    """
    with tempfile.TemporaryDirectory() as directory:
        sp.write(Path(directory, "graphs.fg"), graphs)
        results = np.array(
            call_peer("ad3_jobs.time_relaxations", str(Path(directory, "graphs.fg")), settings)
        )
    timings = [
        Timing(
            rows[:, 0],
            rows[:, 1],
            setting,
            results[0, :, 0],
            results[0, :, 2] != AD3_UNSOLVED_STATUS,
        )
        for rows, setting in zip(results, settings, strict=True)
    ]
    valid_timings = [
        timing for timing in timings if is_close(timing.values, timings[0].values).all()
    ]
    return min(valid_timings, key=lambda timing: timing.seconds.sum())._replace(
        values=timings[0].values
    )


def list_public_instances(directory):
    """Return the path, LP value and MAP value of each instance in `directory/optima.tsv`."""
    with Path(directory, "optima.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return [
        (Path(directory, row["file"]).resolve(), float(row["lp_value"]), float(row["map_value"]))
        for row in rows
    ]


def read_instance(path):
    evidence = Path(f"{path}.evid")
    with warnings.catch_warnings(action="ignore"):  # one published file ends in an extra token
        return sp.read(path, evidence if evidence.exists() else None)[0]
