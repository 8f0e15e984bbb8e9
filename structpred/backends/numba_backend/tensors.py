"""The Numba back end for CPU tensors, which it views as arrays."""

import numpy as np
import torch
from torch import Tensor

from structpred.backends.base import InferenceResult, Semiring, StructureBatch
from structpred.backends.numba_backend import structures


def supports_batch(batch: StructureBatch) -> bool:
    return batch.scores.is_cpu


def run_inference(batch: StructureBatch, semiring: Semiring) -> InferenceResult:
    rng = None
    if semiring is Semiring.SAMPLE:  # samples follow `torch.manual_seed`
        rng = np.random.default_rng(int(torch.randint(1 << 62, (), device="cpu")))
    arguments = view_batch(batch), semiring, rng, torch.get_num_threads()
    return wrap_result(structures.run_inference(*arguments))


def multiply_hessian(batch: StructureBatch, *directions: Tensor | None) -> tuple[Tensor, ...]:
    """The gradients of `marginals · directions` for the scores and for any transitions."""
    inputs = [tensor for tensor in (batch.scores, batch.transitions) if tensor is not None]
    arrays = [
        np.zeros((batch.row_count, *tensor.shape[1:])) if each is None else each.numpy(force=True)
        for tensor, each in zip(inputs, directions, strict=False)
    ]
    _, *products = wrap_result(structures.multiply_hessian(view_batch(batch), *arrays))
    return tuple(
        product.unflatten(0, (batch.row_count // len(tensor), len(tensor))).sum(0)
        for tensor, product in zip(inputs, products, strict=False)
    )


def view_batch(batch: StructureBatch) -> StructureBatch:
    arrays = (None if tensor is None else tensor.numpy(force=True) for tensor in batch[3:])
    return StructureBatch(*batch[:3], *arrays)


def wrap_result(result: InferenceResult) -> InferenceResult:
    """View a result as tensors, with the totals in the type of the marginals."""
    with np.errstate(over="ignore"):  # a sum of finite masks may be -inf in float32
        result = result._replace(totals=result.totals.astype(result.marginals.dtype))
    return InferenceResult(
        *(None if array is None else torch.from_numpy(array) for array in result)
    )
