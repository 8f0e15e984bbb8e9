"""Scores of a term without the offsets that every assignment incurs.

A log-probability or an entropy is a small difference of totals. A mask on all states of a position,
or float32 totals of large scores, would leave no correct digit in it.
"""

import torch
from torch import Tensor

from structpred.backends.base import StructureBatch
from structpred.backends.offsets import find_offsets
from structpred.nn.conditioning import convert_to_float64, sum_rows


def center_scores(batch: StructureBatch) -> tuple[StructureBatch, Tensor]:
    """Subtract the offsets that `find_offsets` finds.

    Returns:
        A batch with new scores, in float64 on the CPU, and what each row's totals have lost.
    """
    batch = convert_to_float64(batch) if batch.scores.is_cpu else batch
    scores = batch.scores.detach()
    if (offsets := find_offsets(batch._replace(scores=scores), torch)) is None:
        return batch._replace(scores=batch.scores.clone()), scores.new_zeros(batch.row_count)
    return batch._replace(scores=batch.scores - offsets), sum_rows(offsets)
