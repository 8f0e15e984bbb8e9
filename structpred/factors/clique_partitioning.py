"""Local search for the clustering with the greatest total weight inside its clusters.

A clustering is a label in `range(n)` for each of `n` items. Weights are symmetric, with a zero
diagonal.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from structpred.arrays import Array, compute_offsets
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation

_MAX_DESCENT_SWEEPS = 50
_RESTART_COUNT, _MAX_SWEEPS = 2, 40  # of annealing
_MAX_ANNEALING_WORK = 2_000_000  # positive weights that one restart reads
_FIRST_TEMPERATURE, _LAST_TEMPERATURE = 0.8, 0.05  # relative to the median positive weight


class _Clustering(NamedTuple):
    weights: Array
    neighbor_offsets: Array  # `neighbors` lists, for each item, the others of positive weight
    neighbors: Array
    labels: Array
    sizes: Array  # by label
    affinities: Array  # `[label, item]`: the item's total weight to the cluster


def find_clustering(weights: Array, link_values: Array) -> Array:
    """Round `link_values`, from 0 to 1, to labels, and improve them. Weights may be infinite."""
    size, positive_weights = len(weights), weights[weights > 0]
    if len(positive_weights) == 0:
        return np.arange(size)
    positive_weights = positive_weights[positive_weights < np.inf]
    max_weight = positive_weights.sum() + 1
    weights = weights.clip(-max_weight, max_weight)
    labels, rng = np.arange(size), np.random.default_rng(0)
    _run_local_search(_create_clustering(link_values - 0.5 + np.eye(size) / 2, labels))
    clustering = _create_clustering(weights, labels)
    _run_local_search(clustering)
    if len(positive_weights) == 0:
        return labels
    sweep_count = min(_MAX_SWEEPS, size, _MAX_ANNEALING_WORK // len(positive_weights))
    scale = np.median(positive_weights)
    schedule = scale * np.geomspace(_FIRST_TEMPERATURE, _LAST_TEMPERATURE, sweep_count)
    best = labels.copy()
    for _ in range(_RESTART_COUNT):
        for temperature in schedule:
            _move_items(clustering, temperature * rng.gumbel(size=2 * size))
        _run_local_search(clustering)
        best = _combine_clusterings(weights, best, labels)
    return best


def _create_clustering(weights: Array, labels: Array) -> _Clustering:
    size = len(labels)
    items, neighbors = np.divmod(np.flatnonzero(weights > 0), size)
    offsets, sizes = compute_offsets(np.bincount(items, minlength=size)), np.zeros(size, np.int64)
    clustering = _Clustering(weights, offsets, neighbors, labels, sizes, np.zeros(weights.shape))
    _insert_items(clustering)
    return clustering


def _run_local_search(clustering: _Clustering) -> None:
    """Move items and merge clusters while that increases the total weight."""
    noise, merge_deltas = np.zeros(2 * len(clustering.labels)), np.empty(len(clustering.labels))
    for _ in range(_MAX_DESCENT_SWEEPS):
        if not (_move_items(clustering, noise) or _merge_clusters(clustering, merge_deltas)):
            return


def _combine_clusterings(weights: Array, first: Array, second: Array) -> Array:
    """Take the better clustering in each set of items that is a union of clusters in both."""
    size = len(first)
    overlaps = sparse.coo_array((np.ones(size), (first, size + second)), (2 * size, 2 * size))
    blocks = connected_components(overlaps, directed=False)[1][first]
    first_totals, second_totals = (
        np.bincount(blocks, weights.sum(1, where=labels[:, None] == labels))
        for labels in (first, second)
    )
    labels = np.where((second_totals > first_totals)[blocks], size + second, first)
    return np.unique(labels, return_inverse=True)[1]


@jit_inline
def _add_item(clustering: _Clustering, item: int, label: int, sign: int) -> None:
    """Add `item` to the cluster `label` or, if `sign` is -1, remove it."""
    affinities, weights = clustering.affinities[label], clustering.weights[item]
    for other in range(len(weights)):
        affinities[other] += sign * weights[other]
    clustering.sizes[label] += sign


@jit_inline
def _move_item(clustering: _Clustering, item: int, label: int) -> None:
    _add_item(clustering, item, clustering.labels[item], -1)
    _add_item(clustering, item, label, 1)
    clustering.labels[item] = label


@jit_kernel_without_allocation
def _insert_items(clustering: _Clustering) -> None:
    for item, label in enumerate(clustering.labels):
        _add_item(clustering, item, label, 1)


@jit_kernel_without_allocation
def _move_items(clustering: _Clustering, noise: Array) -> bool:
    """Move each item to its best cluster under `noise`, and return whether one moved.

    The candidates are its own cluster, its neighbours' and a new one. With Gumbel noise, this is a
    sweep of Gibbs sampling.
    """
    _, offsets, neighbors, labels, sizes, affinities = clustering
    has_moved, empty_label = False, 0
    for item in range(len(labels)):
        best = current = labels[item]
        best_score = affinities[current, item] + noise[item + current]
        for neighbor in neighbors[offsets[item] : offsets[item + 1]]:
            score = affinities[labels[neighbor], item] + noise[item + labels[neighbor]]
            if score > best_score:
                best, best_score = labels[neighbor], score
        if sizes[current] > 1:
            while sizes[empty_label] > 0:
                empty_label = (empty_label + 1) % len(labels)
            best = empty_label if noise[item + empty_label] > best_score else best
        if best != current:
            has_moved = True
            _move_item(clustering, item, best)
    return has_moved


@jit_kernel_without_allocation
def _merge_clusters(clustering: _Clustering, merge_deltas: Array) -> bool:
    """Merge each cluster into the one that attracts it most, if any. Return if one was merged."""
    labels, has_merged = clustering.labels, False
    for cluster in range(len(labels)):
        if clustering.sizes[cluster] < 2:
            continue
        for label in range(len(labels)):
            merge_deltas[label] = 0.0
        for item, label in enumerate(labels):
            merge_deltas[label] += clustering.affinities[cluster, item]
        best, merge_deltas[cluster] = cluster, 0.0
        for label in range(len(labels)):
            best = label if merge_deltas[label] > merge_deltas[best] else best
        for item in range(len(labels) if best != cluster else 0):
            if labels[item] == cluster:
                has_merged = True
                _move_item(clustering, item, best)
    return has_merged
