"""A training step of SPO+, against PyEPO with the fastest open solver of its OR-Tools back end.

python -m benchmarks.solvers.spo_speed

Both sides train the same linear model on PyEPO's synthetic data, and get the true optima
beforehand. Our step includes building the graph; PyEPO's model is built once.
"""

import math
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import structpred as sp
from benchmarks.harness.report import (
    format_number,
    print_header,
    print_headline,
    print_row,
    require,
)
from benchmarks.harness.training import time_training_step
from benchmarks.peers.client import call_peer

# For each task: the peer's job and its arguments
TASKS = {
    "Shortest path, 5 × 5 grid": ("time_shortest_path", 5),
    "Shortest path, 15 × 15 grid": ("time_shortest_path", 15),
    "Knapsack, 50 items": ("time_knapsack", 50, 1),
    "Knapsack, 32 items, 2 constraints": ("time_knapsack", 32, 2),
}


def compute_path_loss(predicted, true, optima, edges):
    graph = sp.FactorGraph()
    x = graph.binary(-predicted)
    graph.add(sp.Path(x, edges, 0, edges.max()))
    return compute_mean_loss(graph, x, -true, optima)


def compute_knapsack_loss(predicted, true, optima, weights, capacities):
    graph = sp.FactorGraph()
    x = graph.binary(predicted)
    graph.add(sp.Knapsack(x[:, None], weights, capacities))
    return compute_mean_loss(graph, x, true, optima)


def compute_mean_loss(graph, x, true, optima):
    gold = {x: optima.round()}
    return sp.nn.compute_spo_plus_loss(graph, {x: true}, gold=gold, batched=True, reduction="mean")


def measure_task(name, job, *arguments):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "data.npz")
        solver, peer_seconds, peer_loss = call_peer(f"pyepo_jobs.{job}", str(path), *arguments)
        arrays = dict(np.load(path))
    data = [arrays.pop(f"arr_{index}") for index in range(3)]
    compute_loss = compute_path_loss if "edges" in arrays else compute_knapsack_loss
    seconds, loss = time_training_step(partial(compute_loss, **arrays), data)
    require(math.isclose(loss, peer_loss, rel_tol=1e-3), f"{name}: loss {loss}, not {peer_loss}")
    milliseconds = [format_number(1000 * time) for time in (peer_seconds, seconds)]
    print_row(name, f"`{solver}`", *milliseconds, f"{format_number(peer_seconds / seconds)}×")
    return peer_seconds / seconds


if __name__ == "__main__":
    print_header("Task", "PyEPO's solver", "PyEPO ms", "structpred ms", "Ratio")
    ratios = [measure_task(name, *job) for name, job in TASKS.items()]
    print_headline("A training step of SPO+, the worst task", "PyEPO", min(ratios))
