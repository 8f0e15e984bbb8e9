"""SPO+ for any graph."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from structpred.graph import FactorGraph, list_graphs
from structpred.nn.decoder import (
    DEFAULT_SOLVER,
    EXACT_ON_STRUCTURES,
    Decoder,
    concatenate_assignments,
)
from structpred.nn.eager import disable_tracing
from structpred.nn.gold import Graphs, match_graphs_with_gold
from structpred.nn.latent import infer_latent_variables
from structpred.nn.margins import ScoreIndex, build_example_index, flatten_relaxations
from structpred.nn.nearest_feasible import replace_infeasible_targets
from structpred.nn.reduction import LossReduction, check_reduction, join_losses, reduce_margins
from structpred.nn.rescoring import combine_scores
from structpred.nn.spo_plus.scores import apply_true_scores, extrapolate_scores, keep_forbidden
from structpred.nn.spo_plus.structures import compute_structure_spo_plus
from structpred.nn.targets import read_loss_targets
from structpred.nn.tensors import link_scores


@disable_tracing
def compute_spo_plus_loss(
    graphs: Graphs,
    true_scores: Any,
    *,
    gold: Any = None,
    batched: bool = False,
    reduction: LossReduction = "sum",
    solver: str = DEFAULT_SOLVER,
    warn: bool = True,
    **options: Any,
) -> Tensor:
    """A convex upper bound on the regret of deciding by the graph's predicted scores.

    It is the margin of the optimum over gold under the scores `2 × predicted − true`, where gold
    is the optimum under the true scores. To minimise costs, negate them on both sides.

    Args:
        graphs: A graph with predicted scores, or a list of them.
        true_scores: `{variables or factor: scores}`, or a list with one for each graph. Keys and
            shapes are those of `FactorGraph.rescore`; several arrays are a tuple. Scores that it
            omits are taken to be correct. A score of `-inf` on either side forbids its part.
        gold: The optimum under the true scores, as for `hinge_loss`, if it is known. That saves
            one of two solves.
        batched: Whether the first axis of all variables indexes independent examples. Otherwise
            each graph is one example.
        reduction: `"sum"` or `"mean"` over the examples, or `"none"`.
        solver: As for `solve`, but not `"lp"`.
        warn: Whether to give a `ConvergenceWarning` when the solver does not prove optimality.
        **options: Other arguments of `solve`.

    Returns:
        The loss, on the device of the scores and in at least float32.

    Raises:
        TypeError: If `true_scores` is not such a mapping.
        ValueError: If a graph is infeasible, `true_scores` or `gold` has a wrong key, shape or
            value, or a tensor of scores changed after it was passed to its graph.
    """
    check_reduction(reduction)
    decoder = Decoder(solver, warn, options)
    graphs = graphs if isinstance(graphs, FactorGraph) else list_graphs(graphs)
    graph_list, true_list = match_graphs_with_gold(graphs, true_scores, "true_scores")
    gold_list = None if gold is None else match_graphs_with_gold(graphs, gold)[1]
    true_graphs = list(map(apply_true_scores, graph_list, true_list))
    if isinstance(graphs, FactorGraph) and solver in EXACT_ON_STRUCTURES and not options:
        loss = compute_structure_spo_plus(graphs, true_graphs[0], gold, batched, reduction)
        if loss is not None:
            return join_losses([loss], reduction, graphs, batched)
    margins = _compute_margins(graph_list, true_graphs, gold_list, batched, decoder)
    return reduce_margins(margins, reduction, graphs, batched)


def _compute_margins(
    graphs: list[FactorGraph],
    true_graphs: list[FactorGraph],
    gold_list: list[Any] | None,
    batched: bool,
    decoder: Decoder,
) -> Tensor:
    linked_scores, examples = link_scores(graphs), build_example_index(graphs, batched)
    true_graphs = list(map(partial(combine_scores, combine=keep_forbidden), graphs, true_graphs))
    extrapolated = list(
        map(partial(combine_scores, combine=extrapolate_scores), graphs, true_graphs)
    )
    problem = flatten_relaxations(extrapolated)
    score_index = ScoreIndex(problem, examples)
    if gold_list is None:
        gold = concatenate_assignments(decoder.solve_graphs(true_graphs))
    else:
        targets = read_loss_targets(graphs, gold_list, 0.0, batched)
        targets = replace_infeasible_targets(true_graphs, problem, targets, examples, decoder)
        gold = infer_latent_variables(true_graphs, targets, decoder)
    prediction = concatenate_assignments(decoder.solve_graphs(extrapolated))
    differentials = linked_scores.scores - linked_scores.scores.detach()
    scores = torch.from_numpy(score_index.scores).add(differentials, alpha=2)
    margins = score_index.compute_margins(scores, score_index.count_changes(prediction, gold))
    return linked_scores.cast_result(margins, torch.float32)
