"""Factors without a device routine: their slots are copied to the host and back."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from structpred.arrays import Array
from structpred.backends.torch_backend.admm.base import DeviceGroup, DeviceGroupData


class HostRoutines(Protocol):
    """The methods of `DeviceGroup` on float64 arrays, with the factors' edges concatenated."""

    def configure_projection(self, step_sizes: Array, is_running: Array) -> None: ...
    def project_points(self, points: Array) -> Array: ...
    def compute_dual_terms(self, unary_scores: Array) -> Array: ...
    def compute_scores(self, bits: Array) -> Array: ...


class HostGroup(DeviceGroup):
    """Its tile is one column that holds all of its edges."""

    has_kernel = False

    def __init__(self, data: DeviceGroupData, routines: HostRoutines) -> None:
        super().__init__(data)
        self.routines = routines

    def configure_projection(
        self, step_sizes: Tensor, is_running: Tensor, dtype: torch.dtype
    ) -> None:
        self.routines.configure_projection(step_sizes.cpu().numpy(), is_running.cpu().numpy())

    def project_points(self, points: Tensor) -> Tensor:
        return _call_on_host(self.routines.project_points, points).to(points.dtype)[:, None]

    def compute_dual_terms(self, unary_scores: Tensor) -> Tensor:
        return _call_on_host(self.routines.compute_dual_terms, unary_scores)

    def compute_scores(self, bits: Tensor) -> Tensor:
        return _call_on_host(self.routines.compute_scores, bits)


def _call_on_host(routine: Callable[[Array], Array], column: Tensor) -> Tensor:
    return torch.tensor(routine(column.cpu().double().numpy().ravel()), device=column.device)
