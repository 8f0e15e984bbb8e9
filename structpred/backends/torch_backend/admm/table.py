"""General tables. Their quadratic subproblem is solved by pairwise Frank-Wolfe steps.

Each factor keeps a distribution over its cells from one iteration to the next. A step moves weight
from the worst cell in use to the best cell, with an exact line search. Near convergence most
factors need no step or one. Unlike the active-set method, this needs no matrix for each factor.
"""

from types import ModuleType

import torch
from torch import Tensor

from structpred.backends.torch_backend.admm.base import DeviceGroupData, ScoredGroup, SlotBuffers

_MAX_STEPS = 16  # in one projection; the next iteration resumes
_TOLERANCE_ULPS = 4  # a smaller gap between two cells is a rounding error


class TableGroup(ScoredGroup):
    """Tables with one layout. `rows[cell, variable]` is the tile row that a cell turns on."""

    def __init__(self, data: DeviceGroupData, rows: Tensor) -> None:
        super().__init__(data, cell_count=len(rows))
        self.rows = rows
        tile_rows = torch.arange(self.tile.row_count, device=rows.device)[:, None, None]
        self.incidence = (rows == tile_rows).any(2).double()  # [row, cell]
        cells = torch.arange(len(rows), device=rows.device)[:, None]
        is_best = (cells == self.scores.argmax(0)).expand(-1, self.tile.factor_count)
        self.weights = is_best.contiguous()  # [cell, factor]

    def configure_projection(
        self, step_sizes: Tensor, is_running: Tensor, dtype: torch.dtype
    ) -> None:
        super().configure_projection(step_sizes, is_running, dtype)
        self.weights = self.weights.to(dtype)

    def project_points(self, points: Tensor) -> Tensor:
        weights, epsilon = self.weights, torch.finfo(points.dtype).eps
        weights /= weights.sum(0)
        for step in range(_MAX_STEPS + 1):
            # In float64, because autocast and TF32 would lower the precision of float32.
            copies = (self.incidence @ weights.double()).to(points.dtype)
            totals = self.scaled_scores + self._sum_by_cell(points - copies)
            highest, best = totals.max(0, keepdim=True)
            lowest, worst = totals.where(weights > 0, torch.inf).min(0, keepdim=True)
            is_open = highest - lowest > _TOLERANCE_ULPS * epsilon * (1 + highest.abs())
            if step == _MAX_STEPS or not is_open.any():
                break
            distance = 2 * (self.rows[best] != self.rows[worst]).sum(2)
            amount = ((highest - lowest) / distance).minimum(weights.gather(0, worst))
            amount = amount.where(is_open, 0.0)
            weights.scatter_(0, worst, weights.gather(0, worst) - amount)
            weights.scatter_(0, best, weights.gather(0, best) + amount)
        return copies

    def launch_projection(self, kernels: ModuleType, buffers: SlotBuffers) -> None:
        table = self.scaled_scores, self.rows, self.weights
        kernels.project_tables(buffers, self.tile, *table, _MAX_STEPS, _TOLERANCE_ULPS)

    def compute_dual_terms(self, unary_scores: Tensor) -> Tensor:
        return self._sum_by_cell(unary_scores).add_(self.scores).amax(0)

    def compute_scores(self, bits: Tensor) -> Tensor:
        arity = self.rows.shape[1]
        is_selected, cells = (self._sum_by_cell(bits.byte()) == arity).max(0, keepdim=True)
        scores = self.scores.expand(-1, bits.shape[1]).gather(0, cells)
        return scores.where(is_selected & (bits.sum(0) == arity), -torch.inf)[0]

    def _sum_by_cell(self, values: Tensor) -> Tensor:
        sums = values.index_select(0, self.rows[:, 0])
        for rows in self.rows.T[1:]:
            sums += values.index_select(0, rows)
        return sums
