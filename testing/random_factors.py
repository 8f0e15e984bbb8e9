"""A random factor of each family, with an independent definition of its score.

`draw_x(rng, draw_scores)` returns the size of the scope, a function that builds the factor over
that many variables, and a function that gives the score of a 0/1 vector, or `-inf`. The builder of
a factor with axes also takes padding to append along them.
"""

import itertools
from functools import partial

import numpy as np

import structpred as sp
from structpred.variables import Categorical
from testing.structure_cases import (
    PATH_EDGES,
    enumerate_alignments,
    enumerate_bracketings,
    enumerate_paths,
    enumerate_segmentations,
)


def score_constraint(allowed):
    return 0.0 if allowed else -np.inf


def view_as_categorical(x, *shape):
    return Categorical(x.graph_identity, x.literals.reshape(shape))


def pad_variables(x, padding, axes=(0, 1)):
    """A matrix with one more line along some axes, of padding if there is any."""
    if padding is None:
        return x
    widths = [(0, int(axis in axes)) for axis in range(2)]
    return type(x)(
        x.graph_identity, np.pad(x.literals, widths, constant_values=padding.literals[0])
    )


def pad_scores(scores, padding, axes):
    """Pad `scores` with NaN where `pad_variables` adds padding."""
    if padding is None or scores is None:
        return scores
    widths = [(0, int(axis in axes)) for axis in range(scores.ndim)]
    return np.pad(scores, widths, constant_values=np.nan)


def draw_exactly_one(rng, draw_scores):
    if rng.random() < 0.5:
        return rng.integers(1, 6), sp.ExactlyOne, lambda z: score_constraint(z.sum() == 1)
    return (
        5,
        lambda x: sp.ExactlyOne(x[:-1], x[-1]),
        lambda z: score_constraint(z[:-1].sum() == z[-1]),
    )


def draw_at_most_one(rng, draw_scores):
    return rng.integers(1, 6), sp.AtMostOne, lambda z: score_constraint(z.sum() <= 1)


def draw_or(rng, draw_scores):
    size = rng.integers(1, 6)
    if rng.random() < 0.3:
        return size, sp.Or, lambda z: score_constraint(z.any())
    return (
        size,
        lambda x: sp.Or(x[:-1], out=x[-1]),
        lambda z: score_constraint(z[:-1].any() == z[-1]),
    )


def draw_and(rng, draw_scores):
    size = rng.integers(1, 6)
    return (
        size,
        lambda x: sp.And(x[:-1], x[-1]),
        lambda z: score_constraint(z[:-1].all() == z[-1]),
    )


def draw_implies(rng, draw_scores):
    return 2, lambda x: sp.Implies(x[0], x[1]), lambda z: score_constraint(z[0] <= z[1])


def draw_pair(rng, draw_scores):
    score = draw_scores(())
    return 2, lambda x: sp.Pair(x[0], x[1], score), lambda z: score if z.all() else 0.0


def draw_binary_table(rng, draw_scores):
    table = draw_scores((2,) * rng.choice([1, 2, 2, 3]))
    if rng.random() < 0.3:  # a clause
        table = np.where(table == table.min(), -np.inf, table.max())
    return table.ndim, lambda x: sp.Table(x, table), lambda z: table[tuple(z)]


def draw_table(rng, draw_scores):
    counts = [(3, 3), (1, 4), (2, 3, 2)][rng.integers(3)]
    table, cuts, sparse = draw_scores(counts), np.cumsum(counts)[:-1], rng.random() < 0.5

    def build_factor(x):
        members = [Categorical(x.graph_identity, part) for part in np.split(x.literals, cuts)]
        states = rng.permutation(np.argwhere(table > -np.inf))
        if sparse:
            return sp.Table(members, table[tuple(states.T)], states=states)
        return sp.Table(members, table)

    def score_configuration(z):
        parts = np.split(z, cuts)
        one_hot = all(part.sum() == 1 for part in parts)
        return table[tuple(part.argmax() for part in parts)] if one_hot else -np.inf

    return sum(counts), build_factor, score_configuration


def draw_sequence(rng, draw_scores):
    length, states = [(1, 3), (2, 3), (4, 2), (3, 3)][rng.integers(4)]
    is_shared, budget = rng.random() < 0.5, [None, None, 0, 1, 2][rng.integers(5)]
    transitions = draw_scores((states, states) if is_shared else (length - 1, states, states))
    steps = np.broadcast_to(transitions, (length - 1, states, states))

    def score_configuration(z):
        rows = z.reshape(length, states)
        if (rows.sum(1) != 1).any() or (budget is not None and rows[:, 0].sum() > budget):
            return -np.inf
        path = rows.argmax(1)
        return steps[np.arange(length - 1), path[:-1], path[1:]].sum()

    def build_factor(x, padding=None):
        y = pad_variables(view_as_categorical(x, length, states), padding, [0])
        return sp.Sequence(
            y,
            transitions if is_shared else pad_scores(transitions, padding, [0]),
            budget=budget,
        )

    return length * states, build_factor, score_configuration


def is_tree(arcs, single_root=False, projective=False):
    if arcs[:, 0].any() or (arcs[:, 1:].sum(0) != 1).any():
        return False
    reach = np.linalg.matrix_power(np.eye(len(arcs), dtype=int) + arcs, len(arcs)) > 0
    is_projective = all(reach[h, min(h, m) : max(h, m)].all() for h, m in np.argwhere(arcs))
    return (
        reach[0].all()
        and (arcs[0].sum() == 1 or not single_root)
        and (is_projective or not projective)
    )


def draw_arborescence(rng, draw_scores, projective=False):
    nodes = rng.integers(2, 4)
    options = {"single_root": rng.random() < 0.5, "projective": projective}
    return (
        nodes**2,
        lambda x, pad=None: sp.Arborescence(pad_variables(x.reshape(nodes, nodes), pad), **options),
        lambda z: score_constraint(is_tree(z.reshape(nodes, nodes), **options)),
    )


def _specify_by_enumeration(shape, enumerate_assignments, build_factor, transitions=None):
    scores = {}
    for entries, steps in enumerate_assignments(np.ones(shape, bool)):
        indices = frozenset(np.ravel_multi_index(entry, shape) for entry in entries)
        scores[indices] = sum(0 if transitions is None else transitions[s[1:]] for s in steps)
    return np.prod(shape), build_factor, lambda z: scores.get(frozenset(np.flatnonzero(z)), -np.inf)


def draw_span_tree(rng, draw_scores):
    shape = (rng.integers(1, 4),) * 2
    return _specify_by_enumeration(
        shape,
        enumerate_bracketings,
        lambda x, padding=None: sp.SpanTree(pad_variables(x.reshape(shape), padding)),
    )


def draw_alignment(rng, draw_scores):
    shape = tuple(rng.integers(1, 4, 2))
    return _specify_by_enumeration(
        shape,
        enumerate_alignments,
        lambda x, padding=None: sp.Alignment(pad_variables(x.reshape(shape), padding)),
    )


def draw_segmentation(rng, draw_scores):
    shape = [(1, 1, 2), (2, 2, 2), (3, 3, 1), (4, 2, 1), (3, 1, 3)][rng.integers(5)]
    transitions = draw_scores(shape[-1:] * 2) if rng.random() < 0.7 else None

    def build_factor(x, padding=None):
        segments = pad_variables(x.reshape(shape[0], -1), padding, [0])
        return sp.Segmentation(segments.reshape(-1, *shape[1:]), transitions)

    return _specify_by_enumeration(shape, enumerate_segmentations, build_factor, transitions)


def draw_path(rng, draw_scores):
    def build_factor(x, padding=None):
        if padding is None:
            return sp.Path(x, PATH_EDGES, 0, 7)
        return sp.Path(sp.concatenate([x, padding[:1]]), [*PATH_EDGES, (0, 7)], 0, 7)

    return _specify_by_enumeration((len(PATH_EDGES),), enumerate_paths, build_factor)


def draw_matching(rng, draw_scores):
    shape = [(1, 3), (2, 2), (3, 2), (2, 4), (3, 3)][rng.integers(5)]
    is_partial = rng.random() < 0.5

    def score_configuration(z):
        matrix = z.reshape(shape)
        is_disjoint = max(matrix.sum(0).max(), matrix.sum(1).max()) <= 1
        return score_constraint(is_disjoint and (is_partial or z.sum() == min(shape)))

    def build_factor(x, padding=None):
        return sp.Matching(pad_variables(x.reshape(shape), padding), partial=is_partial)

    return np.prod(shape), build_factor, score_configuration


def compute_second_order_score(arcs, siblings, grandparents):
    total, nodes = 0.0, len(arcs)
    for head in range(nodes):
        parents = [g for g in range(nodes) if g != head and arcs[g, head]]
        for side in [range(head + 1, nodes), range(head - 1, 0, -1)][: 2 if head else 1]:
            chosen = [m for m in side if arcs[head, m]]
            total += sum(siblings[head, m, s] for m, s in itertools.pairwise([head, *chosen, head]))
            if grandparents is not None and head:
                total += (
                    grandparents[parents[0], head, chosen].sum() if len(parents) == 1 else -np.inf
                )
    return total


def draw_head_automaton(rng, draw_scores):
    nodes = 3
    siblings = draw_scores((nodes,) * 3)
    grandparents = draw_scores((nodes,) * 3) if rng.random() < 0.6 else None

    def build_factor(x, padding=None):
        cubes = (pad_scores(cube, padding, range(3)) for cube in (siblings, grandparents))
        return sp.HeadAutomaton(pad_variables(x.reshape(nodes, nodes), padding), *cubes)

    return (
        nodes**2,
        build_factor,
        lambda z: compute_second_order_score(z.reshape(nodes, nodes), siblings, grandparents),
    )


def draw_budget(rng, draw_scores):
    k = rng.integers(4)
    return (
        rng.integers(1, 7),
        lambda x: sp.Budget(x, k),
        lambda z: score_constraint(z.sum() <= k),
    )


def pad_weighted_scope(x, weights, padding):
    return x if padding is None else sp.concatenate([x, padding[:1]]), pad_scores(
        weights, padding, [0]
    )


def draw_linear(rng, draw_scores):
    size = rng.integers(1, 7)
    tenths, (lower, upper) = rng.integers(-10, 30, size), np.sort(rng.integers(-10, 50, 2))
    return (
        size,
        lambda x, pad=None: sp.Linear(
            *pad_weighted_scope(x, tenths / 10, pad), lower / 10, upper / 10
        ),
        lambda z: score_constraint(lower <= tenths @ z <= upper),
    )


def draw_knapsack(rng, draw_scores):
    weights, capacity = rng.random(rng.integers(1, 7)), rng.random() * 2
    return (
        len(weights),
        lambda x, pad=None: sp.Knapsack(*pad_weighted_scope(x, weights, pad), capacity),
        lambda z: score_constraint(weights @ z <= capacity),
    )


class EvenCount(sp.CustomFactor):
    """An even number of variables are on, and that number has a score."""

    def __init__(self, x, by_count):
        super().__init__(x)
        self.by_count = by_count

    def best(self, scores):
        ranks = np.argsort(np.argsort(-scores))
        options = [ranks < k for k in range(0, len(scores) + 1, 2) if self.by_count[k] > -np.inf]
        return max(options, key=lambda z: scores @ z + self.score(z), default=None)

    def score(self, configuration):
        return self.by_count[configuration.sum()]


def draw_custom_factor(rng, draw_scores):
    size = rng.integers(1, 6)
    by_count = draw_scores(size + 1)
    return (
        size,
        lambda x: EvenCount(x, by_count),
        lambda z: by_count[z.sum()] + score_constraint(z.sum() % 2 == 0),
    )


FACTOR_SAMPLERS = {
    "ExactlyOne": draw_exactly_one,
    "AtMostOne": draw_at_most_one,
    "Or": draw_or,
    "And": draw_and,
    "Implies": draw_implies,
    "Pair": draw_pair,
    "BinaryTable": draw_binary_table,
    "Table": draw_table,
    "Sequence": draw_sequence,
    "Arborescence": draw_arborescence,
    "ProjectiveArborescence": partial(draw_arborescence, projective=True),
    "SpanTree": draw_span_tree,
    "Alignment": draw_alignment,
    "Segmentation": draw_segmentation,
    "Path": draw_path,
    "Matching": draw_matching,
    "HeadAutomaton": draw_head_automaton,
    "Budget": draw_budget,
    "Linear": draw_linear,
    "Knapsack": draw_knapsack,
    "CustomFactor": draw_custom_factor,
}
