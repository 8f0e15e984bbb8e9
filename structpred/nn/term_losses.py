"""The likelihood and hinge losses of a graph that factorises, on the device of its scores.

Each loss is a difference of two dynamic programs, and its gradient the difference of theirs. Both
are computed in the forward pass, so that autograd records a single node for a whole graph.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from structpred.arrays import convert_to_numpy
from structpred.backends.base import InferenceResult, Semiring, StructureBatch
from structpred.backends.dispatch import run_inference
from structpred.backends.numba_backend.gold import compute_gold_nll
from structpred.backends.numba_backend.tensors import view_batch, wrap_result
from structpred.graph import FactorGraph
from structpred.nn.centering import center_scores
from structpred.nn.conditioning import (
    MAX_COUNTED_SCORE,
    Evidence,
    apply_evidence,
    check_no_sample_axes,
    compute_max_magnitude,
    convert_to_float64,
    has_only_whole_keys,
    read_evidence,
    sum_rows,
)
from structpred.nn.costs import LiteralCosts
from structpred.nn.terms import GraphDecomposition, Term, decompose_graph
from structpred.snapshot import is_on_device
from structpred.variables import Categorical


class RowLosses(NamedTuple):
    """A loss for each row of a term, and each row's gradients."""

    losses: Tensor
    score_gradient: Tensor
    transition_gradient: Tensor | None


def compute_structure_nll(
    graph: FactorGraph, gold: Any, batched: bool, argument_name: str, reduction: str
) -> Tensor:
    """The negative log-likelihood of `gold` in a graph that factorises into terms."""
    decomposition = decompose_graph(graph, batched)
    terms = decomposition.terms
    is_complete = has_only_whole_keys(terms, gold) and len(gold) == len(terms)
    if is_complete and not is_on_device(terms[0].batch.scores):
        row_losses = [
            _compute_gold_nll(term, gold[term.variables], argument_name) for term in terms
        ]
        if all(row_losses):
            return reduce_row_losses(decomposition, row_losses, reduction, is_floored=False)
    evidence = read_evidence(graph, terms, gold, batched, argument_name)
    return compute_term_losses(
        decomposition, evidence, compute_row_nll, argument_name, reduction, is_floored=False
    )


def compute_row_nll(term: Term, evidence: Evidence) -> RowLosses:
    """Compute the negative log-likelihood, with unconditioned and conditioned rows in one call."""
    centered, _ = center_scores(term.batch)
    conditioned = apply_evidence(centered, evidence)
    batch, row_count = conditioned.batch, term.batch.row_count
    stacked = torch.cat([centered.scores, batch.scores])
    inference = run_inference(batch._replace(row_count=2 * row_count, scores=stacked), Semiring.LOG)
    halves = [(None, None) if tensor is None else tensor.chunk(2) for tensor in inference]
    unconditioned, gold = (InferenceResult(*tensors) for tensors in zip(*halves, strict=True))
    losses = unconditioned.totals - conditioned.compute_log_partition(gold)
    return RowLosses(losses, *_subtract_gradients(unconditioned, gold))


def compute_row_hinge(term: Term, evidence: Evidence, cost: LiteralCosts) -> RowLosses:
    """The margin of the loss-augmented prediction over the nearest feasible assignment to gold."""
    batch, is_gold = term.batch, evidence.is_allowed
    gold = _find_nearest_feasible(batch, is_gold)
    costs = cost.false_positive - (cost.false_positive + cost.false_negative) * gold.marginals
    augmented = batch.scores + costs.to(batch.scores.dtype)
    prediction = run_inference(batch._replace(scores=augmented), Semiring.MAX)
    score_gradient, transition_gradient = _subtract_gradients(prediction, gold)
    margins = _sum_products(score_gradient, augmented)
    if transition_gradient is not None and batch.transitions is not None:
        margins = margins + _sum_products(transition_gradient, batch.transitions)
    # A NaN score, an infeasible row and a state out of range cannot raise without synchronising.
    is_invalid = ~prediction.totals.isfinite()
    if evidence.is_required is None:
        is_unlabelled = ~is_gold.any(-1).view(batch.row_count, -1)
        is_unlabelled = is_unlabelled if batch.is_real is None else is_unlabelled & batch.is_real
        is_invalid = is_invalid | is_unlabelled.any(1)
    else:
        is_invalid = is_invalid | (sum_rows(evidence.is_required & ~is_gold) > 0)
    margins = margins.masked_fill(is_invalid, torch.nan)
    return RowLosses(margins, score_gradient, transition_gradient)


def compute_term_losses(
    decomposition: GraphDecomposition,
    evidence: Sequence[Evidence | None],
    compute_row_losses: Callable[[Term, Evidence], RowLosses],
    argument_name: str,
    reduction: str,
    is_floored: bool,
) -> Tensor:
    """A loss for each example, or their sum or mean. A term without evidence adds nothing.

    Args:
        decomposition: The graph's terms.
        evidence: An entry for each term.
        compute_row_losses: The loss of one term.
        argument_name: The name of the gold argument in error messages.
        reduction: `"sum"`, `"mean"` or `"none"`.
        is_floored: Whether an example whose loss is at most 0 has loss 0 and no gradient.
    """
    row_losses: list[RowLosses | None] = []
    with torch.no_grad():
        for term, term_evidence in zip(decomposition.terms, evidence, strict=True):
            if term_evidence is not None:
                check_no_sample_axes(term, term_evidence, argument_name)
            row_losses.append(term_evidence and compute_row_losses(term, term_evidence))
    return reduce_row_losses(decomposition, row_losses, reduction, is_floored)


def _compute_gold_nll(term: Term, gold: Any, argument_name: str) -> RowLosses | None:
    """Like `compute_row_nll` at half the cost, if `gold` is a feasible assignment on the host."""
    batch, is_categorical = term.batch, isinstance(term.variables, Categorical)
    values = convert_to_numpy(gold, f"{argument_name}: {term.name}")
    if values.shape != term.variables.shape[: -1 if is_categorical else None]:
        return None
    values = values.reshape(batch.scores.shape[: -1 if is_categorical else None])
    result = compute_gold_nll(view_batch(batch), values, torch.get_num_threads())
    return result and RowLosses(*wrap_result(result))


def reduce_row_losses(
    decomposition: GraphDecomposition,
    row_losses: Sequence[RowLosses | None],
    reduction: str,
    is_floored: bool,
) -> Tensor:
    losses, inputs, gradients = [], [], []
    for (_, _, batch), rows in zip(decomposition.terms, row_losses, strict=True):
        zeros = batch.scores.new_zeros
        rows = rows or RowLosses(zeros(batch.row_count), zeros(batch.scores.shape), None)
        losses.append(decomposition.sum_by_example(rows.losses))
        inputs.append(batch.scores)
        gradients.append(rows.score_gradient)
        if rows.transition_gradient is not None:
            inputs.append(batch.transitions)
            gradients.append(rows.transition_gradient)
    total = reduce(torch.add, losses).to(inputs[0].dtype)
    return _ReduceLossesFunction.apply(total, gradients, reduction, is_floored, *inputs)


def _find_nearest_feasible(batch: StructureBatch, is_gold: Tensor) -> InferenceResult:
    """Gold itself if it is feasible; otherwise the best assignment with the fewest differences."""
    batch = convert_to_float64(batch)
    scores = _clip_finite_scores(batch.scores)
    transitions, max_magnitude = None, compute_max_magnitude(scores)
    if batch.transitions is not None:
        transitions = _clip_finite_scores(batch.transitions)
        max_magnitude = max_magnitude + compute_max_magnitude(transitions)
    # No assignment turns on more than two variables for each index of the longest axis.
    reward = 4 * max([1, *scores.shape[1:]]) * max_magnitude + 1
    scores = scores + torch.where(is_gold, reward, -reward)
    return run_inference(batch._replace(scores=scores, transitions=transitions), Semiring.MAX)


def _clip_finite_scores(scores: Tensor) -> Tensor:
    clipped = scores.clamp(-MAX_COUNTED_SCORE, MAX_COUNTED_SCORE)
    return torch.where(scores.isneginf(), scores, clipped)


def _subtract_gradients(
    first: InferenceResult, second: InferenceResult
) -> tuple[Tensor, Tensor | None]:
    difference = first.marginals - second.marginals
    if first.transition_marginals is None or second.transition_marginals is None:
        return difference, None
    return difference, first.transition_marginals - second.transition_marginals


def _sum_products(counts: Tensor, scores: Tensor) -> Tensor:
    return sum_rows(torch.where(counts != 0, counts * scores, 0.0))


class _ReduceLossesFunction(torch.autograd.Function):
    """Reduces per-example losses, and back-propagates their precomputed gradients."""

    @staticmethod
    def forward(
        ctx: Any,
        losses: Tensor,
        gradients: list[Tensor],
        reduction: str,
        is_floored: bool,
        *inputs: Tensor,
    ) -> Tensor:
        losses = losses.relu() if is_floored else losses
        # `clamp` keeps a NaN, which must reach the gradient: mixed precision looks for it there.
        is_constant = losses == (0.0 if is_floored else torch.inf)
        weights = losses.clamp(1, 1).masked_fill_(is_constant, 0.0)
        ctx.save_for_backward(weights, *gradients)
        ctx.row_counts = [tensor.shape[0] for tensor in inputs]
        ctx.is_mean = reduction == "mean"
        if reduction == "none":
            return losses.clone()
        return losses.mean() if ctx.is_mean else losses.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        weights, *gradients = ctx.saved_tensors
        example_count, weights = weights.shape[0], weights * output_gradient
        weights = (weights / example_count if ctx.is_mean else weights)[:, None]
        results = []
        for gradient, row_count in zip(gradients, ctx.row_counts, strict=True):
            weighted = (gradient.reshape(example_count, -1) * weights).view(gradient.shape)
            is_shared = row_count < gradient.shape[0]
            results.append(weighted.sum(0, keepdim=True) if is_shared else weighted)
        return None, None, None, None, *results
