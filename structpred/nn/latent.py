"""Completing gold: the variables that it omits take their best values."""

import numpy as np

from structpred.arrays import Array
from structpred.graph import FactorGraph
from structpred.nn.decoder import Decoder, get_assignment
from structpred.nn.targets import LossTarget
from structpred.variables import Variables


def infer_latent_variables(
    graphs: list[FactorGraph], targets: list[LossTarget], decoder: Decoder
) -> Array:
    """Return the concatenated gold values, with latent variables completed by MAP inference."""
    values = [target.values for target in targets]
    graph_indices = [i for i, target in enumerate(targets) if not target.is_observed.all()]
    clamped = [_clamp_observed(graphs[i], targets[i]) for i in graph_indices]
    solutions = decoder.solve_graphs(clamped) if clamped else []
    for graph_index, solution in zip(graph_indices, solutions, strict=True):
        if solution.status == "infeasible":
            (name,) = graphs[graph_index].get_variable_names(
                np.flatnonzero(~targets[graph_index].is_observed)[:1]
            )
            raise ValueError(
                f"the gold of graph {graph_index} is infeasible, so its latent variables, such as "
                f"{name}, have no best value; give every variable a value"
            )
        values[graph_index] = get_assignment(solution, graph_index)
    return np.concatenate([np.empty(0, bool), *values])


def _clamp_observed(graph: FactorGraph, target: LossTarget) -> FactorGraph:
    """A copy of a graph in which only the latent variables are free."""
    graph_copy, variable_indices = graph.copy(), np.flatnonzero(target.is_observed).astype(np.int32)
    graph_copy.clamp(
        Variables(graph.graph_identity, 2 * variable_indices), target.values[variable_indices]
    )
    return graph_copy
