"""Scores for two binary variables together."""

from math import prod
from typing import Any

import numpy as np

from structpred.arrays import Array, broadcast_argument, gather_scores, get_shape, make_flat_indices
from structpred.factors.base import OFF, ON, Factor, FactorView, Family
from structpred.factors.counting import clip_to_unit_interval
from structpred.factors.encoding import Model
from structpred.factors.scopes import build_pair_scopes
from structpred.jit.decorators import jit_callback, jit_inline
from structpred.variables import Variables

CellScores = tuple[float, float, float, float]


class Pair(Factor):
    """Add `scores` wherever both `a` and `b` are on.

    Args:
        a: The first variable of each pair.
        b: The second variable of each pair. It broadcasts with `a`.
        scores: Scores that broadcast to the shape of the pairs. `-inf` forbids both being on.
        where: Booleans that broadcast with `a` and `b`, and select the pairs to score.

    Raises:
        TypeError: If an argument is not made of variables, numbers or Booleans, as listed.
        ValueError: If shapes do not broadcast, a score is invalid, or variables belong to different
            graphs.
    """

    def __init__(self, a: Variables, b: Variables, scores: Any, *, where: Any = None) -> None:
        scopes = build_pair_scopes("Pair", a, b, where)
        positions = None
        if get_shape(scores) != scopes.shape or len(scopes.sizes) < prod(scopes.shape):
            indices = broadcast_argument(make_flat_indices(scores), scopes.shape, "Pair: scores")
            positions = indices.ravel()[scopes.source_indices]
        pair_scores = gather_scores(positions, {"Pair: scores": scores})
        factor_group = scopes.build_factor_group(PAIR)._replace(scores=pair_scores, value_counts=1)
        super().__init__(scopes.graph_identity, scopes.shape, factor_group)


@jit_inline
def find_best_cell(state: Array, unary_scores: Array, cells: CellScores, choice: Array) -> float:
    """The MAP oracle of two literals. It selects without branches, which would be mispredicted."""
    a_off = -np.inf if state[0] == ON else 0.0
    b_off = -np.inf if state[1] == ON else 0.0
    a_on = -np.inf if state[0] == OFF else unary_scores[0]
    b_on = -np.inf if state[1] == OFF else unary_scores[1]
    neither, only_b = a_off + b_off + cells[0], a_off + b_on + cells[1]
    only_a, both = a_on + b_off + cells[2], a_on + b_on + cells[3]
    best_off, best_on = max(neither, only_b), max(only_a, both)
    a = best_on > best_off
    b = (a & (both > only_a)) | ((not a) & (only_b > neither))
    choice[0], choice[1] = a, b
    return cells[2 * a + b] if max(best_off, best_on) > -np.inf else -np.inf


@jit_inline
def _project_attractive_pair(a: float, b: float, coupling: float) -> tuple[float, float]:
    """Minimise `((x − a)² + (y − b)²) / 2 − coupling × min(x, y)` over the unit square."""
    middle = (a + b + coupling) / 2
    x = clip_to_unit_interval(max(a, min(a + coupling, middle)))
    y = clip_to_unit_interval(max(b, min(b + coupling, middle)))
    return x, y


@jit_inline
def _project_coupled_pair(a: float, b: float, coupling: float) -> tuple[float, float]:
    """The closed form of Martins et al. (2015). A penalty on `a b` is a reward for `a ~b`."""
    is_repulsive = coupling < 0
    penalty = min(max(-coupling, 0.0), abs(a) + abs(b) + 1.0)  # a stronger one has no effect
    x, y = _project_attractive_pair(
        a - penalty, 1.0 - b if is_repulsive else b, max(coupling, penalty)
    )
    return x, 1.0 - y if is_repulsive else y


@jit_inline
def project_on_cells(cells: CellScores, a: float, b: float, step: float) -> tuple[float, float]:
    """The proximal step from the point `(a, b)`. A 2 × 2 table is a pair plus unary scores."""
    neither, only_b, only_a, both = cells
    if min(neither, only_b, only_a, both) == -np.inf:
        neither, only_b, only_a, both = _penalize_forbidden_cells(cells, abs(a) + abs(b), step)
    scale = 1.0 / step
    a, b = a + (only_a - neither) * scale, b + (only_b - neither) * scale
    return _project_coupled_pair(a, b, ((both - only_a) - (only_b - neither)) * scale)


@jit_inline
def _penalize_forbidden_cells(cells: CellScores, point_norm: float, step: float) -> CellScores:
    """A forbidden cell is equivalent to a big-M penalty that exceeds all other terms."""
    max_score, spread = max(cells[0], cells[1], cells[2], cells[3]), 0.0
    for cell in cells:
        spread = max(spread, max_score - cell) if cell > -np.inf else spread
    penalty = -4 * (spread + step * (point_norm + 2.0))
    return (
        max(cells[0] - max_score, penalty),
        max(cells[1] - max_score, penalty),
        max(cells[2] - max_score, penalty),
        max(cells[3] - max_score, penalty),
    )


@jit_inline
def get_cell_scores(values: Array, start: int, is_pair: bool) -> CellScores:
    """Return the cells of the pair, or else of the 2 × 2 table, whose values begin at `start`."""
    i, one = np.uint64(start), np.uint64(1)
    if is_pair:
        return 0.0, 0.0, 0.0, values[i]
    return values[i], values[i + one], values[i + one + one], values[i + one + one + one]


@jit_callback
def _maximize_two_literals(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    cells = get_cell_scores(factor.values, 0, len(factor.values) == 1)
    return find_best_cell(factor.state, unary_scores, cells, choice)


@jit_callback
def _project_two_literals(factor: FactorView, point: Array, step: float, out: Array) -> None:
    cells = get_cell_scores(factor.values, 0, len(factor.values) == 1)
    out[0], out[1] = project_on_cells(cells, point[0], point[1], step)


def _encode_pair(model: Model, literals: list[int], layout: Array, values: Array) -> None:
    (both,) = model.booleans(values.tolist())
    model.or_equals([~literal for literal in literals], ~both)


def _encode_binary_table(model: Model, literals: list[int], layout: Array, values: Array) -> None:
    a, b = literals
    model.table([~a, a, ~b, b], np.array([[0, 2], [0, 3], [1, 2], [1, 3]]), values)


PAIR = Family(
    "pair",
    _maximize_two_literals,
    _encode_pair,
    _project_two_literals,
    get_score_indices=lambda _, choice: np.flatnonzero([choice.all()]),
)
# A table over two binary variables, with the values off-off, off-on, on-off and on-on.
BINARY_TABLE = Family(
    "2 × 2 table",
    _maximize_two_literals,
    _encode_binary_table,
    _project_two_literals,
    get_score_indices=lambda _, choice: np.array([2 * choice[0] + choice[1]], int),
)
