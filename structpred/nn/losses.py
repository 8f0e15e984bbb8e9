"""Structured losses: the margin of the optimum of some objective over the gold assignment."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from structpred.graph import FactorGraph
from structpred.nn.conditioning import Evidence, has_only_whole_keys, read_evidence
from structpred.nn.costs import Cost, check_cost_keys, get_literal_costs
from structpred.nn.decoder import (
    DEFAULT_SOLVER,
    EXACT_ON_STRUCTURES,
    Decoder,
    concatenate_assignments,
)
from structpred.nn.eager import disable_tracing
from structpred.nn.gold import Graphs, get_gold_name, match_graphs_with_gold
from structpred.nn.latent import infer_latent_variables
from structpred.nn.lp_sparsemap.device_solution import solve_sparsemap
from structpred.nn.lp_sparsemap.solution import MAX_ITERATIONS, TOLERANCE
from structpred.nn.margins import ScoreIndex, build_example_index, flatten_relaxations
from structpred.nn.nearest_feasible import replace_infeasible_targets
from structpred.nn.reduction import LossReduction, check_reduction, join_losses, reduce_margins
from structpred.nn.rescoring import add_unary_scores
from structpred.nn.targets import LossTarget, join_targets, read_loss_targets
from structpred.nn.tensors import link_scores
from structpred.nn.term_losses import RowLosses, compute_row_hinge, compute_term_losses
from structpred.nn.terms import Term, decompose_graph, is_decomposable
from structpred.solution import Solution

RescoreFunction = Callable[[Solution, Any], Tensor]


def hinge_loss(
    graphs: Graphs,
    gold: Any,
    *,
    cost: Cost = 1.0,
    rescore: RescoreFunction | None = None,
    batched: bool = False,
    reduction: LossReduction = "sum",
    solver: str = DEFAULT_SOLVER,
    warn: bool = True,
    **options: Any,
) -> Tensor:
    """The structured hinge loss: `max(0, max over assignments of (score + cost) − gold's score)`.

    Args:
        graphs: A graph, or a list of them.
        gold: `{variables: values}`, or a list with one for each graph. Variables that it omits are
            latent: they cost nothing, and take their best values. If it is infeasible, the nearest
            feasible assignment replaces it.
        cost: The cost of each wrong variable: a number, an array or a `Hamming`, or a mapping with
            one of these for each key of `gold`.
        rescore: `rescore(prediction, gold)` returns the loss-augmented prediction's score minus
            gold's, as a scalar or with an entry for each example. It replaces the graph's scores,
            which then need no gradients and need not include gold's parts. With `cost=0`, only
            `rescore` reads `gold`, which can then be any object.
        batched: Whether the first axis of all variables indexes independent examples. Otherwise
            each graph is one example.
        reduction: `"sum"` or `"mean"` over the examples, or `"none"`.
        solver: As for `solve`, but not `"lp"`.
        warn: Whether to give a `ConvergenceWarning` when the solver does not prove optimality.
        **options: Other arguments of `solve`.

    Returns:
        The loss, on the device of the scores and in at least float32.

    Raises:
        ValueError: If a graph is infeasible, gold has a wrong shape or value, or a tensor of
            scores changed after it was passed to its graph.
    """
    check_reduction(reduction)
    graph_list, gold_list = match_graphs_with_gold(graphs, gold)
    if rescore is None and solver in EXACT_ON_STRUCTURES and not options:
        losses = _compute_device_hinge(graph_list, gold_list, cost, batched, reduction)
        if losses:
            return join_losses(losses, reduction, graphs, batched)
    margins = _compute_host_margins(
        graph_list, gold_list, cost, rescore, batched, solver, warn, options
    )
    return reduce_margins(margins, reduction, graphs, batched)


def _compute_device_hinge(
    graphs: list[FactorGraph], gold_list: list[Any], cost: Cost, batched: bool, reduction: str
) -> list[Tensor]:
    """Return a loss for each graph if all are on a device and decompose into terms; else []."""

    def compute_row_losses(term: Term, evidence: Evidence) -> RowLosses:
        costs = get_literal_costs(term.variables, cost)
        costs = costs.convert_to_tensors(term.variables.shape, term.batch.scores)
        return compute_row_hinge(term, evidence, costs)

    losses = []
    for graph_index, (graph, graph_gold) in enumerate(zip(graphs, gold_list, strict=True)):
        if not graph.has_device_scores or not is_decomposable(graph):
            return []
        decomposition = decompose_graph(graph, batched)
        name = get_gold_name(graph_index, len(graphs))
        if not has_only_whole_keys(decomposition.terms, graph_gold):
            return []
        evidence = read_evidence(graph, decomposition.terms, graph_gold, batched, name)
        graph_reduction = reduction if len(graphs) == 1 else "none"
        losses.append(
            compute_term_losses(
                decomposition, evidence, compute_row_losses, name, graph_reduction, is_floored=True
            )
        )
    check_cost_keys(cost, gold_list)
    return losses


@disable_tracing
def _compute_host_margins(
    graph_list: list[FactorGraph],
    gold_list: list[Any],
    cost: Cost,
    rescore: RescoreFunction | None,
    batched: bool,
    solver: str,
    warn: bool,
    options: dict[str, Any],
) -> Tensor:
    """Return each example's margin of the loss-augmented prediction over gold, with its cost."""
    warm_start = options.pop("warm_start", None)
    decoder = Decoder(solver, warn, options)
    if rescore is not None and isinstance(cost, Real) and cost == 0:
        predictions = decoder.solve_graphs(graph_list, warm_start)
        concatenate_assignments(predictions)  # raises if an assignment is missing
        return _call_rescore(rescore, predictions, gold_list)

    targets = read_loss_targets(graph_list, gold_list, cost, batched)
    examples = build_example_index(graph_list, batched)
    if rescore is None:
        linked_scores, problem = link_scores(graph_list), flatten_relaxations(graph_list)
        score_index = ScoreIndex(problem, examples)
        targets = replace_infeasible_targets(graph_list, problem, targets, examples, decoder)
    predictions = decoder.solve_graphs(_add_costs(graph_list, targets), warm_start)
    predicted_values, target = concatenate_assignments(predictions), join_targets(targets)
    costs = torch.from_numpy(
        examples.sum_by_example((predicted_values != target.values) * target.costs)
    )
    if rescore is None:
        gold_values = infer_latent_variables(graph_list, targets, decoder)
        changes = score_index.count_changes(predicted_values, gold_values)
        margins = score_index.compute_margins(linked_scores.scores, changes)
        return linked_scores.cast_result(margins + costs, torch.float32)
    margins = _call_rescore(rescore, predictions, gold_list)
    if len(margins) != examples.example_count:
        raise ValueError(
            f"rescore gave {len(margins)} margins, but costs are for "
            f"{examples.example_count} examples; "
            "pass batched=True, or cost=0 and add the costs yourself"
        )
    return margins + costs.to(margins.dtype).to(margins.device)


def perceptron_loss(graphs: Graphs, gold: Any, **options: Any) -> Tensor:
    """The structured perceptron loss: `hinge_loss` without costs.

    Args:
        graphs: A graph, or a list of them.
        gold: `{variables: values}`, or a list with one for each graph. Variables that it omits are
            latent: they cost nothing, and take their best values. If it is infeasible, the nearest
            feasible assignment replaces it.
        **options: Other arguments of `hinge_loss`, except `cost`.

    Returns:
        The loss, on the device of the scores and in at least float32.

    Raises:
        ValueError: If a graph is infeasible, gold has a wrong shape or value, or a tensor of
            scores changed after it was passed to its graph.
    """
    return hinge_loss(graphs, gold, cost=0.0, **options)


@disable_tracing
def sparsemap_loss(
    graphs: Graphs,
    gold: Any,
    *,
    cost: Cost = 0.0,
    batched: bool = False,
    reduction: LossReduction = "sum",
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
    device: str | torch.device | None = None,
) -> Tensor:
    """The Fenchel-Young loss of `sparsemap`. Its gradient is the marginals minus gold.

    Args:
        graphs: A graph, or a list of them.
        gold: `{variables: values}`, or a list with one for each graph. Variables that it omits are
            latent: they cost nothing, and take their best values. If it is infeasible, the nearest
            feasible assignment replaces it.
        cost: As for `hinge_loss`. The marginals are then those of the loss-augmented scores.
        batched: Whether the first axis of all variables indexes independent examples. Otherwise
            each graph is one example.
        reduction: `"sum"` or `"mean"` over the examples, or `"none"`.
        max_iterations: The limit on ADMM iterations for each connected component.
        tolerance: The residual at which a component has converged.
        device: The torch device that runs the iterations; None for the CPU.

    Returns:
        The loss, on the device of the scores and in at least float32.

    Raises:
        ValueError: If a graph is infeasible, gold has a wrong shape or value, or a tensor of
            scores changed after it was passed to its graph.
    """
    check_reduction(reduction)
    graph_list, gold_list = match_graphs_with_gold(graphs, gold)
    linked_scores, examples = link_scores(graph_list), build_example_index(graph_list, batched)
    targets = read_loss_targets(graph_list, gold_list, cost, batched)
    targets = replace_infeasible_targets(
        graph_list, flatten_relaxations(graph_list), targets, examples, Decoder()
    )
    augmented = _add_costs(graph_list, targets)
    relaxation = solve_sparsemap(augmented, max_iterations, tolerance, device)
    # On zeros and ones, the quadratic term is a cost of ½ for each variable that is on.
    penalised = [add_unary_scores(graph, np.full(graph.size, -0.5)) for graph in graph_list]
    gold_values = infer_latent_variables(penalised, targets, Decoder())
    mixtures = relaxation.map_to_original(
        relaxation.get_active_configurations(relaxation.active_set_factors)
    )
    score_index = ScoreIndex(relaxation.original, examples)
    changes = score_index.count_changes(relaxation.values, gold_values, mixtures)
    offsets = np.zeros(len(score_index.scores))
    offsets[: len(gold_values)] = join_targets(targets).score_offsets
    margins = score_index.compute_margins(linked_scores.scores + torch.from_numpy(offsets), changes)
    penalty = torch.from_numpy(examples.sum_by_example(relaxation.values**2 - gold_values) / 2)
    return reduce_margins(
        linked_scores.cast_result(margins - penalty, torch.float32), reduction, graphs, batched
    )


def _add_costs(graphs: list[FactorGraph], targets: list[LossTarget]) -> list[FactorGraph]:
    return [
        add_unary_scores(graph, target.score_offsets)
        for graph, target in zip(graphs, targets, strict=True)
    ]


def _call_rescore(
    rescore: RescoreFunction, predictions: list[Solution], gold_list: list[Any]
) -> Tensor:
    graph_margins = list(map(rescore, predictions, gold_list))
    for margins in graph_margins:
        if not (isinstance(margins, Tensor) and margins.is_floating_point() and margins.ndim <= 1):
            raise TypeError(f"rescore must return a float tensor of 0 or 1 axes, not {margins!r}")
    return (
        torch.cat([margins.reshape(-1) for margins in graph_margins])
        if graph_margins
        else torch.zeros(0)
    )
