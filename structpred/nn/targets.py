"""Gold assignments as loss targets."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array, convert_to_floats, convert_to_numpy, get_shape
from structpred.graph import FactorGraph
from structpred.nn.costs import Cost, check_cost_keys, get_literal_costs
from structpred.nn.gold import get_gold_name
from structpred.variables import Categorical, Variables, check_states

LATENT_VARIABLE_HINT = (
    "; mask padding with mask=, and omit unlabelled variables: {y[known]: tags[known]}"
)


class LossTarget(NamedTuple):
    """One graph's gold assignment and costs, by variable index."""

    values: Array
    is_observed: Array  # False for latent variables
    false_positive: Array  # the cost of being on if gold is off
    false_negative: Array  # the cost of being off if gold is on
    has_masked_gold: Array  # whether gold turns on a masked variable in the same example

    @property
    def costs(self) -> Array:
        """The cost of each variable if it differs from `values`."""
        return np.where(self.values, self.false_negative, self.false_positive)

    @property
    def score_offsets(self) -> Array:
        """The offsets that turn scores into loss-augmented scores, up to a constant."""
        return np.where(self.values, -self.false_negative, self.false_positive)


def check_gold_type(gold: Any, argument_name: str) -> None:
    if not isinstance(gold, Mapping) or not all(isinstance(x, Variables) for x in gold):
        raise TypeError(f"{argument_name} must map variables to their values, as in {{x: values}}")


def read_loss_targets(
    graphs: list[FactorGraph], gold_list: list[Any], cost: Cost, batched: bool
) -> list[LossTarget]:
    targets = [
        read_loss_target(graph, graph_gold, cost, batched, get_gold_name(graph_index, len(graphs)))
        for graph_index, (graph, graph_gold) in enumerate(zip(graphs, gold_list, strict=True))
    ]
    check_cost_keys(cost, gold_list)
    return targets


def join_targets(targets: list[LossTarget]) -> LossTarget:
    """Concatenate the targets of several graphs."""
    return LossTarget(*map(np.concatenate, zip(_create_target(0), *targets, strict=True)))


def _create_target(size: int) -> LossTarget:
    return LossTarget(*(np.zeros(size, dtype) for dtype in (bool, bool, float, float, bool)))


def read_loss_target(
    graph: FactorGraph, gold: Any, cost: Cost, batched: bool, argument_name: str
) -> LossTarget:
    """Validate and flatten `gold`, a mapping from variables to values. Padding has no cost."""
    check_gold_type(gold, argument_name)
    target = _create_target(graph.size)
    for key_index, (x, values) in enumerate(gold.items()):
        if (
            x.graph_identity is not graph.graph_identity
            or x.literals.max(initial=-1) >= 2 * graph.size
        ):
            raise ValueError(f"{argument_name}: key {key_index} holds variables of another graph")
        is_on = _read_literal_values(
            x, values, f"{argument_name}: {_get_array_name(graph, x, key_index)}"
        )
        is_valid = ~graph.graph_identity.is_padding(x.literals)
        literals = x.literals[is_valid]
        indices, is_negated = (literals >> 1).astype(np.intp), (literals & 1).astype(bool)
        if len(conflicts := _write_values(target, indices, is_on[is_valid] ^ is_negated)):
            (name,) = graph.get_variable_names(conflicts[:1])
            raise ValueError(f"{argument_name} gives {name} two values")
        on_cost, off_cost = get_literal_costs(x, cost).select_literals(is_valid)
        target.false_positive[indices] = np.where(is_negated, off_cost, on_cost)
        target.false_negative[indices] = np.where(is_negated, on_cost, off_cost)
        if len(literals) < x.size and (is_masked := _find_masked_gold(x, is_on, is_valid)).any():
            has_masked = is_masked.any(tuple(range(1 if batched else 0, x.ndim)), keepdims=True)
            target.has_masked_gold[indices] |= np.broadcast_to(has_masked, x.shape)[is_valid]
    if graph.graph_identity.padding_index in range(graph.size):
        target.is_observed[graph.graph_identity.padding_index] = True
    return target


def _write_values(target: LossTarget, indices: Array, values: Array) -> Array:
    """Record the variables as observed, and return those that now have two values."""
    is_conflicting = target.is_observed[indices] & (target.values[indices] != values)
    target.values[indices], target.is_observed[indices] = values, True
    is_conflicting |= target.values[indices] != values  # `indices` may repeat a variable
    return indices[is_conflicting]


def _find_masked_gold(x: Variables, is_on: Array, is_valid: Array) -> Array:
    """Mask the entries of `x` that are padding, but whose variable gold turns on."""
    is_masked = ~is_valid & (is_on ^ (x.literals & 1).astype(bool))
    return is_masked & is_valid.any(-1, keepdims=True) if isinstance(x, Categorical) else is_masked


def _get_array_name(graph: FactorGraph, x: Variables, key_index: int) -> str:
    return next(
        (record.name for record in graph.variable_records if record.variables is x),
        f"key {key_index}",
    )


def _read_literal_values(x: Variables, values: Any, argument_name: str) -> Array:
    is_categorical = isinstance(x, Categorical)
    shape, state_count = (x.shape[:-1], x.shape[-1]) if is_categorical else (x.shape, 2)
    if get_shape(values, argument_name) != shape:
        raise ValueError(f"{argument_name} needs values of shape {shape}, not {get_shape(values)}")
    if not is_categorical and (flags := convert_to_numpy(values, argument_name)).dtype == bool:
        return flags
    values = convert_to_floats(values, argument_name)
    is_valid = (
        x.graph_identity.has_non_padding(x.literals)
        if is_categorical
        else ~x.graph_identity.is_padding(x.literals)
    )
    check_states(values, state_count, is_valid, argument_name, LATENT_VARIABLE_HINT)
    return values[..., None] == np.arange(state_count) if is_categorical else values == 1
