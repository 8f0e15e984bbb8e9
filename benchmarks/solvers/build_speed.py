"""Building graphs, and building and solving small ones, against the C++ AD³'s Python API.

python -m benchmarks.solvers.build_speed
"""

import numpy as np

import structpred as sp
from benchmarks.harness.report import (
    format_number,
    measure_cpu_seconds,
    print_header,
    print_headline,
    print_row,
    require,
)
from benchmarks.peers.client import (
    AD3_SETTINGS,
    AD3_UNSOLVED_STATUS,
    call_peer,
    is_as_tight,
    is_close,
)
from structpred.problem.flattening import flatten_graphs

RING_SIZE = 1_000_000
GRAPH_COUNT, VARIABLE_COUNT = 1000, 20  # of the small graphs


def build_ring(scores):
    graph = sp.FactorGraph()
    x, i = graph.binary(scores), np.arange(len(scores))
    graph.add(sp.AtMostOne(sp.stack([x, x[i - 1], x[i - 2]], axis=-1)))
    return graph


def draw_small_graphs():
    """Packing problems with rewards: ten at-most-ones over four variables, and ten pairs."""
    rng = np.random.default_rng(0)
    cliques, pairs = (rng.random((10, VARIABLE_COUNT)).argsort()[:, :width] for width in (4, 2))
    return (
        rng.normal(0.5, 1, (GRAPH_COUNT, VARIABLE_COUNT)),
        cliques,
        pairs,
        rng.normal(size=(GRAPH_COUNT, len(pairs))),
    )


def build_and_solve(scores, cliques, pairs, pair_scores):
    """One graph, or a batch of them as one. Returns the bound and the relaxation's values."""
    graph = sp.FactorGraph()
    x = graph.binary(scores)
    graph.add(sp.AtMostOne(x[..., cliques]))
    graph.add(sp.Pair(x[..., pairs[:, 0]], x[..., pairs[:, 1]], pair_scores))
    solution = sp.solve(graph, "lp")
    return solution.bound, solution.relaxed[x]


def time_small_graphs():
    scores, cliques, pairs, pair_scores = arrays = draw_small_graphs()
    runs = [
        call_peer("ad3_jobs.time_small_graphs", *(a.tolist() for a in arrays), s)
        for s in AD3_SETTINGS
    ]
    values, statuses = np.array(runs[0][1]).T
    is_converged = statuses != AD3_UNSOLVED_STATUS  # elsewhere its value is not a bound
    peer_seconds = min(
        seconds for seconds, rows in runs if is_close(np.array(rows)[:, 0], values).mean() >= 0.99
    )
    batch_seconds, (total, _) = measure_cpu_seconds(lambda: build_and_solve(*arrays))
    instances = list(zip(scores, pair_scores, strict=True))
    single_seconds, bounds = measure_cpu_seconds(
        lambda: [build_and_solve(s, cliques, pairs, b)[0] for s, b in instances], 1
    )
    require(
        is_as_tight(np.array(bounds), values)[is_converged].all(),
        "a single graph's bound is looser",
    )
    require(is_as_tight(total, sum(bounds)), "the batch's bound is looser")
    return peer_seconds, batch_seconds, single_seconds


def main():
    peer_seconds, batch_seconds, single_seconds = time_small_graphs()
    scores, peer_ring_seconds = (
        np.random.default_rng(0).normal(size=RING_SIZE),
        call_peer("ad3_jobs.time_ring_building", RING_SIZE),
    )
    ring_seconds, _ = measure_cpu_seconds(lambda: flatten_graphs([build_ring(scores)]))
    print_header("Work", "C++ ms", "structpred ms", "Ratio")
    for work, baseline, seconds in (
        (
            f"Build and solve {GRAPH_COUNT:,} graphs of {VARIABLE_COUNT} variables, in bulk",
            peer_seconds,
            batch_seconds,
        ),
        ("Build and solve one of them", peer_seconds / GRAPH_COUNT, single_seconds / GRAPH_COUNT),
        ("Build a million factors", peer_ring_seconds, ring_seconds),
    ):
        print_row(
            work,
            format_number(1000 * baseline),
            format_number(1000 * seconds),
            f"{format_number(baseline / seconds)}×",
        )
    print_headline(
        f"Build and solve {GRAPH_COUNT:,} small graphs", "`ad3`", peer_seconds / batch_seconds
    )
    print_headline("Build and solve one small graph", "`ad3`", peer_seconds / single_seconds)


if __name__ == "__main__":
    main()
