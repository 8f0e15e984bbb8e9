"""Removal of padding, wherever it is, without reading the mask on the host."""

import torch
from torch import Tensor


def move_padding_last(
    scores: Tensor, is_real: Tensor | None, dims: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """The scores with the real positions first along each of `dims`, and how many those are."""
    if is_real is None:
        return scores, scores.new_full(scores.shape[:1], scores.shape[dims[0]], dtype=torch.long)
    order = (~is_real).to(torch.uint8).argsort(dim=1, stable=True)
    for dim in dims:
        shape = [size if axis in (0, dim) else 1 for axis, size in enumerate(scores.shape)]
        scores = scores.gather(dim, order.view(shape).expand_as(scores))
    return scores, is_real.sum(1)


def select_totals(totals: list[Tensor], lengths: Tensor) -> Tensor:
    """Each row's total, given `totals[i]` for the length `i + 1`. An empty row totals 0."""
    stacked = torch.stack([torch.zeros_like(totals[0]), *totals], 1)
    return stacked.gather(1, lengths[:, None])[:, 0]
