"""The solvers that `solve` knows by name."""

from structpred.solvers.base import Solver
from structpred.solvers.exact.cpsat import CPSAT
from structpred.solvers.pipelines import AD3, LP
from structpred.solvers.portfolio.pipeline import AUTO, EXACT

SOLVERS = {solver.name: solver for solver in (AUTO, AD3, LP, EXACT, CPSAT)}


def get_solver(name: str) -> Solver:
    if not isinstance(name, str) or name not in SOLVERS:
        raise ValueError(f"solver must be one of {', '.join(SOLVERS)}, not {name!r}")
    return SOLVERS[name]
