"""How long the commands take to start: once compiled, and the first time ever.

python -m benchmarks.solvers.start_speed

The first runs use a copy of the packages in which nothing can be cached, as in a read-only
installation, so the compiled code goes to the user's cache directory. The second run must find it.
"""

import compileall
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

import structpred as sp
from benchmarks.harness.processes import measure_process_seconds
from benchmarks.harness.report import (
    ROOT,
    format_number,
    print_duration,
    print_header,
    print_headline,
    print_row,
)
from testing.workloads import build_chains, build_grid, build_ladder, build_parser_graph

EXAMPLES = ["examples/dependency_trees.py", "examples/matching.py"]


def measure_start_up(name, arguments, package):
    runs = [
        (
            measure_process_seconds("-c", f"import {package}"),
            measure_process_seconds("-m", "structpred", *arguments),
        )
        for _ in range(7)
    ]
    import_seconds, command_seconds = np.median(runs, axis=0)
    print_row(
        name,
        format_number(command_seconds),
        f"`import {package}`",
        format_number(import_seconds),
        f"{format_number(command_seconds / import_seconds)}×",
    )
    return f"Start of {name}", f"`import {package}`", import_seconds / command_seconds


def create_read_only_copy(directory):
    """Replace each `__pycache__` by a file, because permissions do not restrict root."""
    for package in "structpred", "sdp":
        copy = directory / package
        shutil.copytree(ROOT / package, copy, ignore=shutil.ignore_patterns("__pycache__"))
        for marker in list(copy.rglob("__init__.py")):
            marker.with_name("__pycache__").touch()


def measure_compilation(directory, name, *command):
    """How much longer a command takes the first time than the second."""
    with tempfile.TemporaryDirectory() as cache:
        variables = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
        options = {"cwd": directory, "env": variables | {"XDG_CACHE_HOME": cache}}
        first, second = (measure_process_seconds(*command, **options) for _ in range(2))
    print_row(name, format_number(first), format_number(second))
    return first - second


def measure_first_solve(directory, name, graph, solver, *options):
    sp.write(directory / "first.fg", graph)
    command = "-m", "structpred", "solve", "first.fg", "--solver", solver, *options
    return measure_compilation(directory, f'{name}, `"{solver}"`', *command)


def build_dense_graph(rng):
    """No method proves its optimum in seconds, so the portfolio starts them all."""
    graph, (a, b) = sp.FactorGraph(), np.triu(rng.random((60, 60)) < 0.3, 1).nonzero()
    y = graph.categorical(rng.normal(size=(60, 4)))
    graph.add(sp.Table([y[a], y[b]], rng.normal(size=(len(a), 4, 4))))
    return graph


def main(directory):
    compileall.compile_dir(ROOT / "structpred", quiet=1)  # as an installation does
    rng = np.random.default_rng(0)
    sp.write(directory / "small.fg", build_ladder(rng, 5))
    print_header("Command", "Seconds", "Against", "Seconds", "Ratio")
    rows = [
        measure_start_up("`structpred --help`", ["--help"], "numpy"),
        measure_start_up("`structpred solve`", ["solve", directory / "small.fg"], "numba"),
    ]
    create_read_only_copy(directory)
    hard_graph = build_grid(rng, 6, 3)
    y, (a, b) = hard_graph.variable_records[0].variables.reshape(36, 3), np.triu_indices(14, 1)
    hard_graph.add(sp.Table([y[a], y[b]], rng.normal(0, 2, (len(a), 3, 3))))
    (directory / "first.txt").write_text("Dogs chase cats.")
    print_header("Job", "First run, s", "Second, s")
    longest = max(
        measure_first_solve(directory, "Chains", build_chains(rng, 4, 10, 5), "ad3"),
        measure_first_solve(directory, "A sentence", build_parser_graph(rng, 20), "ad3"),
        measure_first_solve(directory, "Tables with a loose LP", hard_graph, "exact"),
        measure_first_solve(
            directory,
            "Every method for tables, for 2 s",
            build_dense_graph(rng),
            "auto",
            "--time-limit",
            "2",
        ),
        measure_compilation(directory, "`sdp parse`", "-m", "sdp", "parse", "first.txt"),
        *(
            measure_compilation(directory, f"`{name}`", "-c", (ROOT / name).read_text())
            for name in EXAMPLES
        ),
    )
    for row in rows:
        print_headline(*row)
    print_duration("The longest first compilation", longest)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
