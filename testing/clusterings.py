"""Clustering problems, with two oracles: all partitions, and a graph with every triangle."""

import itertools

import numpy as np

import structpred as sp


def draw_link_scores(rng, size, noise, cluster_size=5):
    """Score 1 inside planted clusters and -2 across them, plus Gaussian `noise`."""
    labels = rng.integers(max(size // cluster_size, 2), size=size)
    return np.where(labels[:, None] == labels, 1.0, -2.0) + noise * rng.normal(size=(size, size))


def build_clustering_graph(scores, mask=True, is_explicit=False):
    """Return a graph over the upper triangles of `scores[..., item, item]`, and its links."""
    graph, size = sp.FactorGraph(), scores.shape[-1]
    x = graph.binary(scores, np.tri(size, k=-1, dtype=bool).T & mask, "link")
    if not is_explicit:
        graph.add(sp.Transitive(x), "clusters")
        return graph, x
    i, j, k = np.array(list(itertools.combinations(range(size), 3))).T
    sides = sp.stack([x[..., i, j], x[..., j, k], x[..., i, k]], -1)
    graph.add(sp.Linear(sides[..., None, :], 1 - 2 * np.eye(3), upper=1))
    return graph, x


def list_clusterings(size):
    """Return the upper-triangular link matrix of every partition of `size` items."""
    labelings = [()]
    for _ in range(size):
        labelings = [(*old, new) for old in labelings for new in range(max(old, default=-1) + 2)]
    labels = np.array(labelings)
    return np.triu(labels[:, :, None] == labels[:, None], 1)


def is_clustering(links):
    same = links | links.T | np.eye(len(links), dtype=bool)
    return np.array_equal(same @ same, same) and not np.tril(links).any()
