"""The default solver against specialised ones: minimum cuts, α-expansion and knapsacks.

python -m benchmarks.solvers.specialized_speed

Both sides are timed from arrays of scores to the answer, building included.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from ortools.algorithms.python.knapsack_solver import KnapsackSolver, SolverType
from scipy.ndimage import gaussian_filter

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

GRID_SIZE, LABELED_GRID_SIZE, LABEL_COUNT = 512, 128, 16
DISAGREEMENT = np.eye(2) - 1
LABELS = np.arange(LABEL_COUNT)
DISTANCES = np.abs(LABELS[:, None] - LABELS)
KNAPSACK_ALGORITHMS = (
    SolverType.KNAPSACK_MULTIDIMENSION_BRANCH_AND_BOUND_SOLVER,
    SolverType.KNAPSACK_DYNAMIC_PROGRAMMING_SOLVER,
    SolverType.KNAPSACK_DIVIDE_AND_CONQUER_SOLVER,
)


def call_with_arrays(job, *arrays):
    with tempfile.TemporaryDirectory() as directory:
        np.savez(Path(directory, "arrays.npz"), *arrays)
        return call_peer(f"maxflow_jobs.{job}", str(Path(directory, "arrays.npz")))


def report_ratio(name, peer, peer_seconds, seconds):
    times = (format_number(1000 * value) for value in (peer_seconds, seconds))
    print_row(name, peer, *times, f"{format_number(peer_seconds / seconds)}×")
    return peer_seconds / seconds


def draw_binary_grid(signal, noise, weight):
    """A noisy image of blobs, and the costs of disagreeing: `weight`, or random if it is None."""
    rng, size = np.random.default_rng(0), GRID_SIZE
    image = np.sign(gaussian_filter(rng.normal(size=(size, size)), 12))
    shapes = (size - 1, size), (size, size - 1)
    costs = [rng.random(shape) if weight is None else np.full(shape, weight) for shape in shapes]
    return signal * image + noise * rng.normal(size=image.shape), *costs


def solve_binary_grid(scores, vertical_tables, horizontal_tables):
    graph = sp.FactorGraph()
    x = graph.binary(scores)
    graph.add(sp.Table([x[:-1], x[1:]], vertical_tables))
    graph.add(sp.Table([x[:, :-1], x[:, 1:]], horizontal_tables))
    solution = sp.solve(graph)
    return solution, solution[x]


def measure_binary_grid(name, signal, noise, weight):
    scores, *costs = draw_binary_grid(signal, noise, weight)
    peer_seconds, optimum = call_with_arrays("time_grid_cut", scores, *costs)
    tables = [np.multiply.outer(weight or cost, DISAGREEMENT) for cost in costs]
    seconds, (solution, _) = measure_cpu_seconds(lambda: solve_binary_grid(scores, *tables))
    is_same = solution.status == "optimal" and np.isclose(solution.score, optimum, 1e-9)
    require(is_same, f"{name}: {solution} against {optimum}")
    return report_ratio(f"Binary grid, {name}", "PyMaxflow", peer_seconds, seconds)


def draw_potts_costs(rng, signal, weight):
    shape = LABELED_GRID_SIZE, LABELED_GRID_SIZE, LABEL_COUNT
    regions = gaussian_filter(rng.normal(size=shape), (6, 6, 0)).argmax(-1)
    return rng.normal(size=shape) - signal * np.eye(LABEL_COUNT)[regions], weight * (DISTANCES > 0)


def draw_stereo_costs(rng):
    """Truncated intensity differences of a textured image pair, with truncated linear smoothing."""
    size = LABELED_GRID_SIZE
    surface = gaussian_filter(rng.normal(size=(size, size)), 10)
    disparities = np.rint((surface - surface.min()) / np.ptp(surface) * LABELS[-1]).astype(int)
    disparities[size // 4 : size // 2, size // 3 : 2 * size // 3] = LABELS[-2]
    right = np.rint(128 + 150 * gaussian_filter(rng.normal(size=(size, size + LABEL_COUNT)), 1))
    rows, columns = np.indices((size, size))
    left = right[rows, columns + disparities] + np.rint(6 * rng.normal(size=(size, size)))
    differences = left[..., None] - right[rows[..., None], columns[..., None] + LABELS]
    return np.minimum(np.abs(differences), 20), 8.0 * np.minimum(DISTANCES, 2)


def solve_labeled_grid(scores, table, callback=None):
    graph = sp.FactorGraph()
    y = graph.categorical(scores)
    graph.add(sp.Table([y[:-1], y[1:]], table))
    graph.add(sp.Table([y[:, :-1], y[:, 1:]], table))
    solution = sp.solve(graph, callback=callback)
    return solution, solution[y]


def measure_labeled_grid(name, draw_costs):
    unary, pairwise = draw_costs(np.random.default_rng(0))
    peer_seconds, energy = call_with_arrays("time_expansion", unary, pairwise)
    target = -energy - 1e-12 * abs(energy)
    solve = partial(solve_labeled_grid, -unary, -pairwise, lambda current: current.score >= target)
    seconds, (solution, _) = measure_cpu_seconds(solve)
    require(solution.score >= target, f"{name}: {solution} against {-energy}")
    return report_ratio(name, "PyMaxflow's α-expansion", peer_seconds, seconds)


def solve_knapsacks(profits, weights, capacities):
    graph = sp.FactorGraph()
    x = graph.binary(profits)
    graph.add(sp.Knapsack(x, weights, capacities))
    solution = sp.solve(graph)
    return solution, solution[x]


def solve_knapsacks_with_ortools(algorithm, instances):
    solver, total = KnapsackSolver(algorithm, "knapsack"), 0
    for profits, weights, capacity in instances:
        solver.init(profits, [weights], [capacity])
        total += solver.solve()
    return total


def measure_knapsacks(name, correlation):
    """The peer gets lists, and is not asked which items it selected."""
    rng = np.random.default_rng(0)
    weights, noise = rng.integers(1, 101, (2, 32, 100))
    arrays = np.rint(correlation * weights + (1 - correlation) * noise).astype(int), weights
    arrays += (weights.sum(1) // 2,)
    instances = list(zip(*(array.tolist() for array in arrays), strict=True))
    peer_seconds, optimum = min(
        measure_cpu_seconds(partial(solve_knapsacks_with_ortools, algorithm, instances))
        for algorithm in KNAPSACK_ALGORITHMS
    )
    seconds, (solution, _) = measure_cpu_seconds(lambda: solve_knapsacks(*arrays))
    is_same = solution.status == "optimal" and solution.score == optimum
    require(is_same, f"{name}: {solution} against {optimum}")
    return report_ratio(f"32 knapsacks, {name}", "OR-Tools", peer_seconds, seconds)


def main():
    print_header("Problem", "Peer", "Peer ms", "structpred ms", "Ratio")
    grid_ratios = [
        measure_binary_grid("denoising", 1.0, 1.5, 1.0),
        measure_binary_grid("weak signal", 0.3, 1.0, 2.0),
        measure_binary_grid("random scores and weights", 0.0, 1.0, None),
    ]
    expansion_ratios = [
        measure_labeled_grid("Potts, regions", partial(draw_potts_costs, signal=1.5, weight=1.0)),
        measure_labeled_grid("Potts, random", partial(draw_potts_costs, signal=0.0, weight=0.5)),
        measure_labeled_grid("Stereo", draw_stereo_costs),
    ]
    knapsack_ratios = [measure_knapsacks("uncorrelated", 0.0), measure_knapsacks("correlated", 0.8)]
    print_headline("Binary 512 × 512 grid, the worst", "PyMaxflow", min(grid_ratios))
    print_headline("Potts and stereo, the worst", "PyMaxflow", min(expansion_ratios))
    print_headline("32 knapsacks of 100 items, the worst", "OR-Tools", min(knapsack_ratios))


if __name__ == "__main__":
    main()
