"""FREDA's two encoders as an ensemble: each has its own loss, and parsing averages their scores.

The states are [member × sentence, position, size]. Training treats each row as a sentence. The
members share every layer of a scorer except the first.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sdp.encoders.linear import apply_padded_linear


class StateShape(NamedTuple):
    member_count: int
    size: int


class StateLinear(nn.Linear):
    """The first layer of a scorer. Each member's rows use its own block of the weight's columns."""

    def __init__(self, shape: StateShape, output_size: int, bias: bool = True) -> None:
        super().__init__(shape.member_count * shape.size, output_size, bias)
        self.member_count = shape.member_count

    def forward(self, input: Tensor) -> Tensor:
        if self.member_count == 1:
            return apply_padded_linear(input, self.weight, self.bias)
        blocks = zip(
            input.chunk(self.member_count), self.weight.chunk(self.member_count, 1), strict=True
        )
        return torch.cat([apply_padded_linear(*block, self.bias) for block in blocks])


def average_members(values: Tensor, member_count: int) -> Tensor:
    """Map [member × row, ...] to its mean over the members, [row, ...]."""
    if member_count == 1:
        return values
    return values.unflatten(0, (member_count, len(values) // member_count)).mean(dim=0)


def repeat_for_members(rows: Tensor, states: Tensor, member_count: int) -> Tensor:
    """Extend the first member's indices [role, part] into `states` to [role, member × part]."""
    if member_count == 1:
        return rows
    return torch.cat(
        [rows + start for start in range(0, len(states), len(states) // member_count)], 1
    )
