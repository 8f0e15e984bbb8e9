"""The negative log-likelihood of gold assignments."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor

from structpred.graph import FactorGraph
from structpred.inference.sum_product.dispatch import JOINED_BUDGET
from structpred.inference.sum_product.masks import can_sum_terms
from structpred.nn.costs import Cost
from structpred.nn.diagnostics import make_infeasible_error
from structpred.nn.flat_distribution import FlatDistribution
from structpred.nn.gold import Graphs, get_gold_name, match_graphs_with_gold
from structpred.nn.reduction import LossReduction, check_reduction, join_losses, reduce_losses
from structpred.nn.targets import LossTarget, read_loss_targets
from structpred.nn.term_losses import compute_structure_nll
from structpred.nn.terms import read_scores
from structpred.problem.examples import split_by_example
from structpred.snapshot import is_on_device
from structpred.variables import Variables
from structpred.warn import warn_at_caller


def compute_nll_loss(
    graphs: Graphs,
    gold: Any,
    *,
    cost: Cost = 0.0,
    batched: bool = False,
    reduction: LossReduction = "sum",
    approximate: bool = False,
) -> Tensor:
    """The negative log-likelihood of gold, where probability is proportional to `exp(score)`.

    Independent structures are computed on the device of the scores. Off the CPU nothing is read
    back, so a NaN score or an infeasible example gives a NaN loss, and a state out of range an
    infinite one. Other graphs are computed on the CPU, except for belief propagation.

    Args:
        graphs: A graph, or a list of them.
        gold: `{variables: values}`, or a list with one for each graph. Variables that it omits
            are summed out.
        cost: As for `hinge_loss`. The normaliser then sums `exp(score + cost)`, which gives the
            softmax-margin loss. With costs, gold and masks are read on the host.
        batched: Whether the first axis of all variables indexes independent examples. Otherwise
            each graph is one example.
        reduction: `"sum"` or `"mean"` over the examples, or `"none"`.
        approximate: Whether to use belief propagation where exact inference is costly.

    Returns:
        The loss, in float32 or float64. An example whose gold is infeasible has the loss `inf`
        and no gradient.

    Raises:
        ValueError: If a graph is intractable and `approximate` is False, or gold has the wrong
            shape; on the CPU also if a graph is infeasible, or gold has a value out of range.
    """
    check_reduction(reduction)
    graph_list, gold_list = match_graphs_with_gold(graphs, gold)
    if not (isinstance(cost, Real) and cost == 0):
        targets = read_loss_targets(graph_list, gold_list, cost, batched)
        graph_list = list(map(_add_costs, graph_list, targets))
    losses = []
    for graph_index, (graph, graph_gold) in enumerate(zip(graph_list, gold_list, strict=True)):
        name = get_gold_name(graph_index, len(graph_list))
        graph_reduction = reduction if len(graph_list) == 1 else "none"
        loss = None
        if can_sum_terms(graph, batched):
            loss = compute_structure_nll(graph, graph_gold, batched, name, graph_reduction)
        elif batched and graph_reduction != "none":
            loss = _compute_joined_nll(graph, graph_gold, name, graph_reduction)
        if loss is None:
            distribution = FlatDistribution(graph, batched, approximate)
            if not distribution.is_feasible():
                raise make_infeasible_error(graph_index)
            loss = -distribution.compute_log_likelihood(graph_gold, name)
            loss = reduce_losses(loss, graph_reduction, [graph], batched)
        if not is_on_device(loss) and loss.isnan().any():
            raise make_infeasible_error(graph_index)
        if not is_on_device(loss) and loss.isinf().any():
            message = f"{name} is infeasible in some example, which has loss inf and no gradient"
            warn_at_caller(message, RuntimeWarning)
        losses.append(loss)
    return join_losses(losses, reduction, graphs, batched)


def _compute_joined_nll(graph: FactorGraph, gold: Any, name: str, reduction: str) -> Tensor | None:
    """Reduce a batch's losses as one example; None unless that is exact, quick and finite."""
    if (example_count := split_by_example([graph]).problem.subproblem_count) < 2:
        return None
    distribution = FlatDistribution(graph, False, approximate=True, budget=JOINED_BUDGET)
    if not (distribution.is_exact and distribution.is_well_scaled()):
        return None
    (loss,) = -distribution.compute_log_likelihood(gold, name)
    return loss / (example_count if reduction == "mean" else 1) if loss.isfinite() else None


def _add_costs(graph: FactorGraph, target: LossTarget) -> FactorGraph:
    """Return a copy with loss-augmented scores, which carry gradients to the original ones."""
    graph_copy, offsets = graph.copy(), target.score_offsets
    for index, (name, variables, snapshot, _, _) in enumerate(graph.inputs):
        if isinstance(variables, Variables) and snapshot is not None:
            scores, costs = snapshot.values, offsets[variables.literals >> 1]
            if isinstance(source := snapshot.source, Tensor):
                dtype = torch.promote_types(source.dtype, torch.float32)
                scores = read_scores(name or f"input {index}", snapshot, dtype, source.device)
                costs = torch.as_tensor(costs, dtype=dtype, device=source.device)
            graph_copy.rescore(variables, scores + costs)
    return graph_copy
