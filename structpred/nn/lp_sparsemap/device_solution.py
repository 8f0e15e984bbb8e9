"""LP-SparseMAP with its iterations on a torch device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from structpred.arrays import Array
from structpred.graph import FactorGraph
from structpred.nn.configurations import gather_literal_values
from structpred.nn.lp_sparsemap.solution import SparseMapSolution
from structpred.problem.limits import Limits
from structpred.problem.scale import measure_scale
from structpred.solvers.admm.state import CONVERGED
from structpred.solvers.device.driver import DeviceDriver, copy_problem_to_device, resolve_device

_ACTIVE_SET_CAPACITY = 2048


def solve_sparsemap(
    graphs: Sequence[FactorGraph], max_iterations: int, tolerance: float, device: Any
) -> SparseMapSolution:
    """Solve on `device`, or on the CPU if it is None. Warn if the solution has not converged."""
    if (device_name := resolve_device(device)) is None:
        solved = SparseMapSolution(graphs, max_iterations, tolerance)
    else:
        solved = DeviceSparseMapSolution(graphs, max_iterations, tolerance, device_name)
    solved.warn_if_unconverged()
    return solved


class DeviceSparseMapSolution(SparseMapSolution):
    """The host does the last iteration, which gives it the active sets for the Jacobian."""

    def __init__(
        self, graphs: Sequence[FactorGraph], max_iterations: int, tolerance: float, device: str
    ) -> None:
        self.device = device
        super().__init__(graphs, max_iterations, tolerance)

    def _run_admm(self, until: int, tolerance: float) -> None:
        if until <= 1 or len(self.problem.factors.family_index) == 0:
            super()._run_admm(until, tolerance)
            return
        state, progress = self.state, self.state.progress.copy()
        progress["step_size"] = progress["step_size"].clip(1.0)  # the quadratic term's scale
        iterates = copy_problem_to_device(self.problem, self.device, 1.0, _ACTIVE_SET_CAPACITY)
        use_float64 = bool(measure_scale(self.problem).is_badly_scaled.any())
        driver = _SparseMapDriver(tolerance / 2, iterates, progress, None, use_float64)
        driver.run_until(until - 1, Limits(until))
        state.relaxed[:], state.duals[:] = iterates.export_estimate()
        state.progress["step_size"] = driver.step_sizes
        # An empty active set would make the first projections inexact, and undo the convergence.
        copies = gather_literal_values(self.problem, state.relaxed)
        points = copies + state.duals
        self._project_factors(self.active_set_factors, points, copies, np.abs(points).clip(1))
        super()._run_admm(until - driver.iteration, tolerance)
        state.progress["iterations"] += progress["iterations"]


class _SparseMapDriver(DeviceDriver):
    """Stops on the residual alone. The smoothed problem needs no bounds."""

    def __init__(self, tolerance: float, *arguments: Any) -> None:
        self.tolerance = tolerance
        super().__init__(*arguments)

    def _update_phases(self, residuals: Array) -> None:
        self.progress["phase"][residuals * self.step_sizes <= self.tolerance] = CONVERGED
