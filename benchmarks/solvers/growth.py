"""How time and memory grow at 10 and 100 times a base size.

python -m benchmarks.solvers.growth

Each row builds, or reads, a graph and solves it. Memory is the peak of what Python and NumPy hold.
"""

import tempfile
import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np

import structpred as sp
from benchmarks.harness.report import format_number, measure_cpu_seconds, print_header, print_row
from testing.workloads import build_chains, build_grid, build_ladder, build_parser_graph

SCRATCH_DIRECTORY = tempfile.TemporaryDirectory()


@cache
def write_grid(name, side_length):
    path = Path(SCRATCH_DIRECTORY.name, f"{side_length}{name}")
    sp.write(path, build_grid(np.random.default_rng(0), side_length, 2))
    return path


def scale_side(base_side, scale):
    return round(base_side * scale**0.5)


# A function that builds a graph of `scale` times the base size, and the options of `sp.solve`.
WORKLOADS = {
    'A sentence of 20 words with 50 labels, `"ad3"`': (
        lambda rng, scale: build_parser_graph(rng, scale_side(20, scale)),
        {"solver": "ad3"},
    ),
    "64 chains of 32 × 17 states": (lambda rng, scale: build_chains(rng, 64 * scale, 32, 17), {}),
    "One chain of 500 × 17 states": (lambda rng, scale: build_chains(rng, 1, 500 * scale, 17), {}),
    'A binary grid of 30 × 30, `"ad3"`': (
        lambda rng, scale: build_grid(rng, scale_side(30, scale), 2),
        {"solver": "ad3"},
    ),
    "A grid of 15 × 15 with 8 states, 20 iterations": (
        lambda rng, scale: build_grid(rng, scale_side(15, scale), 8),
        {"solver": "lp", "max_iterations": 20},
    ),
    'A frustrated ladder of 50 rungs, `"exact"`': (
        lambda rng, scale: build_ladder(rng, 50 * scale),
        {"solver": "exact"},
    ),
    "Reading a `.fg` grid of 15 × 15": (
        lambda _, scale: sp.read(write_grid(".fg", scale_side(15, scale))),
        {"solver": "lp", "max_iterations": 0},
    ),
    "Reading a `.uai` grid of 15 × 15": (
        lambda _, scale: sp.read(write_grid(".uai", scale_side(15, scale))),
        {"solver": "lp", "max_iterations": 0},
    ),
}


def measure_workload(build_graph, options, scale):
    def build_and_solve():
        return sp.solve(build_graph(np.random.default_rng(0), scale), **options)

    seconds, _ = measure_cpu_seconds(build_and_solve, repeats=1)
    tracemalloc.start()
    build_and_solve()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return format_number(1000 * seconds), format_number(peak / 2**20)


if __name__ == "__main__":
    print_header("Base size", "ms", "at 10×", "at 100×", "MB", "at 10×", "at 100×")
    for name, (build_graph, options) in WORKLOADS.items():
        times, memory = zip(
            *(measure_workload(build_graph, options, n) for n in (1, 10, 100)), strict=True
        )
        print_row(name, *times, *memory)
