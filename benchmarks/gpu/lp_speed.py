"""`solver="lp"` on a GPU against the CPU solver on one thread, to the same bound.

python -m benchmarks.gpu.lp_speed [FACTOR_COUNT]

The CPU solver runs a fixed number of iterations, in a process for each family. The GPU then runs
until its bound is as tight. Both times include building the graph from arrays, and exclude
compilation. "Above the optimum" compares the common bound with that of a long run on the GPU.
"""

import math
import multiprocessing
import statistics
import sys
import time
from bisect import bisect_left
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import structpred as sp
from benchmarks.harness.report import (
    format_number,
    print_header,
    print_headline,
    print_row,
    require,
)

DEVICE = "cuda"
WARM_UP_FACTOR_COUNT = 1000
LONG_RUN_ITERATIONS = 4000
ITERATION_CHOICES = range(16, LONG_RUN_ITERATIONS + 1, 16)


def compute_grid_side(factor_count):
    return math.isqrt(factor_count // 2) + 2


def draw_spin_glass(rng, factor_count):
    """Normal fields and couplings over spins of ±1, restated over variables of 0 and 1."""
    side = compute_grid_side(factor_count)
    fields, down, right = (
        rng.normal(size=shape) for shape in ((side, side), (side - 1, side), (side, side - 1))
    )
    for neighbors, couplings in (
        (fields[1:], down),
        (fields[:-1], down),
        (fields[:, 1:], right),
        (fields[:, :-1], right),
    ):
        neighbors -= couplings
    return 2 * fields, 4 * down, 4 * right


def build_spin_glass(scores, down, right):
    graph = sp.FactorGraph()
    x = graph.binary(scores)
    graph.add(sp.Pair(x[1:], x[:-1], down))
    graph.add(sp.Pair(x[:, 1:], x[:, :-1], right))
    return graph


def draw_scopes(rng, factor_count, width):
    return rng.random(factor_count), rng.integers(factor_count, size=(factor_count, width))


def build_set_packing(profits, scopes):
    graph = sp.FactorGraph()
    graph.add(sp.AtMostOne(graph.binary(profits)[scopes]))
    return graph


def build_set_cover(costs, scopes):
    graph = sp.FactorGraph()
    graph.add(sp.Or(graph.binary(-costs)[scopes]))
    return graph


def draw_potts_grid(rng, factor_count):
    side = compute_grid_side(factor_count)
    return rng.normal(size=(side, side, 4)), np.eye(4)


def build_potts_grid(scores, table):
    graph = sp.FactorGraph()
    y = graph.categorical(scores)
    graph.add(sp.Table([y[1:], y[:-1]], table))
    graph.add(sp.Table([y[:, 1:], y[:, :-1]], table))
    return graph


# The last entry is the CPU's iteration count, which keeps the script within about 90 s.
FAMILIES = {
    "Spin glass: a grid of `Pair`": (draw_spin_glass, build_spin_glass, 256),
    "Set packing: random `AtMostOne` of 4": (partial(draw_scopes, width=4), build_set_packing, 128),
    "Set cover: random `Or` of 3": (partial(draw_scopes, width=3), build_set_cover, 160),
    "Potts grid: 4 × 4 `Table`": (draw_potts_grid, build_potts_grid, 128),
}


def make_builder(name, factor_count):
    draw_arrays, build_graph, _ = FAMILIES[name]
    return partial(build_graph, *draw_arrays(np.random.default_rng(0), factor_count))


def time_solve(build_graph, **options):
    started = time.perf_counter()
    solution = sp.solve(build_graph(), "lp", **options)
    return time.perf_counter() - started, solution


def measure_cpu(name, factor_count):
    time_solve(make_builder(name, WARM_UP_FACTOR_COUNT))
    seconds, solution = time_solve(
        make_builder(name, factor_count), max_iterations=FAMILIES[name][2]
    )
    return seconds, solution.iterations, solution.bound, solution.tolerance


def measure_gpu(graph, build_graph, target_bound):
    def reaches_target(iterations):
        return sp.solve(graph, "lp", device=DEVICE, max_iterations=iterations).bound <= target_bound

    count = 1
    while count < len(ITERATION_CHOICES) and not reaches_target(ITERATION_CHOICES[count - 1]):
        count *= 2
    count = min(count, len(ITERATION_CHOICES))
    index = bisect_left(ITERATION_CHOICES, True, count // 2, count - 1, key=reaches_target)
    options = {"device": DEVICE, "max_iterations": ITERATION_CHOICES[index]}
    runs = [time_solve(build_graph, **options) for _ in range(3)]
    return statistics.median(seconds for seconds, _ in runs), runs[0][1]


def main(factor_count=1_000_000):
    import torch

    require(torch.cuda.is_available(), "this benchmark needs a CUDA device")
    factor_count, context = int(factor_count), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(FAMILIES), context) as pool:
        baselines = {name: pool.submit(measure_cpu, name, factor_count) for name in FAMILIES}
        builders = {name: make_builder(name, factor_count) for name in FAMILIES}
        optima = {
            name: time_solve(build, device=DEVICE, max_iterations=LONG_RUN_ITERATIONS)[1].bound
            for name, build in builders.items()
        }
    print(f"On one {torch.cuda.get_device_name()}:")
    columns = "CPU iterations", "CPU s", "GPU iterations", "GPU s", "Speed-up"
    print_header("Family", "Factors", "Above the optimum", *columns)
    ratios = []
    for name, build_graph in builders.items():
        cpu_seconds, cpu_iterations, bound, tolerance = baselines[name].result()
        graph = build_graph()
        gpu_seconds, solution = measure_gpu(graph, build_graph, bound + tolerance)
        require(solution.bound <= bound + tolerance, f"{name}: {solution}, expected {bound}")
        ratios.append(cpu_seconds / gpu_seconds)
        print_row(
            name,
            f"{graph.num_factors:,}",
            f"{max(bound - optima[name], 0) / abs(bound):.0e}",
            *(
                cpu_iterations,
                format_number(cpu_seconds),
                solution.iterations,
                format_number(gpu_seconds),
            ),
            f"{format_number(ratios[-1])}×",
        )
    work = '`"lp"` on a GPU, a million factors, geometric mean'
    print_headline(work, "the CPU solver on one thread", statistics.geometric_mean(ratios))


if __name__ == "__main__":
    main(*sys.argv[1:])
