"""The relaxation of a large problem on a device, without presolve.

Presolve is sequential. On a million factors it takes longer than thousands of device iterations.
"""

import numpy as np

from structpred.factors.sequence import SEQUENCE
from structpred.problem.flat import Problem
from structpred.problem.limits import Limits
from structpred.problem.scale import measure_scale
from structpred.result import SolveResult
from structpred.solvers.admm.state import CLOSED, PROGRESS_DTYPE, RUNNING, WarmStart
from structpred.solvers.device.driver import DeviceDriver, copy_problem_to_device, import_backend

MIN_EDGE_COUNT = 1 << 18


def relax_without_presolve(
    problem: Problem, limits: Limits, warm_start: WarmStart | None
) -> SolveResult | None:
    """Run AD³ on `limits.device`, with each graph as one component. None if presolve is needed."""
    factors = problem.factors
    if len(factors.literals) < MIN_EDGE_COUNT:
        return None
    is_supported = {SEQUENCE, *import_backend("grouping").DEVICE_FAMILIES} >= {*problem.families}
    if not is_supported or (factors.start[1:] == factors.start[:-1]).any():
        return None
    scale = measure_scale(problem)
    if scale.is_badly_scaled.any():  # the host calibrates the step size without the outliers
        return None
    progress = np.zeros(problem.subproblem_count, PROGRESS_DTYPE)
    progress["bound"], progress["score"] = np.inf, -np.inf
    progress["magnitude"] = scale.magnitude
    iterates = copy_problem_to_device(problem, limits.device)
    if not all(group.has_kernel for group in iterates.grouped.groups):  # some run on the host
        return None
    totals, counts = iterates.compute_score_magnitudes()
    progress["min_feasible_score"] = np.where(totals > 0, -1.01 * totals, -1e-6)
    progress["step_size"] = np.where(totals > 0, totals / counts.clip(1), 1.0)
    driver = DeviceDriver(iterates, progress, warm_start, use_float64=False)
    driver.run_until(limits.max_iterations, limits)

    assignment = iterates.export_assignment()
    relaxed, duals = iterates.export_estimate()
    is_fractional = relaxed != assignment
    for subproblem in np.flatnonzero(progress["phase"] == CLOSED):
        is_fractional[slice(*problem.subproblems.variables[subproblem : subproblem + 2])] = False
    relaxed_indices = np.flatnonzero(is_fractional)
    return SolveResult(
        assignment,
        progress["score"].copy(),
        np.maximum(progress["bound"], progress["score"]),
        progress["phase"] != RUNNING,
        progress["step"].astype(int),
        progress["iterations"].copy(),
        relaxed_indices=relaxed_indices,
        relaxed=relaxed[relaxed_indices],
        dual_edges=np.arange(len(duals), dtype=np.int32),
        duals=duals,
    )
