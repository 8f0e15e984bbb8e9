"""The inside algorithms over spans: CKY for bracketings, and Eisner's for projective trees."""

import torch
from torch import Tensor

from structpred.backends.base import Semiring, StructureBatch
from structpred.backends.torch_backend.padding import move_padding_last, select_totals
from structpred.backends.torch_backend.semirings import sum_products


class _Chart:
    """Items as `[row, span, split]`, arranged as the left and as the right parts of wider spans."""

    def __init__(self, items: Tensor) -> None:
        self.left = self.right = items

    def append_width(self, items: Tensor) -> None:
        self.left = torch.cat([self.left[:, :-1], items[..., None]], 2)
        self.right = torch.cat([items[..., None], self.right[:, 1:]], 2)


def _join_adjacent(semiring: Semiring, left: _Chart, right: _Chart) -> Tensor:
    return sum_products(semiring, left.left[:, :-1], right.right[:, 1:])


def _split_diagonals(scores: Tensor) -> list[Tensor]:
    """The diagonals from the main one upwards. One gather costs less to differentiate."""
    size = scores.shape[1]
    starts = torch.arange(size, device=scores.device)
    ends = (starts[:, None] + starts).clamp(max=size - 1)
    diagonals = scores.gather(2, ends.expand_as(scores)).unbind(2)
    return [diagonal[:, : size - width] for width, diagonal in enumerate(diagonals)]


def compute_span_tree_totals(batch: StructureBatch, semiring: Semiring) -> Tensor:
    scores, lengths = move_padding_last(batch.scores, batch.is_real, (1, 2))
    tokens, *diagonals = _split_diagonals(scores)
    chart, totals = _Chart(tokens[..., None]), [tokens[:, 0]]
    for span_scores in diagonals:
        items = _join_adjacent(semiring, chart, chart) + span_scores
        chart.append_width(items)
        totals.append(items[:, 0])
    return select_totals(totals, lengths)


def compute_projective_tree_totals(batch: StructureBatch, semiring: Semiring) -> Tensor:
    """A rightward item has its head at the span's start, and a leftward one at its end."""
    scores, lengths = move_padding_last(batch.scores, batch.is_real, (1, 2))
    (is_single_root,) = batch.options
    rightward_arcs, leftward_arcs = _split_diagonals(scores), _split_diagonals(scores.mT)
    zeros = torch.zeros_like(scores[..., :1])
    complete_rightward, complete_leftward = _Chart(zeros), _Chart(zeros)
    open_rightward, open_leftward = _Chart(zeros[..., :0]), _Chart(zeros[..., :0])
    totals = [zeros[:, 0, 0]]
    for width in range(1, scores.shape[1]):
        joined = _join_adjacent(semiring, complete_rightward, complete_leftward)
        open_rightward.append_width(joined + rightward_arcs[width])
        open_leftward.append_width(joined + leftward_arcs[width])
        rightward = sum_products(semiring, open_rightward.left, complete_rightward.right[:, 1:])
        leftward = sum_products(semiring, complete_leftward.left[:, :-1], open_leftward.right)
        totals.append(rightward[:, 0])
        if is_single_root:  # a root that has a child takes no other
            rightward = rightward.clone()
            rightward[:, 0] = -torch.inf
        complete_rightward.append_width(rightward)
        complete_leftward.append_width(leftward)
    return select_totals(totals, lengths)
