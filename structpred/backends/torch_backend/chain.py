"""The forward algorithm of a linear chain, with an optional budget on state 0."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from structpred.backends.base import Semiring, StructureBatch
from structpred.backends.torch_backend.semirings import compute_shift, sum_products, sum_values


def compute_chain_totals(batch: StructureBatch, semiring: Semiring) -> Tensor:
    """Messages are `[row, level, state]`, where the level counts the positions in state 0."""
    assert batch.transitions is not None
    row_count, length, state_count = batch.scores.shape
    level_count = batch.options[0] + 1 if batch.options else 1
    incoming = batch.scores.new_full((row_count, level_count, state_count), -torch.inf)
    alpha, offset = incoming.clone(), batch.scores.new_zeros(row_count, 1, 1)
    incoming[:, 0], alpha[:, 0, 0] = 0.0, 0.0  # a chain of only padding totals 0
    matrices = _clear_unused_steps(batch.transitions, batch.is_real)[:, :, None].unbind(1)
    for position, emissions in enumerate(batch.scores[:, :, None].unbind(1)):
        updated = incoming + emissions
        if batch.options:
            spent = pad(updated[:, :-1, :1], (0, 0, 1, 0), value=-torch.inf)
            updated = torch.cat([spent, updated[..., 1:]], 2)
        is_real = None if batch.is_real is None else batch.is_real[:, position, None, None]
        updated = _skip_padding(is_real, updated, alpha)
        shift = compute_shift(updated, (1, 2))
        alpha, offset = updated - shift, offset + shift
        if position + 1 < length:
            matrix = matrices[position % len(matrices)]
            outgoing = sum_products(semiring, alpha[..., None], matrix, -2)
            incoming = _skip_padding(is_real, outgoing, incoming)
    return offset.flatten() + sum_values(semiring, alpha.flatten(1))


def _clear_unused_steps(transitions: Tensor, is_real: Tensor | None) -> Tensor:
    """Padding may hold NaN, which a gradient of 0 would not cancel."""
    if is_real is None or transitions.shape[1] != is_real.shape[1] - 1:
        return transitions
    is_used = is_real & (is_real.cumsum(1) < is_real.sum(1, keepdim=True))
    return torch.where(is_used[:, :-1, None, None], transitions, 0.0)


def _skip_padding(is_real: Tensor | None, updated: Tensor, previous: Tensor) -> Tensor:
    return updated if is_real is None else torch.where(is_real, updated, previous)
