"""MAP decoding for the losses, with the caller's solver and limits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from structpred.arrays import Array
from structpred.graph import FactorGraph
from structpred.nn.diagnostics import make_infeasible_error, warn_unconverged
from structpred.solution import NoAssignmentError, Solution
from structpred.solvers.api import solve
from structpred.solvers.registry import get_solver

DEFAULT_SOLVER = "auto"
#: The solvers that a structure's dynamic program may stand in for
EXACT_ON_STRUCTURES = "auto", "exact", "ad3"


@dataclass(frozen=True)
class Decoder:
    solver: str = DEFAULT_SOLVER
    should_warn: bool = True
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not get_solver(self.solver).returns_assignment:
            raise ValueError(
                f"a loss needs an assignment, which solver={self.solver!r} may not give; use 'ad3'"
            )

    def solve_graphs(self, graphs: Sequence[FactorGraph], warm_start: Any = None) -> list[Solution]:
        solutions = solve(graphs, self.solver, warm_start=warm_start, **self.options)
        if any(solution.interrupted for solution in solutions):
            raise KeyboardInterrupt  # Ctrl-C must stop the training, not only this solve
        if self.should_warn and any(solution.status == "feasible" for solution in solutions):
            warn_unconverged(
                "the solver did not prove its answer, so the loss is approximate; "
                "use solver='exact', or raise max_iterations or time_limit"
            )
        return solutions


def get_assignment(solution: Solution, graph_index: int) -> Array:
    """Return the value of each variable, or raise an error that names `graph_index`."""
    if solution.status == "infeasible":
        raise make_infeasible_error(graph_index)
    if solution.assignment.array is None:
        raise NoAssignmentError(f"graph {graph_index}: {solution.assignment.missing_reason}")
    return solution.assignment.array


def concatenate_assignments(solutions: Sequence[Solution]) -> Array:
    assignments = [get_assignment(solution, index) for index, solution in enumerate(solutions)]
    return np.concatenate([np.empty(0, bool), *assignments])
