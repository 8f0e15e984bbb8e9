"""Padded batches of each structure, and their assignments by enumeration.

An enumerator takes one example's mask and yields each feasible assignment as the indices of its
entries that are on, with the transitions that it collects as `(step, state, next state)`.
"""

from collections.abc import Callable
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import torch

import structpred as sp

PATH_EDGES = [(5, 0), (0, 3), (0, 1), (3, 1), (3, 1), (1, 7), (3, 7), (0, 7), (7, 2), (4, 1)]


def enumerate_chains(mask, budget=None):
    positions = np.flatnonzero(mask.any(1))
    for states in product(range(mask.shape[1]), repeat=len(positions)):
        if budget is None or states.count(0) <= budget:
            steps = [(t, a, b) for t, (a, b) in zip(positions, pairwise(states), strict=False)]
            yield list(zip(positions, states, strict=True)), steps


def enumerate_trees(mask, single_root, projective):
    words = [node for node in range(1, len(mask)) if mask[:, node].any()]
    for heads in product([0, *words], repeat=len(words)):
        arcs, head_of = list(zip(heads, words, strict=True)), dict(zip(words, heads, strict=True))
        ancestors = words
        for _ in words:
            ancestors = [head_of.get(node, 0) for node in ancestors]
        spans = [sorted(arc) for arc in arcs]
        has_crossing = any(a < c < b < d for a, b in spans for c, d in spans)
        is_rejected = (single_root and heads.count(0) > 1) or (projective and has_crossing)
        if not any(ancestors) and not is_rejected:
            yield arcs, []


def enumerate_bracketings(mask):
    def bracket(tokens):
        if len(tokens) <= 1:
            yield [(token, token) for token in tokens]
        for split in range(1, len(tokens)):
            for left, right in product(bracket(tokens[:split]), bracket(tokens[split:])):
                yield [(tokens[0], tokens[-1]), *left, *right]

    return ((spans, []) for spans in bracket(np.flatnonzero(mask.diagonal())))


def enumerate_segmentations(mask):
    def segment(positions):
        if not len(positions):
            yield []
        for extent, label in np.ndindex(min(mask.shape[1], len(positions)), mask.shape[2]):
            for rest in segment(positions[extent + 1 :]):
                yield [(positions[0], extent, label), *rest]

    for segments in segment(np.flatnonzero(mask.any((1, 2)))):
        yield segments, [(0, a[2], b[2]) for a, b in pairwise(segments)]


def enumerate_alignments(mask):
    def align(rows, columns):
        if len(rows) == len(columns) == 1:
            yield [(rows[0], columns[0])]
        for down, right in [(0, 1), (1, 0), (1, 1)]:
            if len(rows) > down and len(columns) > right:
                for rest in align(rows[down:], columns[right:]):
                    yield [(rows[0], columns[0]), *rest]

    cells = align(np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))) if mask.any() else [[]]
    return ((path, []) for path in cells)


def enumerate_paths(mask):
    def walk(node):
        if node == 7:
            yield []
        for edge, (tail, head) in enumerate(PATH_EDGES):
            if tail == node:
                yield from ([(edge,), *rest] for rest in walk(head))

    return ((edges, []) for edges in (walk(0) if mask.any() else [[]]))


def enumerate_subsets(mask):
    return (([*zip(np.flatnonzero(on))], []) for on in product([0, 1], repeat=len(mask)))


class Kind(NamedTuple):
    shape: tuple  # of one example's scores
    padded_axes: tuple  # the axes along which positions may be padding
    build_factor: Callable | None
    enumerate_assignments: Callable
    transition_shape: tuple | None = None  # with -1 for the batch size
    is_categorical: bool = False


def describe_chain(transition_shape, length=4, budget=None):
    return Kind(
        (length, 3),
        (0,),
        lambda y, transitions: sp.Sequence(y, transitions, budget=budget),
        lambda mask: enumerate_chains(mask, budget),
        transition_shape,
        is_categorical=True,
    )


def describe_tree(single_root, projective, size=5):
    return Kind(
        (size, size),
        (1,),
        lambda x: sp.Arborescence(x, single_root=single_root, projective=projective),
        lambda mask: enumerate_trees(mask, single_root, projective),
    )


KINDS = {
    "chain": describe_chain((3, 3)),
    "chain by example": describe_chain((-1, 1, 3, 3)),
    "chain by step": describe_chain((-1, 3, 3, 3)),
    "chain of one": describe_chain((3, 3), length=1),
    "chain with budget": describe_chain((3, 3), budget=1),
    "tree": describe_tree(False, False),
    "single-root tree": describe_tree(True, False),
    "tree of one": describe_tree(True, False, size=1),
    "projective tree": describe_tree(False, True),
    "single-root projective tree": describe_tree(True, True),
    "projective tree of one": describe_tree(True, True, size=1),
    "span tree": Kind((5, 5), (0, 1), sp.SpanTree, enumerate_bracketings),
    "span tree of one": Kind((1, 1), (0,), sp.SpanTree, enumerate_bracketings),
    "segmentation": Kind((4, 3, 2), (0,), sp.Segmentation, enumerate_segmentations, (2, 2)),
    "segmentation by example": Kind(
        (3, 4, 2), (0,), sp.Segmentation, enumerate_segmentations, (-1, 2, 2)
    ),
    "long segmentation": Kind((10, 2, 1), (0,), sp.Segmentation, enumerate_segmentations),
    "alignment": Kind((3, 4), (0, 1), sp.Alignment, enumerate_alignments),
    "alignment of one": Kind((1, 1), (0,), sp.Alignment, enumerate_alignments),
    "path": Kind((10,), (0,), lambda x: sp.Path(x, PATH_EDGES, 0, 7), enumerate_paths),
    "binary": Kind((3,), (0,), None, enumerate_subsets),
    "categorical": Kind((2, 3), (0,), None, enumerate_chains, is_categorical=True),
}


class StructureCase:
    """A batch whose rows have no padding, padding at the end, anywhere, and everywhere.

    Args:
        forbidden: The score of a random sixth of the entries, or None.
        scale: The standard deviation of the other scores.
    """

    def __init__(self, kind, seed=0, forbidden=None, scale=1.0, is_padded=True, row_count=4):
        self.kind, self.row_count, rng = KINDS[kind], row_count, np.random.default_rng(seed)

        def draw_scores(shape):
            scores = (scale * rng.normal(size=shape)).astype(np.float32).astype(float)
            is_forbidden = (rng.random(shape) < 1 / 6) & (forbidden is not None)
            return torch.tensor(np.where(is_forbidden, forbidden or 0.0, scores))

        self.scores = [draw_scores((row_count, *self.kind.shape))]
        if self.kind.transition_shape:
            shape = [row_count if size < 0 else size for size in self.kind.transition_shape]
            self.scores.append(draw_scores(shape))
        self.is_padded, self.mask = is_padded, np.ones(self.scores[0].shape, bool)
        for axis in self.kind.padded_axes if is_padded else ():
            rows = np.moveaxis(self.mask, axis + 1, 1)
            rows[1::4, -1], rows[2::4, 1:2], rows[3::4] = False, False, False
        self.assignments = [self._enumerate_row(row) for row in range(row_count)]

    def _enumerate_row(self, row):
        """Indicators as `[assignment, ...]`, and the counts of the row's transitions."""
        indicators, counts = [], []
        step_count = 3 if self.kind.transition_shape == (-1, 3, 3, 3) else 1
        for entries, steps in self.kind.enumerate_assignments(self.mask[row]):
            if all(self.mask[row][entry] for entry in entries):
                indicators.append(np.zeros(self.kind.shape))
                counts.append(np.zeros((step_count, *2 * self.kind.shape[-1:])))
                for entry in entries:
                    indicators[-1][entry] = 1
                for step, state, next_state in steps:
                    counts[-1][step % step_count, state, next_state] += 1
        return torch.tensor(np.array(indicators)), torch.tensor(np.array(counts))

    def create_leaves(self, device="cpu", dtype=torch.float64):
        return [scores.to(device, dtype, copy=True).requires_grad_() for scores in self.scores]

    def build_graph(self, scores, transitions=None):
        """Padding holds NaN, which nothing may read."""
        mask = torch.tensor(self.mask).to(scores.device) if self.is_padded else None
        scores = scores if mask is None else scores.masked_fill(~mask, torch.nan)
        graph = sp.FactorGraph()
        if self.kind.is_categorical:
            variables = graph.categorical(scores, None if mask is None else mask[..., 0])
        else:
            variables = graph.binary(scores, mask)
        if self.kind.build_factor:
            own_scores = [] if transitions is None else [transitions]
            graph.add(self.kind.build_factor(variables, *own_scores))
        return graph, variables

    def score_assignments(self, row, scores, transitions=None):
        """The score of each of a row's assignments, differentiable in float64."""
        indicators, counts = self.assignments[row]
        totals = (torch.where(indicators > 0, scores[row], 0.0)).flatten(1).sum(1)
        if transitions is None:
            return totals
        matrices = transitions if transitions.ndim == 2 else transitions[row]
        return totals + (counts * torch.where(counts > 0, matrices, 0.0)).flatten(1).sum(1)

    def encode_values(self, indicators):
        """Gold in the form that losses take, from `[..., *shape]` indicators."""
        if not self.kind.is_categorical:
            return indicators > 0
        return torch.where(indicators.sum(-1) > 0, indicators.argmax(-1), -1)

    def find_assignments(self, row, values):
        """The index of each of `[sample, ...]` values among the row's assignments."""
        known = self.encode_values(self.assignments[row][0]).flatten(1)
        is_equal = (values.cpu().flatten(1)[:, None] == known).all(2)
        assert is_equal.any(1).all(), "an assignment is infeasible"
        return is_equal.int().argmax(1)
