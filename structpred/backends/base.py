"""What a back end is given, and what it returns."""

from enum import IntEnum
from typing import Any, NamedTuple, Protocol

#: NumPy arrays for the Numba back end, and torch tensors for the others.
ArrayOrTensor = Any


class Semiring(IntEnum):
    """How a dynamic program adds alternatives, which decides what its gradient is."""

    LOG = 0  # the log-partition; its gradient is the marginals
    MAX = 1  # the best score; its gradient is the argmax
    SAMPLE = 2  # the log-partition; its gradient is an exact sample


class StructureBatch(NamedTuple):
    """A padded batch of structures of one kind, in float32 or float64.

    Row `r` of the result uses row `r % len(tensor)` of each tensor, so that the rows can share
    a mask or a transition matrix. `is_real` and `transitions` may be None.
    """

    recurrence: str
    options: tuple[int, ...]
    row_count: int
    scores: ArrayOrTensor  # [row, ...], with -inf for each masked entry of a position that is real
    is_real: ArrayOrTensor  # [row, position]; an alignment lists its rows, then its columns
    # [row, step, state, state], with one step if all share a matrix
    transitions: ArrayOrTensor


class InferenceResult(NamedTuple):
    """A dynamic program's value for each row, and the gradients of that value.

    The gradients of a row whose value is `-inf` are 0.
    """

    totals: ArrayOrTensor
    marginals: ArrayOrTensor
    transition_marginals: ArrayOrTensor  # None without transitions


class Backend(Protocol):
    def supports_batch(self, batch: StructureBatch) -> bool: ...

    def run_inference(self, batch: StructureBatch, semiring: Semiring) -> InferenceResult: ...
