"""Selection of a back end for each batch of structures."""

from importlib import import_module
from typing import cast

import torch
from torch import Tensor

from structpred.backends.base import Backend, InferenceResult, Semiring, StructureBatch
from structpred.backends.numba_backend import tensors as numba_backend
from structpred.backends.torch_backend import structures as torch_backend
from structpred.backends.triton_support import is_triton_enabled


def run_inference(batch: StructureBatch, semiring: Semiring) -> InferenceResult:
    """Run a batch's dynamic program on its device, without gradients or synchronisation."""
    if not torch.compiler.is_compiling():
        return _select_backend(batch).run_inference(batch, semiring)
    recurrence, options, *rest = batch
    totals, marginals, transition_marginals = _run_operator(
        recurrence, list(options), *rest, semiring.value
    )
    return InferenceResult(
        totals, marginals, None if batch.transitions is None else transition_marginals
    )


def _select_backend(batch: StructureBatch) -> Backend:
    kernels = _load_triton_backend(batch.scores.device)
    if kernels and kernels.supports_batch(batch):
        return kernels
    return numba_backend if numba_backend.supports_batch(batch) else torch_backend


def _load_triton_backend(device: torch.device) -> Backend | None:
    if not is_triton_enabled(device):
        return None
    return cast(Backend, import_module("structpred.backends.triton_kernels.structures"))


# One opaque operator keeps `torch.compile` from unrolling a recurrence for every length. Eager
# calls bypass it, since its dispatch costs as much as a small kernel.
@torch.library.custom_op(
    "structpred::run_inference", mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,)
)
def _run_operator(
    recurrence: str,
    options: list[int],
    row_count: int,
    scores: Tensor,
    is_real: Tensor | None,
    transitions: Tensor | None,
    semiring: int,
) -> tuple[Tensor, Tensor, Tensor]:
    batch = StructureBatch(recurrence, tuple(options), row_count, scores, is_real, transitions)
    inference = _select_backend(batch).run_inference(batch, Semiring(semiring))
    totals, marginals, transition_marginals = (
        scores.new_empty(0) if tensor is None else tensor.contiguous() for tensor in inference
    )
    return totals, marginals, transition_marginals


@_run_operator.register_fake
def _allocate_outputs(
    recurrence: str,
    options: list[int],
    row_count: int,
    scores: Tensor,
    is_real: Tensor | None,
    transitions: Tensor | None,
    semiring: int,
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        scores.new_empty(row_count),
        scores.new_empty(row_count, *scores.shape[1:]),
        scores.new_empty((0,) if transitions is None else (row_count, *transitions.shape[1:])),
    )
