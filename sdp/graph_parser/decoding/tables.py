"""The tight encoding of joint decoding: a table of label combinations for each word pair.

A table covers up to three tasks. Each *cell* assigns every task a choice or `OFF`, and its score is
the sum of the cross-task scores of that combination.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sdp.graph_parser.decoding.choices import LabelChoices
from sdp.graph_parser.decoding.dead_end_elimination import compute_bounds
from sdp.graph_parser.parts import OFF, HigherOrderScores, PartScores
from structpred.jit.decorators import jit_kernel

HostHigherOrderScores = HigherOrderScores[np.ndarray]


class JointLabelTable(NamedTuple):
    pair: np.ndarray  # [cell]: the index of its word pair, ascending from 0
    choices: np.ndarray  # [cell, task of the table]; OFF for no arc
    score: np.ndarray  # [cell]
    #: The sorted choices that the table determines. A choice in no remaining cell is off.
    covered: np.ndarray


class _ScoreBounds(NamedTuple):
    """For each choice, bounds on its score contribution outside one table."""

    label_high: np.ndarray
    label_low: np.ndarray
    #: The same plus the arc's score, and the predicate's, which may change with the arc.
    total_high: np.ndarray
    total_low: np.ndarray
    is_in_at_most_one: np.ndarray


def build_joint_tables(
    scores: PartScores[np.ndarray], choices: LabelChoices
) -> list[JointLabelTable]:
    """Return tables that cover each same-direction coupling once, without dominated cells."""
    remaining_parts = [part for part in scores.higher_order if part.is_parallel]
    tables = []
    while remaining_parts:
        tasks = max(remaining_parts, key=lambda part: len(part.tasks)).tasks
        covered_parts = [part for part in remaining_parts if set(part.tasks) <= set(tasks)]
        remaining_parts = [part for part in remaining_parts if part not in covered_parts]
        table = _enumerate_cells(tasks, covered_parts, scores, choices)
        bounds = _compute_score_bounds(
            [part for part in scores.higher_order if part not in covered_parts], scores, choices
        )
        lower_bounds = table.score + np.append(bounds.total_low, 0.0)[table.choices].sum(axis=1)
        kept_cells = _select_undominated_cells(
            table, bounds, np.lexsort((-lower_bounds, table.pair))
        )
        tables.append(
            JointLabelTable(
                table.pair[kept_cells],
                table.choices[kept_cells],
                table.score[kept_cells],
                table.covered,
            )
        )
    return tables


def _enumerate_cells(
    tasks: tuple[int, ...],
    parts: Sequence[HostHigherOrderScores],
    scores: PartScores[np.ndarray],
    choices: LabelChoices,
) -> JointLabelTable:
    """Enumerate all combinations of choices, at word pairs where two tasks have a choice."""
    word_pair = scores.candidates.compute_word_pair_keys()
    active_rows = [choices.find_active_rows(part.arcs) for part in parts]
    keys = [word_pair[part.arcs[rows, 0]] for part, rows in zip(parts, active_rows, strict=True)]
    pairs = np.unique(np.concatenate(keys))
    arcs = np.full((len(pairs), len(tasks)), OFF)
    pair_rows = np.full((len(parts), len(pairs)), OFF)
    for index, (part, rows) in enumerate(zip(parts, active_rows, strict=True)):
        pair_indices = np.searchsorted(pairs, keys[index])
        arcs[pair_indices[:, None], np.searchsorted(tasks, part.tasks)] = part.arcs[rows]
        pair_rows[index, pair_indices] = rows

    pair, cells = _enumerate_combinations(
        choices.arc_offsets[arcs], np.where(arcs == OFF, 0, choices.choice_counts[arcs])
    )
    score = np.zeros(len(pair))
    for part, rows in zip(parts, pair_rows, strict=True):
        member_choices = cells[:, np.searchsorted(tasks, part.tasks)]
        scored_cells = np.flatnonzero((member_choices != OFF).all(axis=1))
        score[scored_cells] += part.score_rows(
            rows[pair[scored_cells]], choices.label[member_choices[scored_cells]]
        )
    covered = np.flatnonzero(np.isin(choices.arc, arcs, kind="table"))
    return JointLabelTable(pair, cells, score, covered)


def _enumerate_combinations(
    offsets: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's Cartesian product of the ranges [offset, offset + count) plus `OFF`."""
    sizes = (counts + 1).prod(axis=1)
    pair = np.repeat(np.arange(len(sizes)), sizes)
    rank = np.arange(len(pair)) - (sizes.cumsum() - sizes)[pair]
    cells = np.empty((len(pair), counts.shape[1]), np.int64)
    for task in range(counts.shape[1]):
        rank, digit = np.divmod(rank, counts[pair, task] + 1)
        cells[:, task] = np.where(digit == 0, OFF, offsets[pair, task] + digit - 1)
    return pair, cells


def _compute_score_bounds(
    uncovered_parts: Sequence[HostHigherOrderScores],
    scores: PartScores[np.ndarray],
    choices: LabelChoices,
) -> _ScoreBounds:
    contributions = compute_bounds(scores, uncovered_parts, choices.label_mask)
    arc, label = choices.arc, choices.label
    high, low = contributions.label_high[arc, label], contributions.label_low[arc, label]
    predicate = scores.predicate[scores.candidates.predicate[arc]]
    return _ScoreBounds(
        high,
        low,
        high + contributions.arc_high[arc] + np.maximum(predicate, 0),
        low + contributions.arc_low[arc] + np.minimum(predicate, 0),
        choices.at_most_one_group >= 0,
    )


@jit_kernel
def _select_undominated_cells(
    table: JointLabelTable, bounds: _ScoreBounds, order: np.ndarray
) -> np.ndarray:
    """Visit cells in `order`, and keep those that no kept cell of the same pair dominates."""
    kept_cells = np.empty(len(order), np.int64)
    pair_start = kept_count = 0
    for cell in order:
        if kept_count and table.pair[kept_cells[kept_count - 1]] != table.pair[cell]:
            pair_start = kept_count
        for competing_cell in kept_cells[pair_start:kept_count]:
            if _compute_min_score_delta(table, bounds, cell, competing_cell) > 0:
                break
        else:
            kept_cells[kept_count] = cell
            kept_count += 1
    return kept_cells[:kept_count]


@jit_kernel
def _compute_min_score_delta(
    table: JointLabelTable, bounds: _ScoreBounds, cell: int, competing_cell: int
) -> float:
    """Return a lower bound on the score change from replacing `cell` by `competing_cell`."""
    delta = table.score[competing_cell] - table.score[cell]
    for task in range(table.choices.shape[1]):
        old_choice, new_choice = table.choices[cell, task], table.choices[competing_cell, task]
        if old_choice == new_choice:
            continue
        if new_choice == OFF:
            delta -= bounds.total_high[old_choice]
        elif bounds.is_in_at_most_one[new_choice]:
            return -np.inf
        elif old_choice == OFF:
            delta += bounds.total_low[new_choice]
        else:
            delta += bounds.label_low[new_choice] - bounds.label_high[old_choice]
    return delta
