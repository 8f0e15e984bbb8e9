"""The component solver whose AD³ runs on a device. Presolve and search stay on the host."""

from functools import cached_property

import numpy as np

from structpred.arrays import Array
from structpred.problem.flat import Problem
from structpred.problem.limits import Limits
from structpred.problem.scale import measure_scale
from structpred.solvers.admm.state import WarmStart
from structpred.solvers.component_solver import ComponentSolver
from structpred.solvers.device.driver import DeviceDriver, copy_problem_to_device


class DeviceComponentSolver(ComponentSolver):
    """After each stage of AD³, the host gets the duals and values that guide its search."""

    @cached_property
    def _driver(self) -> DeviceDriver:
        start = WarmStart(self.state.duals, self.state.relaxed)
        use_float64 = bool(measure_scale(self.problem).is_badly_scaled.any())
        iterates = copy_problem_to_device(self.problem, self.limits.device)
        return DeviceDriver(iterates, self.progress, start, use_float64)

    def _run_iterations(self, components: Array, until: int, limits: Limits) -> None:
        if until == 0:  # the first bound, which also calibrates the step sizes
            super()._run_iterations(components, until, limits)
            return
        driver = self._driver
        try:
            driver.run_until(until, limits)
        finally:  # Ctrl-C returns the best so far
            is_incumbent = driver.rounded_scores >= self.progress["score"]
            is_copied = is_incumbent.repeat(np.diff(self.problem.subproblems.variables))
            np.copyto(self.state.assignment, driver.iterates.export_assignment(), where=is_copied)
            self.state.relaxed[:], self.state.duals[:] = driver.iterates.export_estimate()


def create_component_solver(
    problem: Problem, limits: Limits, warm_start: WarmStart | None
) -> ComponentSolver:
    solver_class = ComponentSolver if limits.device is None else DeviceComponentSolver
    return solver_class(problem, limits, warm_start)
