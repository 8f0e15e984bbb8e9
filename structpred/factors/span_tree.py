"""A binary bracketing of a sequence, solved by the CKY algorithm."""

from itertools import combinations

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import OFF, ON, FactorGroup, FactorView, Family
from structpred.factors.counting import count_literal_states
from structpred.factors.encoding import Model
from structpred.factors.matrices import (
    check_square,
    forbid_entries,
    gather_submatrices,
    get_literal_matrices,
    group_by_length,
)
from structpred.factors.one_hot import fill_zeros
from structpred.factors.structure import Structure
from structpred.jit.decorators import jit_callback_with_allocation
from structpred.variables import Variables


class SpanTree(Structure):
    """The spans that are on in `x[..., start, end]` form a binary tree over the tokens.

    `end` is inclusive. Each single token and the whole sequence are on, and entries with
    `start > end` stay off. Token `i` is padding if `x[..., i, i]` is masked: it is left out, and
    the spans that start or end at it stay off.

    Args:
        x: Binary variables of shape `[..., start, end]`.

    Raises:
        ValueError: If the last two axes of `x` are empty or differ in size.
    """

    def __init__(self, x: Variables) -> None:
        check_square("SpanTree", x, "[start, end]")
        super().__init__(x, x.shape[:-2], "span tree")

    def build_factor_groups(self) -> list[FactorGroup]:
        matrices, factor_groups = get_literal_matrices(self.variables), []
        is_valid = ~self.graph_identity.is_padding(matrices.diagonal(0, 1, 2))
        for indices, (tokens,) in group_by_length(is_valid):
            scopes = gather_submatrices(matrices, indices, tokens, tokens)
            sizes = np.full(len(indices), scopes[0].size)
            layout = np.array([tokens.shape[1]], np.int32)
            factor_groups.append(
                FactorGroup(SPAN_TREE, sizes, scopes.ravel(), indices, layout=layout)
            )
        is_outside = ~(is_valid[:, :, None] & is_valid[:, None, :])
        return factor_groups + forbid_entries(self.variables, is_outside)


@jit_callback_with_allocation
def _find_best_tree(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    """CKY, maximising lexicographically the count of literals fixed on, then the score."""
    length = factor.layout[0]
    totals, on_counts = np.empty((length, length)), np.empty((length, length), np.int32)
    splits = np.empty((length, length), np.int32)
    for end in range(length):
        for start in range(end, -1, -1):
            best_count, best_total = 0 if start == end else -1, 0.0
            for split in range(start, end):
                left_count, right_count = on_counts[start, split], on_counts[split + 1, end]
                count = left_count + right_count if min(left_count, right_count) >= 0 else -1
                total = totals[start, split] + totals[split + 1, end]
                if (count, total) > (best_count, best_total):
                    best_count, best_total, splits[start, end] = count, total, split
            state = factor.state[start * length + end]
            totals[start, end] = best_total + unary_scores[start * length + end]
            is_allowed = best_count >= 0 and state != OFF
            on_counts[start, end] = best_count + (state == ON) if is_allowed else -1
    if on_counts[0, length - 1] != count_literal_states(factor.state)[0]:
        return -np.inf
    fill_zeros(choice)
    choice[length - 1] = 1.0
    for start in range(length):  # in this order, a span comes before its children
        for end in range(length - 1, start, -1):
            if choice[start * length + end]:
                split = splits[start, end]
                choice[start * length + split] = choice[(split + 1) * length + end] = 1.0
    return 0.0


def _encode_splits(model: Model, literals: list[int], layout: Array, values: Array) -> None:
    """A Boolean for each split. A span that is on has one split, and is a child in one."""
    length = int(layout[0])
    parent_splits: list[list[int]] = [[] for _ in literals]
    for start, end in combinations(range(length), 2):
        splits = model.booleans([0.0] * (end - start))
        model.sum_equals(splits, literals[start * length + end])
        for split, is_split in enumerate(splits, start):
            parent_splits[start * length + split].append(is_split)
            parent_splits[(split + 1) * length + end].append(is_split)
    for index, (literal, splits) in enumerate(zip(literals, parent_splits, strict=True)):
        if index == length - 1:
            model.at_least_one([literal])
        else:
            model.sum_equals(splits, literal)


SPAN_TREE = Family("span tree", _find_best_tree, _encode_splits, is_cubic=True)
