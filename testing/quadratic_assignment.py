"""Quadratic assignment problems, as graphs in two encodings and as input for SciPy's FAQ."""

import numpy as np
from scipy.optimize import quadratic_assignment

import structpred as sp

KINDS = "grid", "euclidean", "uniform"  # after the Nugent, the real-life and the Taillard instances
ENCODINGS = "pairs", "tables"


def draw_instance(kind, size, seed):
    """Return integer flows, above the diagonal, and symmetric integer distances."""
    rng = np.random.default_rng(seed)
    flows = np.triu(rng.integers(10, size=(size, size)), 1)
    if kind == "grid":
        points = np.stack(np.divmod(np.arange(size), 5), 1)
        flows *= rng.random((size, size)) < 0.4
        return flows, np.abs(points[:, None] - points).sum(-1)
    if kind == "euclidean":
        points = rng.random((size, 2))
        return flows, np.rint(100 * np.linalg.norm(points[:, None] - points, axis=-1))
    distances = np.triu(rng.integers(100, size=(size, size)), 1)
    return flows, distances + distances.T


def build_graph(flows, distances, encoding):
    """The score is minus the cost. There may be more locations than facilities."""
    graph, shape = sp.FactorGraph(), (len(flows), len(distances))
    first, second = np.nonzero(flows)
    scores = -flows[first, second][:, None, None] * distances
    is_distinct = ~np.eye(len(distances), dtype=bool)
    if encoding == "pairs":
        x = graph.binary(np.zeros(shape), name="x")
        graph.add(sp.Matching(x))
        graph.add(sp.Pair(x[first][:, :, None], x[second][:, None, :], scores, where=is_distinct))
    else:
        y = graph.categorical(np.zeros(shape), name="x")
        graph.add(sp.AtMostOne(y.T))
        graph.add(sp.Table([y[first], y[second]], np.where(is_distinct, scores, -np.inf)))
    return graph


def compute_faq_cost(flows, distances, start_count=20):
    """The least cost that FAQ (Vogelstein et al., 2015) finds from `start_count` random starts."""
    options = {"P0": "randomized", "rng": np.random.default_rng(0)}
    results = (
        quadratic_assignment(flows + flows.T, distances, options=options)
        for _ in range(start_count)
    )
    return min(result.fun for result in results) / 2
