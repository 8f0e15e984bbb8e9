"""Variables that are in no structure. Each is a row of its own."""

import torch
from torch import Tensor

from structpred.backends.base import Semiring, StructureBatch
from structpred.backends.torch_backend.semirings import sum_values


def compute_binary_totals(batch: StructureBatch, semiring: Semiring) -> Tensor:
    return sum_values(semiring, torch.stack([torch.zeros_like(batch.scores), batch.scores], 1))


def compute_categorical_totals(batch: StructureBatch, semiring: Semiring) -> Tensor:
    totals = sum_values(semiring, batch.scores)
    return totals if batch.is_real is None else torch.where(batch.is_real[:, 0], totals, 0.0)
