"""Batches of disjoint structured factors, against specialised decoding libraries.

python -m benchmarks.solvers.structure_speed

We are timed from the array of scores to the array of the answer, building included. The peers are
timed on their decoding call alone, with their input made beforehand.
"""

import tempfile
from pathlib import Path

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
from benchmarks.peers.client import call_peer

# For each kind: its name, its peer, and the shapes of the batches
KINDS = {
    "chain": ("`Sequence`", "torch-struct", [(256, 32, 5), (64, 32, 17), (8, 32, 45)]),
    "projective": ("Projective `Arborescence`", "torch-struct", [(256, 11, 11), (64, 41, 41)]),
    "tree": ("`Arborescence`", "NetworkX", [(64, 11, 11), (16, 41, 41)]),
    "matching": ("`Matching`", "SciPy", [(1000, 8, 8), (256, 30, 30), (16, 200, 200)]),
}


def decode_batch(kind, scores, *transitions):
    graph = sp.FactorGraph()
    x = graph.categorical(scores) if kind == "chain" else graph.binary(scores)
    if kind == "chain":
        graph.add(sp.Sequence(x, *transitions))
    elif kind == "matching":
        graph.add(sp.Matching(x))
    else:
        graph.add(sp.Arborescence(x, projective=kind == "projective"))
    solution = sp.solve(graph)
    return solution, solution[x]


def measure_batch(kind, shape):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape)] + [rng.normal(size=shape[-1:] * 2)] * (kind == "chain")
    with tempfile.TemporaryDirectory() as directory:
        np.savez(Path(directory, "scores.npz"), *arrays)
        peer_seconds, score = call_peer(
            "other_jobs.time_structure", kind, str(Path(directory, "scores.npz"))
        )
    seconds, (solution, _) = measure_cpu_seconds(lambda: decode_batch(kind, *arrays))
    is_same = solution.status == "optimal" and abs(solution.score - score) <= 1e-5 * score
    require(is_same, f"{kind}: {solution} against {score}")
    times = (
        format_number(1000 * peer_seconds),
        format_number(1000 * seconds),
        f"{format_number(peer_seconds / seconds)}×",
    )
    print_row(KINDS[kind][0], " × ".join(map(str, shape)), KINDS[kind][1], *times)
    return peer_seconds / seconds


if __name__ == "__main__":
    print_header("Factor", "Batch", "Peer", "Peer ms", "structpred ms", "Ratio")
    min_ratios = [min([measure_batch(kind, shape) for shape in KINDS[kind][2]]) for kind in KINDS]
    for (name, peer, _), ratio in zip(KINDS.values(), min_ratios, strict=True):
        print_headline(f"{name}, the worst batch", peer, ratio)
