"""The log-partition and marginals of a batch of structures, with derivatives of any order."""

from typing import Any

import torch
from torch import Tensor

from structpred.backends.base import InferenceResult, Semiring, StructureBatch
from structpred.backends.dispatch import run_inference
from structpred.backends.numba_backend import tensors as numba_backend
from structpred.backends.torch_backend.structures import compute_differentiable_marginals
from structpred.nn.eager import disable_tracing


@disable_tracing  # a traced backward pass would always compute second derivatives
def compute_marginals(batch: StructureBatch) -> InferenceResult:
    return InferenceResult(*_MarginalsFunction.apply(batch, batch.scores, batch.transitions))


class _MarginalsFunction(torch.autograd.Function):
    """The log-partition's gradient is the marginals. Their gradient is a Hessian product."""

    @staticmethod
    def forward(ctx: Any, batch: StructureBatch, *tensors: Tensor | None) -> tuple[Any, ...]:
        inference = run_inference(batch, Semiring.LOG)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, *inference[1:])
        ctx.group = batch._replace(scores=None, transitions=None)
        return tuple(inference)

    @staticmethod
    def backward(ctx: Any, total_gradient: Tensor | None, *directions: Tensor | None) -> Any:
        scores, transitions, *marginals = ctx.saved_tensors
        inputs = [tensor for tensor in (scores, transitions) if tensor is not None]
        gradients = [torch.zeros_like(tensor) for tensor in inputs]
        for index, tensor in enumerate(inputs if total_gradient is not None else ()):
            weighted = marginals[index].reshape(len(marginals[0]), -1) * total_gradient[:, None]  # type: ignore[index]
            gradients[index] = weighted.reshape(len(weighted) // len(tensor), *tensor.shape).sum(0)
        if any(direction is not None for direction in directions):
            products = _multiply_hessian(ctx.group, inputs, directions)
            gradients = list(map(torch.add, gradients, products))
        return None, gradients[0], None if transitions is None else gradients[1]


def _multiply_hessian(
    batch: StructureBatch, inputs: list[Tensor], directions: tuple[Tensor | None, ...]
) -> tuple[Tensor, ...]:
    create_graph = torch.is_grad_enabled()
    batch = batch._replace(scores=inputs[0], transitions=inputs[1] if inputs[1:] else None)
    if not create_graph and numba_backend.supports_batch(batch):
        return numba_backend.multiply_hessian(batch, *directions)
    inputs = [
        t if create_graph and t.requires_grad else t.detach().requires_grad_() for t in inputs
    ]
    with torch.enable_grad():
        batch = batch._replace(scores=inputs[0], transitions=inputs[1] if inputs[1:] else None)
        _, *marginals = compute_differentiable_marginals(batch)
    pairs = zip(marginals, directions, strict=True)
    kept = [(m, d) for m, d in pairs if m is not None and d is not None and m.requires_grad]
    if not kept:
        return tuple(map(torch.zeros_like, inputs))
    # The directions may depend on the scores too, so they must stay outside what is differentiated.
    outputs, weights = zip(*kept, strict=True)
    return torch.autograd.grad(
        outputs, inputs, weights, create_graph=create_graph, materialize_grads=True
    )
