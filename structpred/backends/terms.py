"""A graph as independent terms: arrays of variables that are each in at most one structure.

Inference on such a graph factorises, and a back end runs it without the graph's flat form.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import MAX_SCORE, Array, clip_masks, convert_to_numpy
from structpred.backends.base import ArrayOrTensor, StructureBatch
from structpred.factors.structure import Structure
from structpred.flat_form import GraphInput
from structpred.graph import FactorGraph
from structpred.snapshot import Snapshot
from structpred.variables import Categorical, Variables


class ArrayLibrary(NamedTuple):
    """How a graph's inputs become the arrays, or the tensors, of its terms."""

    namespace: Any  # `numpy` or `torch`
    read_scores: Callable[[str, Snapshot], ArrayOrTensor]  # given their name in error messages
    read_mask: Callable[[Any], ArrayOrTensor]


def _read_host_scores(_: str, snapshot: Snapshot) -> Array:
    """Masks such as float64's minimum are clipped, so that their sums stay finite."""
    scores = convert_to_numpy(snapshot.values)
    if scores.dtype != np.float64:
        return scores.astype(float)
    return scores if scores.min(initial=0.0) >= -MAX_SCORE else clip_masks(scores)


NUMPY_LIBRARY = ArrayLibrary(np, _read_host_scores, convert_to_numpy)


class Term(NamedTuple):
    """One array of variables. Tensors in `batch` carry gradients to the caller's scores."""

    name: str
    variables: Variables
    batch: StructureBatch


class GraphDecomposition(NamedTuple):
    terms: list[Term]
    example_count: int

    def sum_by_example(self, row_values: ArrayOrTensor) -> ArrayOrTensor:
        """Sum `row_values` of shape `[..., row]` to shape `[..., example]`."""
        if row_values.shape[-1] == self.example_count:
            return row_values
        return row_values.reshape(*row_values.shape[:-1], self.example_count, -1).sum(-1)


def is_decomposable(graph: FactorGraph) -> bool:
    """Whether every factor is a structure, and the only one over a whole array of variables."""
    uncovered = {entry.target for entry in graph.inputs if isinstance(entry.target, Variables)}
    if not uncovered or any(0 in x.shape for x in uncovered) or graph.score_cutoff > -np.inf:
        return False
    for factor in (entry.target for entry in graph.inputs):
        if isinstance(factor, Variables):
            continue
        if not (isinstance(factor, Structure) and factor.variables in uncovered):
            return False
        variables = factor.variables
        is_broadcast = variables.shape[: variables.ndim - _count_axes(factor)] != factor.shape
        if is_broadcast or (isinstance(variables, Categorical) and factor.recurrence != "chain"):
            return False
        uncovered.remove(variables)
    return True


def decompose_graph(
    graph: FactorGraph, batched: bool, library: ArrayLibrary = NUMPY_LIBRARY
) -> GraphDecomposition:
    """The terms of a graph that `is_decomposable`."""
    if library is NUMPY_LIBRARY and graph.has_device_scores:
        graph.flat_form.attach_factors()  # validates them
    arrays = [entry for entry in graph.inputs if isinstance(entry.target, Variables)]
    structures = [entry for entry in graph.inputs if isinstance(entry.target, Structure)]
    terms = []
    for index, array in enumerate(arrays):
        covering = [entry for entry in structures if entry.target.variables is array.target]  # type: ignore[union-attr]
        name = array.name or f"x{index}"
        terms.append(_build_term(name, array, covering[0] if covering else None, library))
    return GraphDecomposition(terms, _count_examples(terms) if batched else 1)


def _count_axes(factor: Structure) -> int:
    return {"path": 1, "segmentation": 3}.get(factor.recurrence, 2)


def _count_examples(terms: list[Term]) -> int:
    shapes = {term.name: term.variables.shape for term in terms}
    first_axis = terms[0].variables.shape[:1]
    if not first_axis or any(shape[:1] != first_axis for shape in shapes.values()):
        raise ValueError(f"batched=True needs variables with the same first axis, not {shapes}")
    for term in terms:
        if term.batch.scores.ndim > term.variables.ndim:
            raise ValueError(
                f"batched=True needs independent examples, but a factor joins the first axis of "
                f"{term.name}, whose shape is {term.variables.shape}"
            )
    return first_axis[0]


def _build_term(
    name: str, array: GraphInput, structure: GraphInput | None, library: ArrayLibrary
) -> Term:
    variables, factor = array.target, structure.target if structure else None
    assert isinstance(variables, Variables) and array.snapshot is not None
    if isinstance(factor, Structure):
        recurrence, options, batch_shape = factor.recurrence, factor.options, factor.shape
    elif isinstance(variables, Categorical):
        recurrence, options, batch_shape = "categorical", (), variables.shape[:-1]
    else:
        recurrence, options, batch_shape = "binary", (), variables.shape
    shape = (prod(batch_shape), *variables.shape[len(batch_shape) :])
    scores = _reshape_if_needed(library.read_scores(name, array.snapshot), shape)
    xp, is_real, transitions = library.namespace, None, None
    if array.mask is not None:
        mask = library.read_mask(array.mask)
        if recurrence == "chain" and mask.shape[-1] == 1:  # the recurrence skips whole positions
            is_real = _reshape_if_needed(
                xp.broadcast_to(mask[..., 0], variables.shape[:-1]), shape[:2]
            )
        else:
            mask = _reshape_if_needed(xp.broadcast_to(mask, variables.shape), shape)
            scores = xp.where(mask, scores, -np.inf)
            is_real = _find_real_positions(xp, recurrence, mask)
    if structure is not None and structure.snapshot is not None:
        matrices = library.read_scores(f"the transitions of {name}", structure.snapshot)
        if recurrence != "chain" and matrices.ndim > 2:
            matrices = matrices[..., None, :, :]
        transitions = _broadcast_transitions(xp, matrices, batch_shape, shape[-1])
    elif recurrence == "segmentation":
        size = shape[-1]
        transitions = xp.zeros((1, 1, size, size), dtype=scores.dtype, device=scores.device)
    batch = StructureBatch(recurrence, options, shape[0], scores, is_real, transitions)
    return Term(name, variables, batch)


def _find_real_positions(xp: Any, recurrence: str, mask: ArrayOrTensor) -> ArrayOrTensor:
    """The positions that are not padding, given the mask as `[row, ...]`."""
    if recurrence in ("categorical", "path"):
        return mask.any(1)[:, None]
    if recurrence in ("chain", "segmentation"):
        return mask.any(tuple(range(2, mask.ndim)))
    if recurrence == "span tree":
        return mask.diagonal(0, 1, 2)
    if recurrence == "alignment":
        return xp.concatenate([mask.any(2), mask.any(1)], 1)
    if recurrence == "binary":
        return None
    is_real = mask.any(1)
    is_real[:, 0] = True  # the root of a tree
    return is_real


def _broadcast_transitions(
    xp: Any, matrices: ArrayOrTensor, batch_shape: tuple[int, ...], size: int
) -> ArrayOrTensor:
    """Broadcast to `[row, step, state, state]`, with one row if the batch shares `matrices`."""
    shape = (matrices.shape[-3] if matrices.ndim > 2 else 1, size, size)
    if matrices.ndim < 4:
        return xp.broadcast_to(matrices, (1, *shape))
    is_shared = prod(matrices.shape[:-3]) == 1
    leading = matrices.shape[:-3] if is_shared else batch_shape
    return xp.broadcast_to(matrices, (*leading, *shape)).reshape(prod(leading), *shape)


def _reshape_if_needed(array: ArrayOrTensor, shape: tuple[int, ...]) -> ArrayOrTensor:
    """Reshape `array`, without adding an autograd node if it already has `shape`."""
    return array if array.shape == shape else array.reshape(shape)
