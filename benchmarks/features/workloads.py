"""Graphs for `library_queries`. Each function returns a graph and its main variables."""

import scipy.sparse
import torch

import structpred as sp


def draw_scores(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_()


def build_structure(factor_type, *shape):
    graph = sp.FactorGraph()
    x = graph.binary(draw_scores(*shape))
    graph.add(factor_type(x))
    return graph, x


def build_chains(batch_size, length):
    graph = sp.FactorGraph()
    y = graph.categorical(draw_scores(batch_size, length, 9))
    graph.add(sp.Sequence(y, draw_scores(9, 9)))
    return graph, y


def build_constrained_chains(batch_size, length):
    graph, y = build_chains(batch_size, length)
    graph.add(sp.AtMostOne(y[..., 1]))
    return graph, y


def build_trees(batch_size, length):
    return build_structure(sp.Arborescence, batch_size, length, length)


def build_labelled_trees(batch_size, length):
    graph, arcs = build_trees(batch_size, length)
    labels = graph.binary(draw_scores(batch_size, length, length, 5))
    graph.add(sp.ExactlyOne(labels, out=arcs))
    return graph, arcs


def build_span_trees(batch_size, length):
    return build_structure(sp.SpanTree, batch_size, length, length)


def build_segmentations(batch_size, length):
    return build_structure(sp.Segmentation, batch_size, length, 5, 6)


def build_alignments(batch_size, length):
    return build_structure(sp.Alignment, batch_size, length, length + 5)


def build_paths(batch_size, length):
    edges = [(tail, tail + step) for tail in range(5 * length) for step in (1, 2, 3)]
    return build_structure(lambda x: sp.Path(x, edges, 0, 5 * length), batch_size, len(edges))


def build_ladders(batch_size, length):
    graph = sp.FactorGraph()
    x = graph.binary(draw_scores(batch_size, length, 4))
    for a, b in (x[:, 1:], x[:, :-1]), (x[..., 1:], x[..., :-1]):
        graph.add(sp.Pair(a, b, draw_scores(*a.shape)))
    return graph, x


def build_sparse_programs(batch_size, length):
    graph = sp.FactorGraph()
    x = graph.binary(draw_scores(batch_size, 5 * length))
    weights = scipy.sparse.diags_array([1.0, 2.0, 1.0], offsets=[0, 1, 3], shape=[5 * length] * 2)
    graph.add(sp.Linear(x[:, None], weights.tocsr()[::2], upper=2))
    return graph, x
