"""Dead-end elimination (Desmet et al., 1992) of labelled arcs that are in no optimal assignment.

A labelled arc is eliminated if one local change strictly improves every assignment that contains
it, for any labels of the other tasks.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sdp.graph_parser.parts import HigherOrderScores, PartScores
from structpred.jit.decorators import jit_kernel

_JOINT_ROUND_COUNT = 3


class ContributionBounds(NamedTuple):
    """Upper and lower bounds on the score contribution of each label [arc, label] and arc."""

    label_high: np.ndarray
    label_low: np.ndarray
    arc_high: np.ndarray
    arc_low: np.ndarray


def eliminate_dominated_labels(
    scores: PartScores[np.ndarray], deterministic: np.ndarray
) -> np.ndarray:
    """Return the mask [arc, label] of remaining labels. `deterministic` is [task, label]."""
    candidates = scores.candidates
    label_mask = scores.label > -np.inf
    # Each round of elimination tightens the higher-order bounds of the next.
    for _ in range(_JOINT_ROUND_COUNT if scores.higher_order else 1):
        bounds = compute_bounds(scores, scores.higher_order, label_mask)
        _apply_elimination_rules(
            bounds,
            candidates.predicate,
            scores.predicate,
            candidates.task,
            deterministic,
            label_mask,
        )
    return label_mask


def compute_bounds(
    scores: PartScores[np.ndarray],
    parts: Iterable[HigherOrderScores[np.ndarray]],
    label_mask: np.ndarray,
) -> ContributionBounds:
    """Return the first-order scores, widened by the extreme contributions of `parts`."""
    bounds = ContributionBounds(scores.label, scores.label, scores.arc, scores.arc)
    if parts := list(parts):
        bounds = ContributionBounds(*map(np.copy, bounds))
        arc_mask = np.asarray(label_mask.any(axis=1))
        for part in parts:
            _add_coupling_bounds(
                bounds,
                part.arcs,
                part.structures,
                part.unlabelled,
                part.labelled,
                label_mask,
                arc_mask,
            )
    if scores.is_constrained is not None:
        margin = np.where(scores.is_constrained, np.inf, 0.0)
        bounds = bounds._replace(arc_high=bounds.arc_high + margin, arc_low=bounds.arc_low - margin)
    return bounds


@jit_kernel
def _add_coupling_bounds(
    bounds: ContributionBounds,
    arcs: np.ndarray,
    structures: np.ndarray,
    unlabelled: np.ndarray,
    labelled: np.ndarray,
    label_mask: np.ndarray,
    arc_mask: np.ndarray,
) -> None:
    """Add one coupling's maximum and minimum. Their range includes 0, as an arc may be off."""
    member_count, label_count = arcs.shape[1], label_mask.shape[1]
    high, low = np.empty((member_count, label_count)), np.empty((member_count, label_count))
    for row in range(len(arcs)):
        is_active = True
        for member in range(member_count):
            is_active &= arc_mask[arcs[row, member]]
        if not is_active:
            continue
        for member in range(member_count):
            bounds.arc_high[arcs[row, member]] += max(unlabelled[row], 0.0)
            bounds.arc_low[arcs[row, member]] += min(unlabelled[row], 0.0)
        if len(structures) == 0:
            continue
        high[:] = 0.0
        low[:] = 0.0
        for structure in range(len(structures)):
            is_active = True
            for member in range(member_count):
                is_active &= label_mask[arcs[row, member], structures[structure, member]]
            if is_active:
                for member in range(member_count):
                    label = structures[structure, member]
                    high[member, label] = max(high[member, label], labelled[row, structure])
                    low[member, label] = min(low[member, label], labelled[row, structure])
        for member in range(member_count):
            arc = arcs[row, member]
            for label in range(label_count):
                bounds.label_high[arc, label] += high[member, label]
                bounds.label_low[arc, label] += low[member, label]


@jit_kernel
def _apply_elimination_rules(
    bounds: ContributionBounds,
    heads: np.ndarray,
    predicate_scores: np.ndarray,
    tasks: np.ndarray,
    deterministic: np.ndarray,
    label_mask: np.ndarray,
) -> None:
    """Apply both rules to each head's contiguous range of arcs, updating `label_mask`."""
    arc_counts = np.empty(label_mask.shape[1], np.int64)
    start = 0
    for stop in range(1, len(heads) + 1):
        if stop == len(heads) or heads[stop] != heads[start]:
            _eliminate_negative_arcs(
                bounds, start, stop, predicate_scores[heads[start]], label_mask, arc_counts
            )
            _eliminate_outscored_labels(
                bounds, start, stop, deterministic[tasks[start]], label_mask, arc_counts
            )
            start = stop


@jit_kernel
def _eliminate_negative_arcs(
    bounds: ContributionBounds,
    start: int,
    stop: int,
    predicate_score: float,
    label_mask: np.ndarray,
    arc_counts: np.ndarray,
) -> None:
    """Eliminate labelled arcs whose upper bound is negative, among arcs `start` to `stop`.

    One remains if it may be the head's best arc and `predicate_score` may outweigh it. `arc_counts`
    [label] receives the number of the head's arcs that can still take each label.
    """
    threshold = -predicate_score
    for arc in range(start, stop):
        for label in range(label_mask.shape[1]):
            if label_mask[arc, label]:
                threshold = max(threshold, bounds.arc_low[arc] + bounds.label_low[arc, label])
    threshold = min(threshold, 0.0)
    arc_counts[:] = 0
    for arc in range(start, stop):
        for label in range(label_mask.shape[1]):
            label_mask[arc, label] &= (
                bounds.arc_high[arc] + bounds.label_high[arc, label] >= threshold
            )
            arc_counts[label] += label_mask[arc, label]


@jit_kernel
def _eliminate_outscored_labels(
    bounds: ContributionBounds,
    start: int,
    stop: int,
    deterministic: np.ndarray,
    label_mask: np.ndarray,
    arc_counts: np.ndarray,
) -> None:
    """Eliminate a label if its arc has a better one that determinism cannot exclude."""
    for arc in range(start, stop):
        best_lower_bound = -np.inf
        for label in range(label_mask.shape[1]):
            if label_mask[arc, label] and (arc_counts[label] == 1 or not deterministic[label]):
                best_lower_bound = max(best_lower_bound, bounds.label_low[arc, label])
        if best_lower_bound > -np.inf:
            for label in range(label_mask.shape[1]):
                label_mask[arc, label] &= bounds.label_high[arc, label] >= best_lower_bound
