"""Solving on several threads, against one. It needs as many idle cores as threads.

python -m benchmarks.solvers.thread_speed [--only graphs | lists]
"""

import argparse
import os
import time
from collections import defaultdict
from statistics import geometric_mean

import numpy as np

import structpred as sp
from benchmarks.harness.report import (
    format_number,
    print_header,
    print_headline,
    print_row,
    require,
)
from testing.workloads import build_chains, build_grid, build_parser_graph

THREAD_COUNTS = [count for count in (2, 4, 8) if count <= max(os.cpu_count(), 2)]
HEADLINE_THREAD_COUNTS = {2, 8}
REPEAT_COUNT = 3


def add_potts_grid(graph, scores):
    y = graph.categorical(scores)
    for a, b in (y[1:], y[:-1]), (y[:, 1:], y[:, :-1]):
        graph.add(sp.Table([a, b], 0.6 * np.eye(scores.shape[-1])))


def add_pair_grid(graph, scores):
    """An Ising model in a random field."""
    x = graph.binary(scores - 4)
    for a, b in (x[1:], x[:-1]), (x[:, 1:], x[:, :-1]):
        graph.add(sp.Pair(a, b, 2.0))


def add_assignments(graph, scores):
    x = graph.binary(scores)
    graph.add(sp.ExactlyOne(x))
    graph.add(sp.ExactlyOne(x.swapaxes(1, 2)))


def add_chains(graph, scores):
    count, length, states = scores.shape
    lengths = np.linspace(length / 2, length, count)
    y = graph.categorical(scores, mask=np.arange(length) < lengths[:, None])
    graph.add(sp.Sequence(y, scores[0, :states]))


def add_trees(graph, scores):
    graph.add(sp.Arborescence(graph.binary(scores), projective=True))


#: The function that fills one graph, and the shape of its scores
GRAPHS = {
    "Potts grid, 100 × 100 × 8": (add_potts_grid, (100, 100, 8)),
    "Pair grid, 300 × 300": (add_pair_grid, (300, 300)),
    "2,000 assignments, 12 × 12": (add_assignments, (2000, 12, 12)),
    "1,024 padded chains, 128 × 17": (add_chains, (1024, 128, 17)),
    "1,024 projective trees, 40 words": (add_trees, (1024, 41, 41)),
}
#: The number of graphs in a small list, and how to make one. A large list has ten times as many.
LISTS = {
    "sentences of 20 words": (200, lambda rng: build_parser_graph(rng, 20)),
    "graphs of 32 chains": (64, lambda rng: build_chains(rng, 32, 32, 17)),
    "grids of 12 × 12 with 4 states": (64, lambda rng: build_grid(rng, 12, 4)),
}


def measure_speedups(name, build_graphs):
    """Each thread count's speed-up with building and without, from the minimum wall times."""
    seconds, results = defaultdict(list), set()
    for threads in [1, *THREAD_COUNTS] * REPEAT_COUNT:
        started = time.perf_counter()
        graphs = build_graphs()
        built = time.perf_counter()
        solutions = sp.solve(graphs, "ad3", threads=threads)
        finished = time.perf_counter()
        seconds[threads].append((finished - started, finished - built))
        results.add(tuple((s.score, s.bound, s.iterations) for s in solutions))
    require(len(results) == 1, f"{name}: the results depend on the thread count")
    return {n: np.min(seconds[1], axis=0) / np.min(seconds[n], axis=0) for n in THREAD_COUNTS}


def report_graphs():
    print_header("One graph: built and solved (solved alone)", *get_column_titles())
    rows = []
    for name, (add_factors, shape) in GRAPHS.items():
        scores = np.random.default_rng(0).normal(size=shape)

        def build_graphs(add_factors=add_factors, scores=scores):
            graph = sp.FactorGraph()
            add_factors(graph, scores)
            return [graph]

        rows.append(measure_speedups(name, build_graphs))
        print_row(
            name, *(f"{format_number(a)}× ({format_number(b)}×)" for a, b in rows[-1].values())
        )
    report_headlines("One graph", rows)


def report_lists():
    print_header("A list of graphs: solved alone", *get_column_titles())
    rng, rows = np.random.default_rng(0), []
    for name, (small, create_graph) in LISTS.items():
        for count in small, 10 * small:
            graphs = [create_graph(rng) for _ in range(count)]
            rows.append(measure_speedups(name, graphs.copy))
            print_row(f"{count:,} {name}", *(f"{format_number(b)}×" for _, b in rows[-1].values()))
    report_headlines("A list of graphs", rows)


def get_column_titles():
    return [f"{count} threads" for count in THREAD_COUNTS]


def report_headlines(work, rows):
    for count in sorted(HEADLINE_THREAD_COUNTS.intersection(THREAD_COUNTS)):
        ratio = geometric_mean(row[count][0] for row in rows)
        print_headline(f"{work} on {count} threads, geometric mean", "one thread", ratio)


if __name__ == "__main__":
    reports = {"graphs": report_graphs, "lists": report_lists}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=reports)
    only = parser.parse_args().only
    for report in [reports[only]] if only else reports.values():
        report()
