"""The forward algorithm of a monotone alignment, one antidiagonal at a time."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from structpred.backends.base import Semiring, StructureBatch
from structpred.backends.torch_backend.padding import move_padding_last, select_totals
from structpred.backends.torch_backend.semirings import sum_values


def compute_alignment_totals(batch: StructureBatch, semiring: Semiring) -> Tensor:
    """An antidiagonal is indexed by the matrix's rows."""
    height, width = batch.scores.shape[1:]
    masks = (None, None) if batch.is_real is None else batch.is_real.split([height, width], 1)
    scores, heights = move_padding_last(batch.scores, masks[0], (1,))
    scores, widths = move_padding_last(scores, masks[1], (2,))
    # Reading padded rows with a stride of one less shifts row `i` by `i` columns.
    skewed = pad(scores, (0, height), value=-torch.inf).flatten(1)[:, :-height]
    current, *antidiagonals = skewed.unflatten(1, (height, height + width - 1)).unbind(2)
    last_row = (heights - 1).clamp(min=0)[:, None]
    diagonal, totals = torch.full_like(current, -torch.inf), [current.gather(1, last_row)[:, 0]]
    for cell_scores in antidiagonals:
        above = pad(current[:, :-1], (1, 0), value=-torch.inf)
        predecessors = torch.stack([current, above, diagonal], 2)
        current, diagonal = sum_values(semiring, predecessors) + cell_scores, above
        totals.append(current.gather(1, last_row)[:, 0])
    return select_totals(totals, (heights + widths - 1).clamp(min=0))
