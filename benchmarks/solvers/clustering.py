"""Clustering 300 mentions to a proof, against a cutting-plane loop on SciPy's HiGHS.

python -m benchmarks.solvers.clustering

Both sides are timed from the matrix of scores, separation and building included.
"""

import resource
import subprocess
import sys
import time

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
from benchmarks.peers.clustering_highs import solve_clustering
from testing.clusterings import build_clustering_graph, draw_link_scores

MENTION_COUNT, PEER_TIME_LIMIT = 300, 15
# The mean size of the planted clusters, and the noise
INSTANCES = [(5, 0.6), (5, 0.8), (5, 1.0), (5, 1.1), (2, 0.9), (15, 0.8), (15, 1.1), (50, 0.8)]


def draw_instance(index):
    cluster_size, noise = INSTANCES[index]
    return draw_link_scores(np.random.default_rng(100 + index), MENTION_COUNT, noise, cluster_size)


def cluster_mentions(scores):
    return sp.solve(build_clustering_graph(scores)[0], "exact")


def measure_peak_megabytes():
    """Solve all instances in a new process, after another has compiled the kernels."""
    command = [sys.executable, "-m", __spec__.name, "--solve-only"]
    subprocess.run(command, check=True, capture_output=True)
    return int(subprocess.run(command, check=True, capture_output=True).stdout) * 1024 / 1e6


def measure_instance(index):
    scores = draw_instance(index)
    seconds, solution = measure_cpu_seconds(lambda: cluster_mentions(scores), repeats=1)
    started = time.process_time()
    optimum = solve_clustering(scores, PEER_TIME_LIMIT)
    peer_seconds = time.process_time() - started
    is_same = optimum is None or abs(solution.score - optimum) <= 1e-6 * optimum
    require(solution.status == "optimal" and is_same, f"{solution} against {optimum}")
    prefix = "over " if optimum is None else ""
    print_row(
        *INSTANCES[index],
        format_number(sum(len(factor) for _, factor in solution.generated_factors)),
        prefix + format_number(1000 * peer_seconds),
        format_number(1000 * seconds),
        f"{prefix}{format_number(peer_seconds / seconds)}×",
    )
    return peer_seconds / seconds


def main():
    megabytes = measure_peak_megabytes()
    solve_clustering(draw_instance(0), PEER_TIME_LIMIT)  # loads HiGHS
    print_header("Cluster size", "Noise", "Factors", "HiGHS ms", "structpred ms", "Ratio")
    ratios = [measure_instance(index) for index in range(len(INSTANCES))]
    print(f"\nA process that solves them all peaks at {format_number(megabytes)} MB.")
    mean_ratio = np.exp(np.log(ratios).mean())
    print_headline("Clustering 300 mentions, geometric mean", "HiGHS with cuts", mean_ratio)


if __name__ == "__main__" and "--solve-only" in sys.argv:
    for index in range(len(INSTANCES)):
        cluster_mentions(draw_instance(index))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
elif __name__ == "__main__":
    main()
