"""A tensor for each array of a graph's variables: marginals, an argmax or samples."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from structpred.graph import FactorGraph
from structpred.nn.terms import move_to_device
from structpred.variables import Categorical, Variables, get_graph_identity


class TensorValues(Mapping[Variables, Tensor]):
    """`values[x]` is a tensor for any variables `x` of the graph, on the device of its scores.

    The keys are the arrays that `binary` and `categorical` returned. Other variables, such as
    `x[0]` or `~x`, work too, but make the graph read its masks on the host.

    Args:
        graph: The graph that the values belong to.
        arrays: For each array of variables, a tensor of shape `[*sample_shape, *array.shape]`.
            A Boolean one is an assignment, in which categorical variables read as the indices of
            their states, and as -1 on padding.
    """

    def __init__(self, graph: FactorGraph, arrays: dict[Variables, Tensor]) -> None:
        self._graph, self._arrays = graph, arrays

    def __iter__(self) -> Iterator[Variables]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __contains__(self, variables: object) -> bool:
        return variables in self._arrays

    def __getitem__(self, variables: Variables) -> Tensor:
        if get_graph_identity("a result", variables) is not self._graph.graph_identity:
            raise ValueError("these variables belong to another graph")
        values = self._arrays[variables] if variables in self else self._gather_values(variables)
        if values.dtype != torch.bool or not isinstance(variables, Categorical):
            return values
        is_on, states = values.to(torch.uint8).max(-1)
        return torch.where(is_on > 0, states, -1)

    def __repr__(self) -> str:
        return f"TensorValues({', '.join(map(repr, self))})"

    def _gather_values(self, variables: Variables) -> Tensor:
        variable_indices = np.concatenate([array.literals.ravel() >> 1 for array in self])
        indices = np.full(self._graph.graph_identity.size, -1)
        indices[variable_indices] = np.arange(len(variable_indices))
        if ((selected := np.asarray(indices[variables.literals >> 1])) < 0).any():
            raise ValueError("these variables were made after this result")
        rows = [
            values.reshape(*values.shape[: values.ndim - array.ndim], -1)
            for array, values in self._arrays.items()
        ]
        values = torch.cat(rows, -1)[..., move_to_device(selected, rows[0].device)]
        is_negated = move_to_device(np.asarray(variables.literals & 1 == 1), values.device)
        return torch.where(
            is_negated, ~values if values.dtype == torch.bool else 1 - values, values
        )
