"""The compiled loop that resumes factors' projections, for the Jacobian of SparseMAP."""

from structpred.arrays import Array
from structpred.jit.decorators import jit_kernel_without_allocation
from structpred.problem.flat import get_edge_slice, make_factor_view
from structpred.solvers.admm import iteration
from structpred.solvers.admm.active_set import ActiveSetStorage
from structpred.solvers.admm.state import IndexedProblem


@jit_kernel_without_allocation
def project_factors(
    problem: IndexedProblem, active_sets: ActiveSetStorage, pending: Array, point: Array, out: Array
) -> int:
    """Project factors with a unit step. Move the unfinished to the front, and count them."""
    unfinished_count = 0
    for f in pending:
        edges = get_edge_slice(problem.factors, f)
        factor = make_factor_view(problem.factors, f, problem.edge_state[edges])
        if not iteration.project_factor(
            problem, active_sets, f, factor, point[edges], 1.0, out[edges]
        ):
            pending[unfinished_count] = f
            unfinished_count += 1
    return unfinished_count
