"""Starting assignments: their completion, and the guarantee that a result is no worse."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from structpred.batched_solution import BatchedSolution
from structpred.graph import FactorGraph
from structpred.solution import Solution
from structpred.variables import Variables, get_graph_identity

InitialValues = Mapping[Variables, Any]


def clamp_initial_values(
    graphs: list[FactorGraph], initial: InitialValues | Iterable[InitialValues]
) -> list[FactorGraph]:
    """Return a copy of each graph with its values of `initial` clamped."""
    mappings = [initial] if isinstance(initial, Mapping) else initial
    if not isinstance(mappings, list | tuple) or not all(isinstance(m, Mapping) for m in mappings):
        raise TypeError(f"initial must be {{x: values}} or a list of those, not {initial!r:.60}")
    if not isinstance(initial, Mapping) and len(mappings) != len(graphs):
        raise ValueError(f"initial has {len(mappings)} assignments for {len(graphs)} graphs")
    copies = [graph.copy() for graph in graphs]
    for index, mapping in enumerate(mappings):
        candidates = copies if isinstance(initial, Mapping) else copies[index : index + 1]
        for variables, values in mapping.items():
            identity = get_graph_identity("initial", variables)
            owners = [copy for copy in candidates if copy.graph_identity is identity]
            if not owners:
                raise ValueError("initial has variables of another graph than the one solved")
            for owner in owners:
                _clamp_values(owner, variables, values)
    return copies


def _clamp_values(graph: FactorGraph, variables: Variables, values: Any) -> None:
    try:
        graph.clamp(variables, values)
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("clamp:", "initial:", 1)) from None


def keep_better_assignment(solution: Any, start: Any) -> Solution | BatchedSolution:
    """Return `solution`, with the assignment of `start` in each example where that scores more."""
    identifiers = solution.graph_identity, solution.factor_keys
    if isinstance(solution, BatchedSolution):
        axis = solution.batch_axis
        result = solution.result.merge_assignments(start.result, axis.variable_example)
        merged: Any = BatchedSolution(result, solution.batch_info, axis, *identifiers)
    else:
        result, info = solution.batch_info.select_graph(solution.batch_result, solution.index)
        result = result.merge_assignments(start.extract_result(), np.zeros(1, int))
        merged = Solution(result, info, 0, *identifiers)
    merged.generated_factors = solution.generated_factors
    return merged
