"""Dynamic programs with a common interface, and the loop that runs one over many rows.

A row's inputs are its scores, its factor scores and a final 0, as float64. A program's methods take
those of some rows, and fill the outputs `totals` and `gradients`, which start as `-inf` and 0.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.backends.base import InferenceResult, Semiring
from structpred.backends.numba_backend import (
    best_trees,
    derivations,
    inside_outside,
    matrix_tree,
)
from structpred.backends.numba_backend.circuit import Circuit
from structpred.jit.random_numbers import create_random_state

_CHUNK_CELLS = 1 << 15  # rows are converted to float64 in chunks that fit a processor cache
_MIN_THREAD_CHUNKS = 2  # with fewer, starting a thread costs more than it saves


class CircuitProgram:
    """Any structure whose recurrence is a circuit. An instance serves one thread."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit, self.chart = circuit, inside_outside.allocate_chart(circuit)

    def duplicate(self) -> "CircuitProgram":
        return CircuitProgram(self.circuit)

    def compute_marginals(self, inputs: Array, lengths: Array, *outputs: Array) -> None:
        inside_outside.compute_marginals(self.circuit, self.chart, inputs, lengths, *outputs)

    def find_best(self, inputs: Array, lengths: Array, *outputs: Array) -> None:
        derivations.find_best(self.circuit, self.chart, inputs, lengths, *outputs)

    def find_k_best(self, inputs: Array, length: int, *outputs: Array) -> None:
        derivations.find_k_best(self.circuit, self.chart, inputs, length, *outputs)

    def draw_samples(self, inputs: Array, lengths: Array, *arguments: Array) -> None:
        derivations.draw_samples(self.circuit, self.chart, inputs, lengths, *arguments)


class TreeProgram:
    """Non-projective trees, whose total is a determinant. An instance serves one thread."""

    def __init__(self, size: int, is_single_root: bool) -> None:
        self.options = size, is_single_root
        self.elimination = matrix_tree.allocate_elimination(size, is_single_root)

    def duplicate(self) -> "TreeProgram":
        return TreeProgram(*self.options)

    def compute_marginals(self, inputs: Array, lengths: Array, *outputs: Array) -> None:
        matrix_tree.compute_marginals(self.elimination, inputs, lengths, *outputs)

    def find_best(self, inputs: Array, lengths: Array, *outputs: Array) -> None:
        best_trees.find_best(*self.options, inputs, lengths, *outputs)

    def find_k_best(self, inputs: Array, length: int, *outputs: Array) -> None:
        best_trees.find_k_best(*self.options, inputs, length, *outputs)

    def draw_samples(self, inputs: Array, lengths: Array, *arguments: Array) -> None:
        scratch = np.zeros((2, self.elimination.size), np.int64)
        matrix_tree.draw_samples(self.elimination, inputs, lengths, scratch, *arguments)


Program = CircuitProgram | TreeProgram


class FlatRows(NamedTuple):
    """Independent structures that share a program. The real positions of each come first."""

    program: Program
    lengths: Array  # [row]
    scores: Array  # [row, score]
    values: Array  # [row or 1, factor score]


def run_program(rows: FlatRows, semiring: Semiring, thread_count: int = 1) -> InferenceResult:
    """Compute marginals for `Semiring.LOG`, or the argmax for `Semiring.MAX`."""

    def solve_chunk(program: Program, chunk: slice, inputs: Array, *outputs: Array) -> None:
        solve_rows = program.find_best if semiring is Semiring.MAX else program.compute_marginals
        solve_rows(inputs, rows.lengths[chunk], outputs[0][0], outputs[1][0])

    return map_chunks(rows, 1, solve_chunk, thread_count)


def run_sampler(
    rows: FlatRows, sample_count: int, rng: np.random.Generator | None
) -> InferenceResult:
    """Return samples as `[sample × row, ...]`."""
    random_state = create_random_state(np.random.default_rng(rng))

    def draw_chunk(program: Program, chunk: slice, inputs: Array, *outputs: Array) -> None:
        totals, gradients = outputs
        program.draw_samples(inputs, rows.lengths[chunk], random_state, totals[0], gradients)
        totals[1:] = totals[0]

    return map_chunks(rows, sample_count, draw_chunk)


def run_k_best(rows: FlatRows, k: int) -> InferenceResult:
    """Return results as `[rank × row, ...]`. Those that do not exist total `-inf`."""

    def solve_chunk(program: Program, chunk: slice, inputs: Array, *outputs: Array) -> None:
        for row, length in enumerate(rows.lengths[chunk]):
            program.find_k_best(inputs[row], length, outputs[0][:, row], outputs[1][:, row])

    return map_chunks(rows, k, solve_chunk)


def join_inputs(scores: Array, values: Array, chunk: slice) -> Array:
    """The inputs of the rows in `chunk`."""
    scores, values = scores[chunk], values[chunk] if len(values) > 1 else values
    inputs = np.empty((len(scores), scores.shape[1] + values.shape[1] + 1))
    inputs[:, : scores.shape[1]], inputs[:, scores.shape[1] : -1], inputs[:, -1] = scores, values, 0
    return inputs


def map_chunks(
    rows: FlatRows, result_count: int, solve_chunk: Callable[..., None], thread_count: int = 1
) -> InferenceResult:
    """Call `solve_chunk(program, chunk, inputs, totals, gradients)`, and join its outputs.

    The gradients have the type of the scores, and the totals stay float64.
    """
    _, _, scores, values = rows
    (row_count, score_count), value_count = scores.shape, values.shape[1]
    totals = np.full((result_count, row_count), -np.inf)
    marginals = np.empty((result_count, row_count, score_count), scores.dtype)
    value_marginals = np.empty((result_count, row_count, value_count), scores.dtype)
    chunk_size = max(_CHUNK_CELLS // (result_count * (score_count + value_count + 1)), 1)
    starts = range(0, row_count, chunk_size)

    def solve_chunks(program: Program, chunk_starts: range) -> None:
        for start in chunk_starts:
            chunk = slice(start, start + chunk_size)
            inputs = join_inputs(scores, values, chunk)
            gradients = np.zeros((result_count, *inputs.shape))
            solve_chunk(program, chunk, inputs, totals[:, chunk], gradients)
            marginals[:, chunk] = gradients[..., :score_count]
            value_marginals[:, chunk] = gradients[..., score_count:-1]

    if (thread_count := min(thread_count, len(starts) // _MIN_THREAD_CHUNKS)) <= 1:
        solve_chunks(rows.program, starts)
    else:
        programs = [rows.program.duplicate() for _ in range(thread_count)]
        shares = [starts[thread::thread_count] for thread in range(thread_count)]
        with ThreadPoolExecutor(thread_count) as executor:
            list(executor.map(solve_chunks, programs, shares))
    if (is_invalid := np.isnan(totals)).any():
        marginals[is_invalid] = value_marginals[is_invalid] = np.nan
    return InferenceResult(
        totals.ravel(),
        marginals.reshape(totals.size, score_count),
        value_marginals.reshape(totals.size, value_count),
    )
