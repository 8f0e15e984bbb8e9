"""The torch back end: a recurrence for each structure, and autograd for its outside pass."""

from collections.abc import Callable

import torch
from torch import Tensor

from structpred.backends.base import InferenceResult, Semiring, StructureBatch
from structpred.backends.torch_backend import (
    alignment,
    arborescence,
    chain,
    independent,
    path,
    segmentation,
    spans,
)

RECURRENCES: dict[str, Callable[[StructureBatch, Semiring], Tensor]] = {
    "binary": independent.compute_binary_totals,
    "categorical": independent.compute_categorical_totals,
    "chain": chain.compute_chain_totals,
    "segmentation": segmentation.compute_segmentation_totals,
    "span tree": spans.compute_span_tree_totals,
    "projective tree": spans.compute_projective_tree_totals,
    "tree": arborescence.compute_tree_totals,
    "alignment": alignment.compute_alignment_totals,
    "path": path.compute_path_totals,
}


def supports_batch(batch: StructureBatch) -> bool:
    return batch.recurrence in RECURRENCES


def run_inference(batch: StructureBatch, semiring: Semiring) -> InferenceResult:
    # The caller may be in inference mode, or inside an operator, where autograd is off.
    with torch.inference_mode(False), torch.enable_grad():
        batch = _expand_rows(batch, lambda tensor: tensor.detach().clone())
        if batch.recurrence == "tree" and semiring is not Semiring.LOG:
            return arborescence.decode_trees(batch, semiring)
        inference = _compute_totals_and_gradients(batch, semiring, create_graph=False)
        return inference._replace(totals=inference.totals.detach())


def compute_differentiable_marginals(batch: StructureBatch) -> InferenceResult:
    """Like `run_inference`, but with autograd's graph from `batch`'s tensors to the marginals."""
    return _compute_totals_and_gradients(
        _expand_rows(batch, torch.clone), Semiring.LOG, create_graph=True
    )


def _expand_rows(batch: StructureBatch, copy: Callable[[Tensor], Tensor]) -> StructureBatch:
    """Give each row its own copy of every tensor, and so its own gradient."""
    scores, is_real, transitions = (
        None
        if tensor is None
        else copy(tensor.expand(batch.row_count // len(tensor), *tensor.shape).flatten(0, 1))
        for tensor in (batch.scores, batch.is_real, batch.transitions)
    )
    assert scores is not None
    return batch._replace(scores=scores, is_real=is_real, transitions=transitions)


def _compute_totals_and_gradients(
    batch: StructureBatch, semiring: Semiring, create_graph: bool
) -> InferenceResult:
    inputs = [t.requires_grad_() for t in (batch.scores, batch.transitions) if t is not None]
    totals = RECURRENCES[batch.recurrence](batch, semiring)
    if totals.requires_grad:
        is_feasible = (~totals.isneginf()).to(totals.dtype)
        gradients = torch.autograd.grad(
            totals, inputs, is_feasible, create_graph=create_graph, materialize_grads=True
        )
    else:  # a tree of only a root uses no score
        gradients = tuple(map(torch.zeros_like, inputs))
    return InferenceResult(totals, gradients[0], gradients[1] if len(inputs) > 1 else None)
