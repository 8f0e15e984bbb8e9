"""Exactly-one, at-most-one, or, and or-with-output factors."""

from types import ModuleType

import torch
from torch import Tensor

from structpred.backends.torch_backend.admm.base import (
    DeviceGroup,
    DeviceGroupData,
    SlotBuffers,
    score_constraint,
)


def project_on_simplex(points: Tensor) -> Tensor:
    """Project each column, by Michelot's method. Entries of `-inf` are excluded."""
    shifted = points - points.amax(0)
    level = torch.full_like(shifted[0], -1.0)
    while True:
        is_above = shifted > level
        candidate = (shifted.where(is_above, 0.0).sum(0) - 1) / is_above.sum(0)
        if not (candidate > level).any():
            return (shifted - level).clamp(min=0)
        level = level.maximum(candidate)


def _compute_best_nonempty(unary_scores: Tensor) -> Tensor:
    return unary_scores.clamp(min=0).sum(0) + unary_scores.amax(0).clamp(max=0)


class CountingGroup(DeviceGroup):
    """The number of true literals is at least 1 (`has_minimum`), at most 1, or both."""

    def __init__(self, data: DeviceGroupData, has_minimum: bool, has_maximum: bool) -> None:
        super().__init__(data)
        self.has_minimum, self.has_maximum = has_minimum, has_maximum

    def project_points(self, points: Tensor) -> Tensor:
        points = points.where(self.is_edge, -torch.inf)
        clipped = points.clamp(0, 1)
        return clipped.where(self._is_allowed(clipped.sum(0)), project_on_simplex(points))

    def launch_projection(self, kernels: ModuleType, buffers: SlotBuffers) -> None:
        kernels.project_counting(buffers, self.tile, self.has_minimum, self.has_maximum)

    def compute_dual_terms(self, unary_scores: Tensor) -> Tensor:
        unary_scores = unary_scores.where(self.is_edge, -torch.inf)
        if not self.has_maximum:
            return _compute_best_nonempty(unary_scores)
        return unary_scores.amax(0) if self.has_minimum else unary_scores.amax(0).clamp(min=0)

    def compute_scores(self, bits: Tensor) -> Tensor:
        return score_constraint(self._is_allowed((bits & self.is_edge).sum(0)))

    def _is_allowed(self, totals: Tensor) -> Tensor:
        if self.has_minimum and self.has_maximum:
            return totals == 1
        return totals >= 1 if self.has_minimum else totals <= 1


class OrOutputGroup(DeviceGroup):
    """The last literal is true if and only if another one is."""

    def __init__(self, data: DeviceGroupData) -> None:
        super().__init__(data)
        self.is_input = torch.cat([self.is_edge[1:], torch.zeros_like(self.is_edge[:1])])
        self.is_output = self.is_edge & ~self.is_input

    def project_points(self, points: Tensor) -> Tensor:
        inputs, output = points.where(self.is_input, -torch.inf), self._get_output(points)
        level = output  # becomes the mean of the output and the inputs above that mean
        while True:
            is_above = inputs > level
            candidate = (output + inputs.where(is_above, 0.0).sum(0)) / (1 + is_above.sum(0))
            if not (candidate > level).any():
                break
            level = level.maximum(candidate)
        level = level.clamp(0, 1)
        clipped = inputs.clamp(min=0).minimum(level)
        # Where `output <= sum(inputs)` binds, the inputs and the negated output are on a simplex.
        simplex = project_on_simplex(torch.where(self.is_output, 1 - output, inputs))
        return torch.where(
            clipped.sum(0) < level,
            torch.where(self.is_output, 1 - simplex, simplex),
            torch.where(self.is_output, level, clipped),
        )

    def launch_projection(self, kernels: ModuleType, buffers: SlotBuffers) -> None:
        kernels.project_or_output(buffers, self.tile)

    def compute_dual_terms(self, unary_scores: Tensor) -> Tensor:
        inputs = unary_scores.where(self.is_input, -torch.inf)
        return (_compute_best_nonempty(inputs) + self._get_output(unary_scores)).clamp(min=0)

    def compute_scores(self, bits: Tensor) -> Tensor:
        return score_constraint((bits & self.is_input).any(0) == (bits & self.is_output).any(0))

    def _get_output(self, values: Tensor) -> Tensor:
        return values.where(self.is_output, 0.0).sum(0)
