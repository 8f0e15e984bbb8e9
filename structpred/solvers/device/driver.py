"""The control loop of AD³ on a device: checkpoints, restarts, step sizes and precision.

The rules are those of `structpred.solvers.ad3`. They are applied only at checkpoints, because each
one synchronises with the device. Arrays have an entry for each component.
"""

from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from structpred.arrays import Array
from structpred.jit.timer import import_untimed
from structpred.problem.flat import Problem
from structpred.problem.limits import Limits
from structpred.result import BY_AD3
from structpred.solvers.admm.active_set import DEFAULT_CAPACITY
from structpred.solvers.admm.state import (
    CLOSED,
    CONVERGED,
    RUNNING,
    WarmStart,
    compute_gap_tolerance,
)
from structpred.solvers.device.chains import split_chains
from structpred.solvers.device.host_factors import HostFactors

if TYPE_CHECKING:
    from structpred.backends.torch_backend.admm.iterates import DeviceIterates

_RESIDUAL_TOLERANCE = 1e-6
_FINE_RESIDUAL_TOLERANCE = 1e-12  # applies if the gap is within `_NEAR_GAP` gap tolerances
_NEAR_GAP = 1e4
_FLOAT32_ULPS = 8  # a residual of fewer rounding errors than this needs float64 to fall further

_SUFFICIENT_DECAY, _NECESSARY_DECAY = 0.15, 0.8  # of the residual since the last restart
_MAX_EPOCH_FRACTION = 0.36  # of all iterations so far
_MAX_STEP_CHANGE = 5.0
_MIN_STEP, _MAX_STEP = 1e-8, 1e5  # relative to the first step size


def import_backend(module: str) -> ModuleType:
    """Import a module of the torch back end, which takes seconds the first time."""
    return import_untimed(f"structpred.backends.torch_backend.admm.{module}")


def resolve_device(device: Any) -> str | None:
    """Validate a `device` argument. Return its name, or None for the compiled CPU solver."""
    if device is None or (isinstance(device, str) and device == "cpu"):  # without importing torch
        return None
    return import_backend("devices").resolve_device(device)


def copy_problem_to_device(
    problem: Problem, device: str | None, smoothing: float = 0.0, capacity: int = DEFAULT_CAPACITY
) -> "DeviceIterates":
    """Copy `problem` to `device`. A factor left on the host mixes `capacity` configurations."""
    problem, edge_origins = split_chains(problem, import_backend("grouping").MAX_TABLE_CELLS)
    make_host = partial(HostFactors, problem, capacity)
    return import_backend("iterates").DeviceIterates(
        problem, device, make_host, smoothing, edge_origins
    )


def compute_next_checkpoint(iteration: int) -> int:
    """A checkpoint costs several iterations, so the interval grows with `iteration`."""
    interval = 4 if iteration < 16 else 8 if iteration < 64 else 16 if iteration < 256 else 32
    return (iteration // interval + 1) * interval


class DeviceDriver:
    """Runs AD³ for the MAP relaxation.

    Args:
        iterates: The problem on its device, from `copy_problem_to_device`.
        progress: A `PROGRESS_DTYPE` record for each component, updated in place. The caller may
            raise a score or close a component between calls of `run_until`.
        start: The initial duals and values, or None.
        use_float64: Whether the scores differ too much in magnitude to start in float32.
    """

    def __init__(
        self,
        iterates: "DeviceIterates",
        progress: Array,
        start: WarmStart | None,
        use_float64: bool,
    ) -> None:
        self.iterates, self.progress = iterates, progress
        self.iteration, self.uses_float64 = 0, use_float64
        self.step_sizes = progress["step_size"].copy()
        self.min_steps = np.maximum(_MIN_STEP * self.step_sizes, iterates.smoothing)
        self.max_steps = _MAX_STEP * self.step_sizes
        self.epochs = np.zeros(len(progress), np.int64)
        self.first_residuals, self.last_residuals = np.full((2, len(progress)), np.inf)
        self.rounded_scores = np.full(len(progress), -np.inf)  # of `iterates.assignment`
        iterates.initialize_estimate(start and start.relaxed, start and start.duals)
        self._update_phases(self.last_residuals)
        self._allocate_buffers()

    def run_until(self, last_iteration: int, limits: Limits) -> None:
        """Iterate until `last_iteration` or the deadline, or until no component is running."""
        while (
            self._get_running_mask().any()
            and self.iteration < last_iteration
            and limits.get_remaining_seconds() > 0
        ):
            self._run_iterations(
                min(compute_next_checkpoint(self.iteration), last_iteration), limits
            )
            self._run_checkpoint()

    def _run_iterations(self, last_iteration: int, limits: Limits) -> None:
        is_running = self._get_running_mask()
        is_restarted, first_iteration = is_running & (self.epochs == 0), self.iteration
        while self.iteration < last_iteration:
            self.iterates.run_iteration()
            if self.iteration == first_iteration and is_restarted.any():
                self.first_residuals[is_restarted] = self.iterates.compute_residuals()[is_restarted]
            self.iteration += 1
            if limits.get_remaining_seconds() == 0:
                break
        self.epochs += self.iteration - first_iteration
        self.progress["iterations"][is_running] = self.iteration

    def _run_checkpoint(self) -> None:
        self.iterates.update_estimate(self._get_running_mask())
        residuals = self.iterates.compute_residuals()
        self._update_phases(residuals)
        is_running = self._get_running_mask()
        if not self.uses_float64:
            floors = _FLOAT32_ULPS * self.iterates.compute_rounding_errors()
            if (is_running & (residuals < floors)).any():
                self.uses_float64 = True
                self._allocate_buffers()
                return
        decay = np.where(residuals > self.last_residuals, _NECESSARY_DECAY, _SUFFICIENT_DECAY)
        should_restart = is_running & (
            (residuals < decay * self.first_residuals)
            | (self.epochs >= _MAX_EPOCH_FRACTION * self.iteration)
        )
        self.last_residuals = residuals
        if should_restart.any():
            self._update_step_sizes(should_restart)
            self._restart_components(should_restart)

    def _update_phases(self, residuals: Array) -> None:
        """Update the bounds and the assignment, and stop the components that are finished."""
        progress, is_running = self.progress, self._get_running_mask()
        bounds, scores = self.iterates.compute_bounds()
        if (is_improved := is_running & (scores > progress["score"])).any():
            self.iterates.update_assignment(is_improved)
            self.rounded_scores[is_improved] = scores[is_improved]
            progress["score"][is_improved] = scores[is_improved]
            progress["step"][is_improved] = BY_AD3
        is_infeasible = (progress["score"] == -np.inf) & (bounds < progress["min_feasible_score"])
        bounds = np.where(is_infeasible, -np.inf, np.fmin(bounds, progress["bound"]))
        progress["bound"][is_running] = bounds[is_running]
        is_feasible = bounds > -np.inf
        gaps = np.subtract(bounds, progress["score"], np.zeros(len(bounds)), where=is_feasible)
        gap_tolerances = compute_gap_tolerance(1.0) * progress["magnitude"]
        is_near = gaps <= _NEAR_GAP * gap_tolerances
        tolerances = np.where(is_near, _FINE_RESIDUAL_TOLERANCE, _RESIDUAL_TOLERANCE)
        progress["phase"][is_running & (residuals < tolerances)] = CONVERGED
        progress["phase"][is_running & (gaps <= gap_tolerances)] = CLOSED

    def _allocate_buffers(self) -> None:
        self.iterates.allocate_buffers(self.uses_float64)
        self._restart_components(np.ones(len(self.progress), bool))

    def _update_step_sizes(self, is_selected: Array) -> None:
        """Go half the way to the step at which primal and dual would have moved equally far."""
        primal, dual = self.iterates.compute_displacements()
        floor = _FINE_RESIDUAL_TOLERANCE**2
        changes = ((dual[is_selected].clip(0) + floor) / (primal[is_selected] + floor)) ** 0.25
        self.step_sizes[is_selected] *= changes.clip(1 / _MAX_STEP_CHANGE, _MAX_STEP_CHANGE)
        self.step_sizes = self.step_sizes.clip(self.min_steps, self.max_steps)

    def _restart_components(self, is_selected: Array) -> None:
        self.iterates.restart_components(is_selected, self.step_sizes, self._get_running_mask())
        self.epochs[is_selected] = 0

    def _get_running_mask(self) -> Array:
        return self.progress["phase"] == RUNNING
