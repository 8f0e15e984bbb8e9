"""The warnings and errors for unconverged and infeasible solves."""

from structpred.warn import warn_at_caller


class ConvergenceWarning(RuntimeWarning):
    """A solver did not converge or prove optimality, so values and gradients are approximate."""


def warn_unconverged(message: str) -> None:
    warn_at_caller(message, ConvergenceWarning)


def make_infeasible_error(graph_index: int) -> ValueError:
    return ValueError(f"graph {graph_index} is infeasible; sp.conflict(graph) says why")
