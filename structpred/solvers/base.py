"""What `solve` needs to know of a solver."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from structpred.problem.flat import Problem
from structpred.problem.limits import Limits
from structpred.result import SolveResult
from structpred.solvers.admm.state import WarmStart

SolveFunction = Callable[[Problem, Limits, WarmStart | None], SolveResult]


class Solver(NamedTuple):
    """A method for a flat problem, with the properties that its callers depend on."""

    name: str
    solve_problem: SolveFunction
    returns_assignment: bool = True  # False if it may give only a bound
    is_exact: bool = False  # it searches until it has a proof, and Ctrl-C returns its incumbent
    work_limit: float = inf  # if finite, it seeks a proof with this much work for each graph
    supports_batching: bool = False  # it takes several graphs as the subproblems of one problem
    supports_devices: bool = False  # it honours `Limits.device`
    # False if it takes badly scaled scores as they are and sets the result's tolerance itself
    needs_rescaling: bool = True
    uses_dynamic_programs: bool = False  # a graph of independent structures may bypass it

    @property
    def seeks_proof(self) -> bool:
        return self.is_exact or self.work_limit < inf
