"""What marginals and samples share: values indexed by variables, and MAP results by example."""

import numpy as np

from structpred.arrays import Array
from structpred.backends.terms import Term
from structpred.graph import FactorGraph
from structpred.result import SolveResult
from structpred.solvers.api import solve


def scatter_term_values(graph: FactorGraph, terms: list[Term], arrays: list[Array]) -> Array:
    """Convert an array `[row × example rows, ...]` for each term to `[row, variable index]`."""
    values = np.zeros(
        (arrays[0].size // terms[0].variables.literals.size, graph.size), arrays[0].dtype
    )
    for term, array in zip(terms, arrays, strict=True):
        values[:, term.variables.literals.ravel() >> 1] = array.reshape(len(values), -1)
    return values


def solve_by_example(
    graphs: list[FactorGraph], batched: bool, solver: str = "ad3", time_limit: float | None = None
) -> list[SolveResult]:
    """Return, for each graph, its assignment and each example's score and bound."""
    if batched:
        return [
            batch.result for batch in solve(graphs, solver, batched=True, time_limit=time_limit)
        ]
    return [solution.extract_result() for solution in solve(graphs, solver, time_limit=time_limit)]
