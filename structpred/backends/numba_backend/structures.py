"""The Numba back end: inference on a `StructureBatch` of NumPy arrays. Totals are float64."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.backends.base import InferenceResult, Semiring, StructureBatch
from structpred.backends.numba_backend import hessian, recurrences, tree_hessian
from structpred.backends.numba_backend.circuit import NO_SCORE, Circuit
from structpred.backends.numba_backend.programs import (
    CircuitProgram,
    FlatRows,
    TreeProgram,
    join_inputs,
    map_chunks,
    run_k_best,
    run_program,
    run_sampler,
)
from structpred.factors.alignment import build_alignment_layout
from structpred.factors.dag_path import get_dag_edges
from structpred.factors.path import build_path_layout

_SQUARE_RECURRENCES = ("span tree", "projective tree", "tree")


def run_inference(
    batch: StructureBatch,
    semiring: Semiring,
    rng: np.random.Generator | None = None,
    thread_count: int = 1,
) -> InferenceResult:
    """Run the batch's dynamic program. `Semiring.SAMPLE` draws from `rng`, on one thread."""
    if semiring is not Semiring.SAMPLE:
        packed = _pack_rows(batch, batch.row_count)
        return packed.unpack_result(run_program(packed.rows, semiring, thread_count))
    # The samples of one row share its chart.
    row_count = max(len(array) for array in batch[3:] if array is not None)
    packed = _pack_rows(batch, row_count)
    return packed.unpack_result(run_sampler(packed.rows, batch.row_count // row_count, rng))


def find_k_best(batch: StructureBatch, k: int) -> InferenceResult:
    """The `k` best assignments as `[rank × row, ...]`. Those that do not exist total `-inf`."""
    packed = _pack_rows(batch, batch.row_count)
    return packed.unpack_result(run_k_best(packed.rows, k))


def multiply_hessian(
    batch: StructureBatch, score_directions: Array, transition_directions: Array | None = None
) -> InferenceResult:
    """The derivatives of the marginals along directions of their shape. The totals are unset."""
    if batch.recurrence == "tree":
        products = tree_hessian.multiply_hessian(
            batch, score_directions, lambda rows: run_inference(rows, Semiring.LOG).marginals
        )
        return InferenceResult(np.empty(0), products.astype(batch.scores.dtype), None)
    packed = _pack_rows(batch, batch.row_count)
    directions = packed.pack_arrays(score_directions, transition_directions)

    def solve_chunk(program: CircuitProgram, chunk: slice, inputs: Array, *outputs: Array) -> None:
        arguments = inputs, packed.rows.lengths[chunk], join_inputs(*directions, chunk)
        totals, products = outputs[0][0], outputs[1][0]
        hessian.multiply_hessian(program.circuit, program.chart, *arguments, totals, products)

    return packed.unpack_result(map_chunks(packed.rows, 1, solve_chunk))


class _PackedRows(NamedTuple):
    """A batch's rows, flattened, with padding moved after the real positions."""

    batch: StructureBatch
    rows: FlatRows
    # For each row, the flat index in `batch` of each score or transition; None if none has moved
    score_order: Array | None
    transition_order: Array | None

    def pack_arrays(self, scores: Array, transitions: Array | None) -> tuple[Array, Array]:
        values = np.empty((1, 0)) if transitions is None else transitions
        return _gather_rows(scores, self.score_order), _gather_rows(values, self.transition_order)

    def unpack_result(self, result: InferenceResult) -> InferenceResult:
        totals, marginals, value_marginals = result
        transitions = self.batch.transitions
        marginals = _scatter_rows(marginals, self.score_order, self.batch.scores.shape[1:])
        if transitions is None:
            return InferenceResult(totals, marginals, None)
        shape = transitions.shape[1:]
        return InferenceResult(
            totals, marginals, _scatter_rows(value_marginals, self.transition_order, shape)
        )


def _pack_rows(batch: StructureBatch, row_count: int) -> _PackedRows:
    recurrence, options, _, scores, is_real, transitions = batch
    shape, step_count = scores.shape[1:], 1 if transitions is None else transitions.shape[1]
    scores = _repeat_rows(scores, row_count)
    if transitions is not None and len(transitions) > 1:
        transitions = _repeat_rows(transitions, row_count)
    program: CircuitProgram | TreeProgram
    if recurrence == "tree":
        program, full_length = TreeProgram(shape[0], bool(options[0])), shape[0]
    else:
        program = CircuitProgram(_build_circuit(recurrence, options, shape, step_count == 1))
        full_length = len(program.circuit.stages) - 2
    lengths, score_order, transition_order = np.full(row_count, full_length), None, None
    if is_real is not None and not is_real.all():
        is_real = _repeat_rows(is_real, row_count)
        lengths, masks = _measure_rows(recurrence, shape, is_real, full_length)
        score_order = _sort_positions(shape, masks)
        if step_count > 1 and transitions is not None:
            transition_order = _sort_positions(transitions.shape[1:], [is_real[:, :-1]])
        if recurrence == "projective tree":  # the arcs from padding must not affect the shifts
            scores = np.where(is_real[:, :, None], scores, -np.inf)
    values = np.empty((1, 0)) if transitions is None else transitions
    arrays = _gather_rows(scores, score_order), _gather_rows(values, transition_order)
    return _PackedRows(batch, FlatRows(program, lengths, *arrays), score_order, transition_order)


@lru_cache(maxsize=4)
def _build_circuit(
    recurrence: str, options: tuple[int, ...], shape: tuple[int, ...], is_shared: bool
) -> Circuit:
    match recurrence:
        case "chain":
            budget = options[0] if options else None
            return recurrences.build_chain_circuit(np.full(shape[0], shape[1]), is_shared, budget)
        case "categorical":
            return recurrences.build_chain_circuit(np.array(shape), is_shared, None)
        case "segmentation":
            return recurrences.build_segmentation_circuit(*shape)
        case "span tree":
            return recurrences.build_span_tree_circuit(shape[0])
        case "projective tree":
            return recurrences.build_projective_tree_circuit(shape[0], bool(options[0]))
        case "binary":
            return recurrences.build_dag_circuit(2, np.array([[0, 1, NO_SCORE], [0, 1, 0]]))
    layout = build_path_layout(options) if recurrence == "path" else build_alignment_layout(*shape)
    return recurrences.build_dag_circuit(int(layout[0]), get_dag_edges(layout))


def _measure_rows(
    recurrence: str, shape: tuple[int, ...], is_real: Array, full_length: int
) -> tuple[Array, list[Array]]:
    """Each row's length for its program, and the real indices of each leading axis of `shape`."""
    if recurrence in ("path", "categorical"):
        return full_length * is_real[:, 0], []
    if recurrence == "alignment":  # the nodes up to that of the last real cell
        masks = np.split(is_real, shape[:1], 1)
        heights, widths = masks[0].sum(1), masks[1].sum(1)
        return np.where(heights > 0, (heights - 1) * shape[1] + widths + 1, 0), masks
    return is_real.sum(1), [is_real] * (2 if recurrence in _SQUARE_RECURRENCES else 1)


def _sort_positions(shape: tuple[int, ...], masks: list[Array]) -> Array | None:
    """Flat indices as `[row, entry]` that move padding last, or None if it is there already."""
    if not any((mask[:, 1:] > mask[:, :-1]).any() for mask in masks):
        return None
    order = np.zeros((len(masks[0]), 1), np.int64)
    for axis, size in enumerate(shape):
        indices = (~masks[axis]).argsort(1, "stable") if axis < len(masks) else np.arange(size)
        order = (size * order[:, :, None] + indices[..., None, :]).reshape(len(order), -1)
    return order


def _repeat_rows(array: Array, row_count: int) -> Array:
    return array if len(array) == row_count else array[np.arange(row_count) % len(array)]


def _gather_rows(array: Array, order: Array | None) -> Array:
    rows = array.reshape(len(array), prod(array.shape[1:]))
    return rows if order is None else np.take_along_axis(rows, order, 1)


def _scatter_rows(rows: Array, order: Array | None, shape: tuple[int, ...]) -> Array:
    if order is not None:
        np.put_along_axis(rows, _repeat_rows(order, len(rows)), rows.copy(), 1)
    return rows.reshape(len(rows), *shape)
