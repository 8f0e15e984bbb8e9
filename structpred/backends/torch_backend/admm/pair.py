"""Pair factors and 2 × 2 tables, by the closed forms of `structpred.factors.pair`."""

from types import ModuleType

import torch
from torch import Tensor

from structpred.backends.torch_backend.admm.base import DeviceGroupData, ScoredGroup, SlotBuffers


def _project_pair(first: Tensor, second: Tensor, coupling: Tensor) -> Tensor:
    """A negative `coupling` on `first, second` is a positive one on `first, ~second`."""
    is_negative = coupling < 0
    coupling = coupling.maximum(-first.abs() - second.abs() - 1)
    points = torch.stack(
        [first + coupling.clamp(max=0), torch.where(is_negative, 1 - second, second)]
    )
    coupling = coupling.abs()
    middle = (points.sum(0) + coupling) / 2
    first, second = points.maximum((points + coupling).minimum(middle)).clamp(0, 1)
    return torch.stack([first, torch.where(is_negative, 1 - second, second)])


class PairGroup(ScoredGroup):
    """A score for both literals being true."""

    def __init__(self, data: DeviceGroupData) -> None:
        super().__init__(data, cell_count=1)

    def project_points(self, points: Tensor) -> Tensor:
        return _project_pair(points[0], points[1], self.scaled_scores[0])

    def launch_projection(self, kernels: ModuleType, buffers: SlotBuffers) -> None:
        kernels.project_pairs(buffers, self.tile, self.scaled_scores)

    def compute_dual_terms(self, unary_scores: Tensor) -> Tensor:
        return unary_scores.amax(0).clamp(min=0).maximum(unary_scores.sum(0) + self.scores[0])

    def compute_scores(self, bits: Tensor) -> Tensor:
        return self.scores[0].where(bits.all(0), 0.0)


class BinaryTableGroup(ScoredGroup):
    """A score for each of off-off, off-on, on-off and on-on."""

    def __init__(self, data: DeviceGroupData) -> None:
        super().__init__(data, cell_count=4)

    def project_points(self, points: Tensor) -> Tensor:
        spread = -self.scaled_scores.nan_to_num(neginf=0.0).amin(0)
        floor = -4 * (spread + points.abs().sum(0) + 2)  # a penalty that acts exactly as -inf
        neither, only_second, only_first, both = self.scaled_scores.maximum(floor)
        return _project_pair(
            points[0] + (only_first - neither),
            points[1] + (only_second - neither),
            (both - only_first) + (neither - only_second),
        )

    def launch_projection(self, kernels: ModuleType, buffers: SlotBuffers) -> None:
        kernels.project_pairs(buffers, self.tile, self.scaled_scores)

    def compute_dual_terms(self, unary_scores: Tensor) -> Tensor:
        neither, only_second, only_first, both = self.scores
        if_first = unary_scores[0] + only_first.maximum(both + unary_scores[1])
        return if_first.maximum(neither.maximum(only_second + unary_scores[1]))

    def compute_scores(self, bits: Tensor) -> Tensor:
        cells = 2 * bits[:1].long() + bits[1:]
        return self.scores.expand(-1, bits.shape[1]).gather(0, cells)[0]
