"""The forward algorithm of a semi-Markov segmentation."""

import torch
from torch import Tensor

from structpred.backends.base import Semiring, StructureBatch
from structpred.backends.torch_backend.padding import move_padding_last, select_totals
from structpred.backends.torch_backend.semirings import compute_shift, sum_products, sum_values


def compute_segmentation_totals(batch: StructureBatch, semiring: Semiring) -> Tensor:
    """`window[:, k]` scores the prefixes before a segment of length `k + 1` that ends here."""
    assert batch.transitions is not None
    scores, lengths = move_padding_last(batch.scores, batch.is_real, (1,))
    row_count, length, max_length, label_count = scores.shape
    ends = torch.arange(length, device=scores.device)
    starts = (ends[:, None] - torch.arange(max_length, device=scores.device)).clamp(min=0)
    by_end = scores.gather(1, starts[..., None].expand_as(scores))
    window = scores.new_full((row_count, max_length, label_count), -torch.inf)
    window[:, 0] = 0.0
    matrix, offset, totals = batch.transitions[:, 0], scores.new_zeros(row_count), []
    for segments in by_end.unbind(1):
        alpha = sum_products(semiring, window, segments, 1)
        totals.append(offset + sum_values(semiring, alpha))
        incoming = sum_products(semiring, alpha[..., None], matrix, 1)
        window = torch.cat([incoming[:, None], window[:, :-1]], 1)
        shift = compute_shift(window, (1, 2))
        window, offset = window - shift, offset + shift.flatten()
    return select_totals(totals, lengths)
