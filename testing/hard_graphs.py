"""Graphs that presolve cannot finish, for the steps that come after it."""

import itertools

import numpy as np

import structpred as sp


def build_odd_cycle(size=5):
    """An independent set in a cycle: the relaxation is one half everywhere."""
    graph = sp.FactorGraph()
    x = graph.binary(1 + np.arange(size) / 100, name="x")
    graph.add(sp.AtMostOne(sp.stack([x, x[np.arange(size) - 1]], -1)))
    return graph


def build_spin_glass(seed, size, state_count=2, density=1.0, scale=1.0):
    """Random pairwise tables, whose relaxation is loose."""
    rng, graph = np.random.default_rng(seed), sp.FactorGraph()
    y = graph.categorical(scale * rng.normal(size=(size, state_count)), name="y")
    a, b = np.nonzero(np.triu(rng.random((size, size)) < density, 1))
    graph.add(
        sp.Table([y[a], y[b]], scale * 2 * rng.normal(size=(len(a), state_count, state_count)))
    )
    return graph


def build_random_clauses(seed, size, ratio, has_scores=True):
    """Three-literal clauses, which every relaxation satisfies with halves."""
    rng, graph = np.random.default_rng(seed), sp.FactorGraph()
    x = graph.binary(rng.normal(size=size) * has_scores, name="x")
    graph.add(sp.Or(sp.concatenate([x, ~x])[rng.integers(2 * size, size=(int(ratio * size), 3))]))
    return graph


def build_labelled_arcs(seed, word_count=8, label_count=4):
    """Labelled arcs with predicates, where a head may use each of the first labels only once."""
    rng, graph = np.random.default_rng(seed), sp.FactorGraph()
    predicate = graph.binary(rng.normal(size=word_count))
    arc = graph.binary(rng.normal(-0.5, 1, (word_count, word_count)))
    label = graph.binary(rng.normal(size=(word_count, word_count, label_count)).round(1))
    graph.add(sp.ExactlyOne(label, out=arc))
    graph.add(sp.Or(arc, out=predicate))
    graph.add(sp.AtMostOne(label[..., : label_count // 2].swapaxes(1, 2)))
    return graph


def build_pigeonhole(hole_count):
    """One pigeon too many, stated in pairs, so that the relaxation is feasible."""
    graph = sp.FactorGraph()
    x = graph.binary(np.zeros((hole_count + 1, hole_count)))
    graph.add(sp.Or(x))
    graph.add(sp.AtMostOne(x.T[:, list(itertools.combinations(range(hole_count + 1), 2))]))
    return graph
