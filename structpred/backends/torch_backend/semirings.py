"""Semiring sums as torch operations. Their gradients are marginals, an argmax or a sample."""

from typing import Any

import torch
from torch import Tensor

from structpred.backends.base import Semiring


def sum_products(semiring: Semiring, left: Tensor, right: Tensor, dim: int = -1) -> Tensor:
    """The semiring's sum of `left + right` along `dim`."""
    return _SumProducts.apply(semiring, left, right, dim)


def sum_values(semiring: Semiring, values: Tensor, dim: int = -1) -> Tensor:
    return sum_products(semiring, values, values.new_zeros(()), dim)


def compute_shift(values: Tensor, dim: int | tuple[int, ...]) -> Tensor:
    """A constant that brings the largest value to 0. Long sums keep their precision by it."""
    maximum = values.detach().amax(dim, keepdim=True)
    return maximum.masked_fill(maximum.isneginf(), 0.0)


def select_index(semiring: Semiring, values: Tensor, dim: int) -> Tensor:
    """The index of the maximum or, for `Semiring.SAMPLE`, a draw from the softmax."""
    if semiring is Semiring.SAMPLE:
        uniform = torch.rand_like(values).clamp(min=torch.finfo(values.dtype).tiny)
        values = values - compute_shift(values, dim) - (-uniform.log()).log()
    return values.argmax(dim, keepdim=True)


def _compute_weights(semiring: Semiring, values: Tensor, dim: int) -> Tensor:
    """The gradient of the semiring's sum. It is finite even if all values are `-inf`."""
    if semiring is not Semiring.LOG:
        return torch.zeros_like(values).scatter_(dim, select_index(semiring, values, dim), 1.0)
    weights = (values - compute_shift(values, dim)).exp()
    total = weights.sum(dim, keepdim=True)
    return weights / (total + (total == 0))


class _SumProducts(torch.autograd.Function):
    """Saves the operands instead of their broadcast sum, which has a cell for each operation."""

    @staticmethod
    def forward(ctx: Any, semiring: Semiring, left: Tensor, right: Tensor, dim: int) -> Tensor:
        ctx.save_for_backward(left, right)
        ctx.semiring, ctx.dim, values = semiring, dim, left + right
        return values.amax(dim) if semiring is Semiring.MAX else values.logsumexp(dim)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor | None, None]:
        left, right = ctx.saved_tensors
        weights = _compute_weights(ctx.semiring, left + right, ctx.dim)
        weighted = gradient.unsqueeze(ctx.dim) * weights
        right_gradient = weighted.sum_to_size(right.shape) if ctx.needs_input_grad[2] else None
        return None, weighted.sum_to_size(left.shape), right_gradient, None
