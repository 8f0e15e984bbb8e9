"""The joint table of a bucket, formed one block at a time.

A block has a row for each state of the bucket's variable, and a column for each joint state of the
message's last (inner) variables.
"""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import (
    cast_unsigned,
    jit_inline,
    jit_kernel_without_allocation,
    jit_vectorized,
)
from structpred.solvers.elimination.bucket_tree import BucketTree

BLOCK_CELLS = 2048  # three blocks fit the L1 cache, roughly
MIN_COLUMNS = 8


class Operands(NamedTuple):
    """The scores of a bucket tree, or the gradient with respect to them."""

    unary: Array
    tables: Array
    messages: Array
    unary_starts: Array  # for each bucket
    starts: Array  # for each operand: its offset in `tables` or in `messages`


class BlockWorkspace(NamedTuple):
    states: Array  # for each variable: its state in the current block; 0 outside any bucket
    strides: Array  # for each variable: its stride in the current operand; otherwise 0
    # The inputs that depend on outer variables: operand, row stride, whether contiguous
    outer_inputs: Array
    column_offsets: Array  # for each of those, and each column
    inner_sum: Array  # the block of the other inputs, which is the same for the whole bucket
    inner_gradient: Array
    block: Array
    maxima: Array  # for each column
    totals: Array
    cursor: Array  # the position in the sequence of buckets, and the block within that bucket


class BlockLayout(NamedTuple):
    variable: int
    row_count: int
    column_count: int
    # Offsets in `scope_variables`: the message's outer variables, then its inner variables
    outer_start: int
    inner_start: int
    inner_stop: int


@jit_inline
def compute_layout(tree: BucketTree, bucket: int) -> BlockLayout:
    message, v = tree.table_count + bucket, tree.variables[bucket]
    start, stop = tree.scope_offsets[message], tree.scope_offsets[message + 1]
    row_count, column_count, inner_start = tree.state_counts[v], 1, stop
    while inner_start > start:
        widened = column_count * tree.state_counts[tree.scope_variables[inner_start - 1]]
        if column_count >= MIN_COLUMNS and widened * row_count > BLOCK_CELLS:
            break
        column_count, inner_start = widened, inner_start - 1
    return BlockLayout(v, row_count, column_count, start, inner_start, stop)


@jit_kernel_without_allocation
def measure_workspace(tree: BucketTree) -> tuple[int, int, int]:
    """Return the most inputs, column offsets and block cells that a bucket needs."""
    max_inputs = max_offsets = max_cells = 1
    for bucket in range(len(tree.variables)):
        layout = compute_layout(tree, bucket)
        input_count = 1
        if layout.inner_start > layout.outer_start:
            input_count += tree.input_offsets[bucket + 1] - tree.input_offsets[bucket]
        max_inputs = max(max_inputs, input_count)
        max_offsets = max(max_offsets, input_count * layout.column_count)
        max_cells = max(max_cells, layout.row_count * layout.column_count)
    return max_inputs, max_offsets, max_cells


def create_workspace(tree: BucketTree) -> BlockWorkspace:
    max_inputs, max_offsets, max_cells = measure_workspace(tree)
    states, strides = np.zeros((2, len(tree.state_counts)), np.int64)
    inner_sum, inner_gradient, block, maxima, totals = np.zeros((5, max_cells))
    return BlockWorkspace(
        states,
        strides,
        np.empty((max_inputs, 3), np.int64),
        np.empty(max_offsets, np.uint32),
        inner_sum,
        inner_gradient,
        block,
        maxima,
        totals,
        np.zeros(2, np.int64),
    )


@jit_inline
def compute_cell(tree: BucketTree, operand: int, states: Array) -> int:
    cell = 0
    for index in range(tree.scope_offsets[operand], tree.scope_offsets[operand + 1]):
        u = tree.scope_variables[index]
        cell = cell * tree.state_counts[u] + states[u]
    return cell


@jit_inline
def get_operand_score(tree: BucketTree, scores: Operands, operand: int, states: Array) -> float:
    source = scores.tables if operand < tree.table_count else scores.messages
    return source[scores.starts[operand] + compute_cell(tree, operand, states)]


@jit_inline
def index_operand(
    tree: BucketTree, layout: BlockLayout, operand: int, strides: Array, offsets: Array
) -> tuple[int, bool, bool]:
    """Write each column's offset in `operand`.

    Return its row stride, whether the columns are contiguous, and whether it has outer variables.
    """
    scopes, counts = tree.scope_variables, tree.state_counts
    start, stop, size = tree.scope_offsets[operand], tree.scope_offsets[operand + 1], 1
    for index in range(stop - 1, start - 1, -1):
        strides[scopes[index]] = size
        size *= counts[scopes[index]]
    row_stride, covered_size = strides[layout.variable], layout.row_count
    offsets[0], width, is_contiguous = 0, 1, True
    for index in range(layout.inner_stop - 1, layout.inner_start - 1, -1):
        count, stride = counts[scopes[index]], strides[scopes[index]]
        is_contiguous &= stride == width
        covered_size *= count if stride else 1
        for state in range(1, count):
            for column in range(width):
                offset = offsets[cast_unsigned(column)] + state * stride
                offsets[cast_unsigned(state * width + column)] = offset
        width *= count
    for index in range(start, stop):
        strides[scopes[index]] = 0
    return row_stride, is_contiguous, covered_size < size


@jit_vectorized
def compute_sum(values: Array) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total


@jit_inline
def _gather_block(
    block: Array, source: Array, offsets: Array, row_count: int, stride: int, is_contiguous: bool
) -> None:
    """Add an operand's scores to `block`."""
    width = len(offsets)
    for row in range(row_count):
        target, scores = block[row * width :], source[row * stride :]
        if is_contiguous:
            for column in range(width):
                target[column] += scores[column]
        elif offsets[-1] == 0:
            score = scores[0]
            for column in range(width):
                target[column] += score
        else:
            for column in range(width):
                target[column] += scores[offsets[column]]


@jit_inline
def scatter_block(
    block: Array, gradient: Array, offsets: Array, row_count: int, stride: int, is_contiguous: bool
) -> None:
    """Add `block` to an operand's gradient: the transpose of `_gather_block`."""
    width = len(offsets)
    for row in range(row_count):
        source, target = block[row * width : (row + 1) * width], gradient[row * stride :]
        if is_contiguous:
            for column in range(width):
                target[column] += source[column]
        elif offsets[-1] == 0:
            target[0] += compute_sum(source)
        else:
            for column in range(width):
                target[offsets[column]] += source[column]


@jit_inline
def prepare_bucket(
    tree: BucketTree, layout: BlockLayout, bucket: int, scores: Operands, work: BlockWorkspace
) -> int:
    """Fill `work.inner_sum` and list the outer inputs. Return their number."""
    width, outer_count = layout.column_count, 0
    for row in range(layout.row_count):
        score, target = (
            scores.unary[scores.unary_starts[bucket] + row],
            work.inner_sum[row * width :],
        )
        for column in range(width):
            target[column] = score
    for index in range(tree.input_offsets[bucket], tree.input_offsets[bucket + 1]):
        operand = tree.inputs[index]
        offsets = work.column_offsets[outer_count * width : (outer_count + 1) * width]
        stride, is_contiguous, is_outer = index_operand(
            tree, layout, operand, work.strides, offsets
        )
        if is_outer:
            record = work.outer_inputs[outer_count]
            record[0], record[1], record[2] = operand, stride, is_contiguous
            outer_count += 1
        else:
            source = scores.tables if operand < tree.table_count else scores.messages
            source = source[scores.starts[operand] :]
            _gather_block(work.inner_sum, source, offsets, layout.row_count, stride, is_contiguous)
    return outer_count


@jit_inline
def set_outer_states(
    tree: BucketTree, layout: BlockLayout, block_index: int, states: Array
) -> None:
    for index in range(layout.inner_start - 1, layout.outer_start - 1, -1):
        u = tree.scope_variables[index]
        quotient = cast_unsigned(block_index) // cast_unsigned(tree.state_counts[u])
        states[u] = block_index - quotient * tree.state_counts[u]
        block_index = quotient


@jit_inline
def form_block(
    tree: BucketTree, layout: BlockLayout, outer_count: int, scores: Operands, work: BlockWorkspace
) -> None:
    """Fill `work.block` and `work.maxima`, at the outer states in `work.states`."""
    width, block, maxima = layout.column_count, work.block, work.maxima
    for cell in range(layout.row_count * width):
        block[cell] = work.inner_sum[cell]
    for index in range(outer_count):
        record = work.outer_inputs[index]
        source = scores.tables if record[0] < tree.table_count else scores.messages
        source = source[scores.starts[record[0]] + compute_cell(tree, record[0], work.states) :]
        offsets = work.column_offsets[index * width : (index + 1) * width]
        _gather_block(block, source, offsets, layout.row_count, record[1], record[2] != 0)
    for column in range(width):
        maxima[column] = block[column]
    for row in range(1, layout.row_count):
        source = block[row * width :]
        for column in range(width):
            score, maximum = source[column], maxima[column]
            maxima[column] = score if score > maximum else maximum
