"""Jobs for PyMaxflow, in the peers' environment."""

import numpy as np

from benchmarks.harness.report import measure_cpu_seconds

_DOWN, _RIGHT = np.zeros((2, 3, 3))
_DOWN[2, 1] = _RIGHT[1, 2] = 1


def time_grid_cut(path):
    """The CPU seconds to build and cut a grid, by the faster of two APIs, and the best score."""
    import maxflow

    scores, vertical, horizontal = np.load(path).values()
    padded = np.pad(vertical, ((0, 1), (0, 0))), np.pad(horizontal, ((0, 0), (0, 1)))

    def add_grid_edges(graph, nodes):
        if np.ptp(vertical) == 0 and (horizontal == vertical.flat[0]).all():
            graph.add_grid_edges(nodes, vertical.flat[0], _DOWN + _RIGHT, symmetric=True)
            return
        for weights, structure in zip(padded, (_DOWN, _RIGHT), strict=True):
            graph.add_grid_edges(nodes, weights, structure, symmetric=True)

    def add_listed_edges(graph, nodes):
        edges = (nodes[:-1], nodes[1:], vertical), (nodes[:, :-1], nodes[:, 1:], horizontal)
        for tails, heads, weights in edges:
            graph.add_edges(tails.ravel(), heads.ravel(), weights.ravel(), weights.ravel())

    def solve(add_edges):
        graph = maxflow.Graph[float](scores.size, 2 * scores.size)
        nodes, gains = graph.add_grid_nodes(scores.shape), scores.clip(0)
        add_edges(graph, nodes)
        graph.add_grid_tedges(nodes, gains, gains - scores)
        flow = graph.maxflow()
        graph.get_grid_segments(nodes)
        return gains.sum() - flow

    return min(
        measure_cpu_seconds(lambda method=method: solve(method))
        for method in (add_grid_edges, add_listed_edges)
    )


def time_expansion(path):
    """The CPU seconds of α-expansion on a grid of costs, and its final energy."""
    from maxflow.fastmin import aexpansion_grid, energy_of_grid_labeling

    unary, pairwise = np.load(path).values()
    seconds, labels = measure_cpu_seconds(lambda: aexpansion_grid(unary, pairwise))
    return seconds, float(energy_of_grid_labeling(unary, pairwise, labels))
