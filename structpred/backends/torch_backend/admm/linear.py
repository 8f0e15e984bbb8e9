"""Linear factors: `lower <= weights @ x <= upper` over the unit box."""

from types import ModuleType

import torch
from torch import Tensor

from structpred.backends.torch_backend.admm.base import (
    DeviceGroup,
    DeviceGroupData,
    SlotBuffers,
    score_constraint,
)

_MAX_NEWTON_STEPS = 200
_INPUT_ULPS = 8  # covers the error that a decimal weight or bound may have, and the dual term's


class LinearGroup(DeviceGroup):
    """Linear, knapsack and budget factors."""

    def __init__(self, data: DeviceGroupData) -> None:
        super().__init__(data)
        rows = torch.arange(self.tile.row_count, device=data.values.device)[:, None]
        indices = (data.value_starts + 2 + rows).where(self.is_edge, 0)
        self.weights = data.values[indices].where(self.is_edge, 0.0)
        self.bounds = data.values[data.value_starts], data.values[data.value_starts + 1]
        self.lower = self.bounds[0].maximum(self.weights.clamp(max=0).sum(0))
        self.upper = self.bounds[1].minimum(self.weights.clamp(min=0).sum(0))
        # Rounding errors loosen the dual term and tighten the feasibility test, so both are safe.
        magnitudes = self.weights.abs().sum(0)
        epsilon = torch.finfo(torch.float64).eps
        self.bound_tolerances = (self.is_edge.sum(0) + _INPUT_ULPS) * magnitudes * epsilon
        is_exact = (self.weights == self.weights.round()).all(0) & (magnitudes < 2**53)
        self.sum_errors = self.bound_tolerances.where(~is_exact, 0.0)
        scale = self.weights.abs().amax(0)
        # [lower, upper, *weights], scaled into the range of float32
        self._coefficients = torch.cat([self.lower[None], self.upper[None], self.weights])
        self._coefficients /= scale.where(scale > 0, 1.0)
        self.coefficients = self._coefficients

    def configure_projection(
        self, step_sizes: Tensor, is_running: Tensor, dtype: torch.dtype
    ) -> None:
        if self.coefficients.dtype != dtype:
            self.coefficients = self._coefficients.to(dtype)

    def project_points(self, points: Tensor) -> Tensor:
        """Find the violated bound's multiplier by Newton's method, safeguarded by bisection."""
        lower, upper, weights = self.coefficients[0], self.coefficients[1], self.coefficients[2:]
        tolerance = torch.finfo(points.dtype).eps * weights.abs().sum(0)
        target = (weights * points.clamp(0, 1)).sum(0).clamp(lower, upper)
        high = ((points.abs() + 1) / weights.abs()).nan_to_num(posinf=0.0).amax(0)
        low, multiplier = -high, torch.zeros_like(high)
        for _ in range(_MAX_NEWTON_STEPS):
            copies = (points - multiplier * weights).clamp(0, 1)
            excess = (weights * copies).sum(0) - target
            slope = (weights * weights).where((copies > 0) & (copies < 1), 0.0).sum(0)
            low, high = multiplier.where(excess > 0, low), high.where(excess > 0, multiplier)
            newton = multiplier + excess / slope
            candidate = newton.where((low < newton) & (newton < high), (low + high) / 2)
            is_open = (excess.abs() > tolerance) & (newton != multiplier)
            is_open &= (low < candidate) & (candidate < high)
            if not is_open.any():
                break
            multiplier = candidate.where(is_open, multiplier)
        return copies

    def launch_projection(self, kernels: ModuleType, buffers: SlotBuffers) -> None:
        kernels.project_linear(buffers, self.tile, self.coefficients, _MAX_NEWTON_STEPS)

    def compute_dual_terms(self, unary_scores: Tensor) -> Tensor:
        """Minimise the Lagrangian of the continuous knapsack. Any multiplier gives a bound."""
        unary_scores, weights = unary_scores.where(self.is_edge, 0.0), self.weights
        ratios = (unary_scores / weights).nan_to_num(0.0, 0.0, 0.0)
        breakpoints = torch.cat([ratios, torch.zeros_like(ratios[:1])]).sort(0).values
        low = torch.zeros_like(ratios[:1], dtype=torch.int64)
        high = low + len(ratios)
        # Binary search for the first breakpoint at which the right derivative is not negative.
        for _ in range(len(ratios).bit_length()):
            middle = (low + high) // 2
            multiplier = breakpoints.gather(0, middle)
            totals = weights.where((ratios > multiplier) == (weights > 0), 0.0).sum(0)
            is_rising = (
                self.upper.where(multiplier >= 0, self.lower) + self.bound_tolerances >= totals
            )
            low = low.where(is_rising, middle + 1).minimum(high)
            high = middle.where(is_rising, high)
        multiplier = breakpoints.gather(0, high)[0]
        limit = (self.upper + self.bound_tolerances).where(
            multiplier >= 0, self.lower - self.bound_tolerances
        )
        terms = (unary_scores - multiplier * weights).clamp(min=0).sum(0) + multiplier * limit
        return terms.where(self.lower <= self.upper + self.bound_tolerances, -torch.inf)

    def compute_scores(self, bits: Tensor) -> Tensor:
        terms, (lower, upper) = self.weights * bits, self.bounds
        totals, errors = terms.sum(0), self.sum_errors.where(terms.any(0), 0.0)
        return score_constraint((lower <= totals - errors) & (totals + errors <= upper))
