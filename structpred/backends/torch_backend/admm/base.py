"""The interface of a group of factors that one routine solves together."""

from abc import ABC, abstractmethod
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

POSITIVE, NEGATED, PADDING = range(3)  # the flag of a slot


class Tile(NamedTuple):
    """A group's range of the slot arrays, viewed as `[row, factor]` so that loads coalesce.

    A slot holds one edge, or padding. Row `i` has the `i`-th literal of each factor.
    """

    offset: int
    row_count: int
    factor_count: int

    def get_view(self, slot_values: Tensor) -> Tensor:
        stop = self.offset + self.row_count * self.factor_count
        return slot_values[self.offset : stop].view(self.row_count, self.factor_count)


class SlotBuffers(NamedTuple):
    """The arguments of a projection kernel. Values are those of variables, not of literals."""

    flags: Tensor
    points: Tensor
    local_marginals: Tensor  # output: the projection of `points`
    reflections: Tensor  # output: `2 * copies - points`


class DeviceGroupData(NamedTuple):
    tile: Tile
    flags: Tensor  # [row, factor]
    factor_indices: Tensor  # [factor]
    components: Tensor | None  # [factor]; None if the problem has one component
    values: Tensor  # the float64 values of the whole problem
    value_starts: Tensor  # [factor]


class DeviceGroup(ABC):
    """Factors of one family. Tensor arguments are `[row, factor]`, in terms of literals."""

    has_kernel = True

    def __init__(self, data: DeviceGroupData) -> None:
        self.tile, self.factor_indices = data.tile, data.factor_indices
        self.components = data.components
        self.is_edge = data.flags != PADDING

    def configure_projection(  # noqa: B027
        self, step_sizes: Tensor, is_running: Tensor, dtype: torch.dtype
    ) -> None:
        """Prepare projections in `dtype`, given each component's step size and running flag."""

    @abstractmethod
    def project_points(self, points: Tensor) -> Tensor:
        """Solve each factor's quadratic subproblem, as `Family.project` does."""

    def launch_projection(self, kernels: ModuleType, buffers: SlotBuffers) -> None:
        """Do the same in a Triton kernel. Required if `has_kernel`."""
        raise NotImplementedError

    @abstractmethod
    def compute_dual_terms(self, unary_scores: Tensor) -> Tensor:
        """Compute each factor's maximum of `unary_scores @ configuration` plus its factor score."""

    @abstractmethod
    def compute_scores(self, bits: Tensor) -> Tensor:
        """Compute each factor's score for Boolean `bits`; `-inf` where it forbids them."""


class ScoredGroup(DeviceGroup):
    """Factors with `cell_count` scores each, of which a configuration collects one at most."""

    def __init__(self, data: DeviceGroupData, cell_count: int) -> None:
        super().__init__(data)
        starts = data.value_starts
        starts = starts[:1] if (starts == starts[0]).all() else starts
        cells = torch.arange(cell_count, device=starts.device)[:, None]
        self.scores = data.values[starts + cells]  # [cell, factor], or [cell, 1] if shared
        self.scaled_scores = self.scores  # divided by the step size, in the iteration's dtype

    def configure_projection(
        self, step_sizes: Tensor, is_running: Tensor, dtype: torch.dtype
    ) -> None:
        steps = step_sizes if self.components is None else step_sizes[self.components]
        scores = self.scores
        if len(scores) > 1:  # a common term changes no projection, and would cost precision
            scores = scores - scores.amax(0).nan_to_num(neginf=0.0)
        scaled = (scores / steps).to(dtype)
        if self.scaled_scores is self.scores or self.scaled_scores.dtype != dtype:
            self.scaled_scores = scaled
        else:  # a CUDA graph holds the address
            self.scaled_scores.copy_(scaled)


def score_constraint(is_satisfied: Tensor) -> Tensor:
    """Convert a Boolean tensor to float64 scores: 0 for True and `-inf` for False."""
    return torch.where(is_satisfied, 0.0, -torch.inf).double()
