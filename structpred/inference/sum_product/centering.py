"""Removal of large offsets that every assignment incurs, such as a mask on all states.

Left in the scores, such an offset would absorb the small ones that decide the marginals.
"""

from collections.abc import Iterator

import numpy as np

from structpred.arrays import Array
from structpred.factors.arborescence import PROJECTIVE_TREE, TREE, unpack_tree_layout
from structpred.factors.counting import EXACTLY_ONE
from structpred.factors.span_tree import SPAN_TREE
from structpred.problem.flat import Problem

_MAX_KEPT_OFFSET = 1e4  # it costs at most four of float64's sixteen digits


def center_problem(problem: Problem) -> tuple[Problem, float]:
    """Subtract the maximum, if it is large, from each group of which exactly one variable is on.

    Returns:
        The problem, and what was subtracted from the score of every feasible assignment.
    """
    scores, offset = problem.scores.copy(), 0.0
    if _is_large(scores).any():
        for literals in _iter_one_hot_groups(problem):
            variables = literals >> 1
            maximum = scores[variables].max(initial=-np.inf)
            if _is_large(maximum) and not (literals & 1).any():
                scores[variables] -= maximum
                offset += maximum
    return problem._replace(scores=scores), float(offset)


def _is_large(scores: Array) -> Array:
    return (np.abs(scores) > _MAX_KEPT_OFFSET) & (scores > -np.inf)


def _iter_one_hot_groups(problem: Problem) -> Iterator[Array]:
    """Yield each `ExactlyOne`, the arcs into each dependent, and each span of all bracketings."""
    for family, edges, layout, _ in problem.iter_factors():
        literals = problem.factors.literals[edges]
        if family is EXACTLY_ONE:
            yield literals
        elif family is SPAN_TREE:
            spans = literals.reshape(layout[0], layout[0])
            yield from np.append(spans.diagonal(), spans[0, -1])[:, None]
        elif family in (TREE, PROJECTIVE_TREE):
            tree = unpack_tree_layout(layout, len(literals))
            heads, dependents = tree.arc_endpoints.T
            for node in range(1, tree.node_count):
                yield literals[(dependents == node) & (heads != node)]
