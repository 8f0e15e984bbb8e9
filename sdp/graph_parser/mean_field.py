"""Mean-field inference of each candidate arc's distribution over `OFF` and its labels.

With only first-order scores it is a softmax. Wang, Huang and Tu (2019) train second-order scores
through such updates; here they also train the cross-task scores.
"""

from functools import reduce
from operator import mul

import numpy as np
import torch
from torch import Tensor, nn

from sdp.graph_parser.parts import OFF, HigherOrderScores, PartScores
from sdp.runtime.hardware import copy_to_device

#: Score = TEMPERATURE × log-odds, which matches the scale of the hinge loss's costs.
TEMPERATURE = 0.25
_ITERATION_COUNT = 2


def compute_logits(scores: PartScores[Tensor]) -> Tensor:
    """Return the logits [arc, 1 + label] after the mean-field updates. Column 0 is `OFF`."""
    first_order_scores = scores.label + scores.arc[:, None]
    logits = _add_off_logit(first_order_scores)
    for _ in range(_ITERATION_COUNT if scores.higher_order else 0):
        label_probabilities = logits.softmax(dim=1)[:, 1:]
        arc_probabilities, total_scores = label_probabilities.sum(dim=1), first_order_scores
        for part in scores.higher_order:
            total_scores = _add_expected_scores(
                total_scores, part, label_probabilities, arc_probabilities
            )
        logits = _add_off_logit(total_scores)
    return logits


def compute_confidences(scores: PartScores[Tensor], assignment: np.ndarray) -> Tensor:
    """Return the probability of the label of each arc that `assignment` selects."""
    selected = np.flatnonzero(assignment != OFF)
    arcs, columns = copy_to_device(
        np.stack([selected, assignment[selected] - OFF]), scores.arc.device
    )
    if scores.higher_order:
        rows = compute_logits(scores)[arcs]
    else:
        rows = _add_off_logit(scores.label[arcs] + scores.arc[arcs, None])
    return rows.softmax(dim=1).gather(1, columns[:, None])[:, 0]


def _add_off_logit(scores: Tensor) -> Tensor:
    return nn.functional.pad(scores / TEMPERATURE, (1, 0))


def _add_expected_scores(
    total_scores: Tensor,
    part: HigherOrderScores[Tensor],
    label_probabilities: Tensor,
    arc_probabilities: Tensor,
) -> Tensor:
    """Add the expected score of `part` for each member's labels, over the other members."""
    arcs = copy_to_device(part.arcs.T, total_scores.device)
    labels = copy_to_device(part.structures.T, total_scores.device)
    member_probabilities = [arc_probabilities.index_select(0, indices) for indices in arcs]
    expected_arc_scores = torch.zeros_like(arc_probabilities)
    for member, member_arcs in enumerate(arcs):
        expected_arc_scores = expected_arc_scores.index_add(
            0, member_arcs, _multiply_other_members(member_probabilities, member) * part.unlabelled
        )
    total_scores = total_scores + expected_arc_scores[:, None]
    if len(part.structures):
        one_hot_labels = nn.functional.one_hot(
            labels, total_scores.shape[1]
        ).float()  # [member, structure, label]
        structure_probabilities = [
            label_probabilities.index_select(0, indices) @ one_hot.T
            for indices, one_hot in zip(arcs, one_hot_labels, strict=True)
        ]
        for member, member_arcs in enumerate(arcs):
            expected_scores = (
                _multiply_other_members(structure_probabilities, member) * part.labelled[:, :-1]
            )
            total_scores = total_scores.index_add(
                0, member_arcs, (expected_scores @ one_hot_labels[member]).float()
            )
    return total_scores


def _multiply_other_members(factors: list[Tensor], member: int) -> Tensor:
    return reduce(mul, factors[:member] + factors[member + 1 :])
