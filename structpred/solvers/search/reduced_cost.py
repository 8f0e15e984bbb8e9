"""Reduced-cost fixing, strengthened by probing with propagation."""

from structpred.factors.base import FREE
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation
from structpred.solvers.admm.state import (
    AdmmState,
    IndexedProblem,
)
from structpred.solvers.search.trail import (
    Trail,
    fix_variable,
    is_past_deadline,
    probe_variable,
    propagate_to_fixpoint,
    reset_trail,
)

_PROBING_ROUNDS = 3


@jit_kernel_without_allocation
def fix_by_reduced_cost(
    problem: IndexedProblem, state: AdmmState, trail: Trail, cutoff: float, work_limit: float
) -> bool:
    """Fix on `trail` each variable whose other value cannot score above `cutoff`.

    Returns False if no assignment can. `problem` has one component.
    """
    return _probe_variables(problem, state, trail, cutoff, work_limit)


@jit_inline
def _probe_variables(
    problem: IndexedProblem, state: AdmmState, trail: Trail, cutoff: float, work_limit: float
) -> bool:
    status = trail.status[0]
    reset_trail(problem, trail, 0)
    for _ in range(_PROBING_ROUNDS):
        previous_length = status.length
        for attempt in range(2 * len(problem.scores)):
            v, value = attempt >> 1, attempt & 1
            if is_past_deadline(trail.stop_flag):
                return True
            if propagate_to_fixpoint(problem, state, trail) <= cutoff:
                return False
            should_probe = trail.value[v] == FREE and status.work < work_limit
            if should_probe and probe_variable(problem, state, trail, v, value) <= cutoff:
                fix_variable(problem, state, trail, v, 1 - value)
        if status.length == previous_length:
            break
    return True
