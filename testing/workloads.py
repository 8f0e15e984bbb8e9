"""Random factor graphs of typical applications, at any size."""

import numpy as np

import structpred as sp

LABEL_COUNT, DETERMINISTIC_LABEL_COUNT = 50, 20


def build_parser_graph(rng, length):
    """Imitate a trained parser: about one high-scoring arc a word, some with near ties."""
    heads, _ = np.nonzero(~np.eye(length, dtype=bool))
    is_plausible = rng.random(len(heads)) < 1.3 / length
    arc_scores = np.where(
        is_plausible, rng.normal(1.5, 1.5, len(heads)), rng.normal(-6, 2, len(heads))
    )
    label_scores = rng.normal(-5, 1.5, (len(heads), LABEL_COUNT))
    for mean in 0.5, -1.5:  # the likeliest labels are the few frequent, deterministic ones
        best_label = np.minimum(rng.geometric(0.15, len(heads)) - 1, LABEL_COUNT - 1)
        label_scores[np.arange(len(heads)), best_label] = rng.normal(mean, 1, len(heads))
    graph = sp.FactorGraph()
    predicate = graph.binary(rng.normal(0, 1, length))
    arc, label = graph.binary(arc_scores), graph.binary(label_scores)
    graph.add(sp.ExactlyOne(label, out=arc))
    graph.add(sp.Or(arc, groups=heads, out=predicate))
    deterministic = np.arange(DETERMINISTIC_LABEL_COUNT)
    graph.add(
        sp.AtMostOne(label[:, deterministic], groups=heads[:, None] * LABEL_COUNT + deterministic)
    )
    return graph


def build_chains(rng, count, length, state_count):
    graph = sp.FactorGraph()
    y = graph.categorical(rng.normal(size=(count, length, state_count)))
    graph.add(sp.Sequence(y, rng.normal(size=(state_count, state_count))))
    return graph


def build_grid(rng, side, state_count):
    """A Potts model with random unary scores. All edges share one table."""
    graph = sp.FactorGraph()
    y = graph.categorical(rng.normal(size=(side, side, state_count)))
    graph.add(sp.Table([y[1:], y[:-1]], 0.6 * np.eye(state_count)))
    graph.add(sp.Table([y[:, 1:], y[:, :-1]], 0.6 * np.eye(state_count)))
    return graph


def build_ladder(rng, rung_count, width=4):
    """A thin grid with pair scores of both signs, whose relaxation is loose."""
    graph = sp.FactorGraph()
    x = graph.binary(rng.normal(0, 0.1, (rung_count, width)))
    for a, b in (x[1:], x[:-1]), (x[:, 1:], x[:, :-1]):
        coupling = rng.normal(size=(*a.shape, 1, 1))
        graph.add(sp.Table([a, b], coupling * np.eye(2)))
    return graph


def build_entity_graph(type_scores, relation_scores, lengths):
    """A padded batch of typed mentions, with at most one relation for each ordered pair.

    Takes scores `[sentence, mention, type]` and `[sentence, subject, object, relation]`. Each
    relation implies a type for both its mentions. Returns the graph and both arrays of variables.
    """
    _, mention_count, type_count = type_scores.shape
    signatures = np.random.default_rng(0).integers(type_count, size=(2, relation_scores.shape[-1]))
    is_mention = np.arange(mention_count) < np.asarray(lengths)[:, None]
    is_pair = is_mention[:, :, None] & is_mention[:, None] & ~np.eye(mention_count, dtype=bool)
    graph = sp.FactorGraph()
    types = graph.categorical(type_scores, mask=is_mention)
    relations = graph.binary(relation_scores, mask=is_pair[..., None])
    graph.add(sp.AtMostOne(relations))
    graph.add(sp.Implies(relations, types[:, :, None, signatures[0]]))
    graph.add(sp.Implies(relations, types[:, None, :, signatures[1]]))
    return graph, types, relations
