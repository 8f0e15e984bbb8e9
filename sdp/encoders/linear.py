"""A linear layer that is fast in bfloat16 on a CPU."""

import torch
from torch import Tensor, nn


class PaddedLinear(nn.Linear):
    """The layer of `apply_padded_linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return apply_padded_linear(input, self.weight, self.bias)


def apply_padded_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Under CPU autocast, pad the row count of `inputs` to one of a few sizes.

    oneDNN compiles a bfloat16 matrix product for each new shape, which takes longer than running
    it.
    """
    if not torch.is_autocast_enabled("cpu"):
        return nn.functional.linear(inputs, weight, bias)
    rows = inputs.flatten(0, -2)
    step = max(128, 1 << max(len(rows).bit_length() - 3, 0))
    rows = rows.to(torch.get_autocast_dtype("cpu"))  # before padding, to copy fewer bytes
    padded = torch.cat([rows, rows.new_zeros(-len(rows) % step, rows.shape[1])])
    return nn.functional.linear(padded, weight, bias)[: len(rows)].unflatten(0, inputs.shape[:-1])
