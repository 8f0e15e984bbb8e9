"""SPO+ for independent structures on the CPU: two dynamic programs, and no flat problem.

Everything here returns None where the general method must take over: to report infeasibility, to
sum huge scores exactly, or to use a gold assignment that is not the optimum found here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from structpred.arrays import Array, convert_to_numpy
from structpred.backends import terms
from structpred.backends.base import InferenceResult, Semiring, StructureBatch
from structpred.backends.numba_backend.structures import run_inference
from structpred.backends.numba_backend.tensors import view_batch
from structpred.graph import FactorGraph
from structpred.nn.conditioning import has_only_whole_keys
from structpred.nn.spo_plus.scores import extrapolate_scores, keep_forbidden
from structpred.nn.term_losses import RowLosses, reduce_row_losses
from structpred.nn.terms import Term, decompose_graph, is_decomposable
from structpred.variables import Categorical

_MAX_TOTAL = 1e7  # in a larger total, rounding errors may decide between assignments


def compute_structure_spo_plus(
    graph: FactorGraph, true_graph: FactorGraph, gold: Any, batched: bool, reduction: str
) -> Tensor | None:
    if graph.has_device_scores or true_graph.has_device_scores or not is_decomposable(graph):
        return None
    decomposition, row_losses = decompose_graph(graph, batched), []
    if gold is not None and not has_only_whole_keys(decomposition.terms, gold):
        return None
    true_terms = terms.decompose_graph(true_graph, batched).terms
    for term, true_term in zip(decomposition.terms, true_terms, strict=True):
        row_losses.append(_compute_row_losses(term, true_term.batch, gold or {}))
        if row_losses[-1] is None:
            return None
    return reduce_row_losses(decomposition, row_losses, reduction, is_floored=True)


def _compute_row_losses(term: Term, true: StructureBatch, gold: Any) -> RowLosses | None:
    predicted = view_batch(term.batch)
    true = _combine_batches(predicted, true, keep_forbidden)
    extrapolated = _combine_batches(predicted, true, extrapolate_scores)
    optimum, prediction = (
        run_inference(true, Semiring.MAX),
        run_inference(extrapolated, Semiring.MAX),
    )
    if not (_is_well_scaled(optimum) and _is_well_scaled(prediction)):
        return None
    if term.variables in gold and not _equals_gold(term, optimum.marginals, gold[term.variables]):
        return None
    margins = np.zeros(true.row_count)

    def add_margins(scores: Any, counts: Any, gold_counts: Any) -> Tensor:
        """Add the margins under `scores`, and return the gradient of the predicted scores."""
        changes = counts - gold_counts
        products = changes * np.where(changes != 0, scores, 0.0)
        margins[:] += products.reshape(len(margins), -1).sum(1)
        return torch.from_numpy(2 * changes).to(term.batch.scores.dtype)

    score_gradient = add_margins(extrapolated.scores, prediction.marginals, optimum.marginals)
    transition_gradient = None
    if true.transitions is not None:
        transition_gradient = add_margins(
            extrapolated.transitions, prediction.transition_marginals, optimum.transition_marginals
        )
    return RowLosses(torch.from_numpy(margins), score_gradient, transition_gradient)


def _combine_batches(
    predicted: StructureBatch, true: StructureBatch, combine: Callable[[Any, Any], Array]
) -> StructureBatch:
    """The result is in float64, as `true` is."""
    true = true._replace(scores=combine(predicted.scores, true.scores))
    if true.transitions is None:
        return true
    return true._replace(transitions=combine(predicted.transitions, true.transitions))


def _is_well_scaled(inference: InferenceResult) -> bool:
    return bool(np.abs(inference.totals).max() <= _MAX_TOTAL)


def _equals_gold(term: Term, indicators: Array, gold: Any) -> bool:
    values, indicators = convert_to_numpy(gold, "gold"), indicators.reshape(term.variables.shape)
    if not isinstance(term.variables, Categorical):
        return np.array_equal(values, indicators)
    return values.shape == indicators.shape[:-1] and bool(
        ((values == indicators.argmax(-1)) | ~indicators.any(-1)).all()
    )
