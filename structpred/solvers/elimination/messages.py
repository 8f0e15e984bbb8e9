"""The numeric phase of elimination: messages, their gradients, and traceback.

A bucket at temperature `T` outputs `T log Σ exp(score / T)`. That is the max semiring at 0, the
log semiring at 1, and a weighted mini-bucket in between.
"""

import sys

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import (
    jit_inline,
    jit_kernel_without_allocation,
)
from structpred.jit.elementary import compute_exp, compute_log
from structpred.solvers.elimination.blocks import (
    BlockLayout,
    BlockWorkspace,
    Operands,
    compute_cell,
    compute_layout,
    compute_sum,
    form_block,
    get_operand_score,
    index_operand,
    prepare_bucket,
    scatter_block,
    set_outer_states,
)
from structpred.solvers.elimination.bucket_tree import BucketTree

_LOWEST = -sys.float_info.max  # as a maximum, it keeps `-inf - maximum` from being NaN
_BUCKET_OVERHEAD_CELLS = 150


@jit_inline
def _exponentiate_block(layout: BlockLayout, temperature: float, work: BlockWorkspace) -> None:
    """Turn each column of the block into unnormalised probabilities, and fill `work.totals`."""
    width, maxima, totals, scale = layout.column_count, work.maxima, work.totals, 1 / temperature
    for column in range(width):
        totals[column] = 0.0
    for row in range(layout.row_count):
        values = work.block[row * width :]
        for column in range(width):
            maximum = maxima[column] if maxima[column] > _LOWEST else _LOWEST
            values[column] = weight = compute_exp((values[column] - maximum) * scale)
            totals[column] += weight


@jit_inline
def _write_message(
    layout: BlockLayout, temperature: float, work: BlockWorkspace, message: Array
) -> None:
    maxima, totals = work.maxima, work.totals
    if temperature > 0:
        for column in range(layout.column_count):
            message[column] = maxima[column] + temperature * compute_log(totals[column])
    else:
        for column in range(layout.column_count):
            message[column] = maxima[column]


@jit_inline
def _backpropagate_block(
    tree: BucketTree,
    layout: BlockLayout,
    outer_count: int,
    message_gradient: Array,
    gradient: Operands,
    work: BlockWorkspace,
) -> None:
    """Add the block's joint marginals to the outer inputs' gradients and to the inner gradient."""
    width, totals = layout.column_count, work.totals
    for column in range(width):
        totals[column] = message_gradient[column] / totals[column] if totals[column] > 0 else 0.0
    for row in range(layout.row_count):
        values, inner_gradient = work.block[row * width :], work.inner_gradient[row * width :]
        for column in range(width):
            values[column] *= totals[column]
            inner_gradient[column] += values[column]
    for index in range(outer_count):
        record = work.outer_inputs[index]
        target = gradient.tables if record[0] < tree.table_count else gradient.messages
        target = target[gradient.starts[record[0]] + compute_cell(tree, record[0], work.states) :]
        offsets = work.column_offsets[index * width : (index + 1) * width]
        scatter_block(work.block, target, offsets, layout.row_count, record[1], record[2] != 0)


@jit_inline
def _flush_inner_gradient(
    tree: BucketTree, layout: BlockLayout, bucket: int, gradient: Operands, work: BlockWorkspace
) -> None:
    width = layout.column_count
    offsets = work.column_offsets[:width]
    for row in range(layout.row_count):
        marginal = compute_sum(work.inner_gradient[row * width : (row + 1) * width])
        gradient.unary[gradient.unary_starts[bucket] + row] += marginal
    for index in range(tree.input_offsets[bucket], tree.input_offsets[bucket + 1]):
        operand = tree.inputs[index]
        stride, is_contiguous, is_outer = index_operand(
            tree, layout, operand, work.strides, offsets
        )
        if not is_outer:
            target = gradient.tables if operand < tree.table_count else gradient.messages
            target = target[gradient.starts[operand] :]
            scatter_block(
                work.inner_gradient, target, offsets, layout.row_count, stride, is_contiguous
            )
    for cell in range(layout.row_count * width):
        work.inner_gradient[cell] = 0.0


@jit_inline
def _clear_child_gradients(tree: BucketTree, bucket: int, gradient: Operands) -> None:
    for index in range(tree.input_offsets[bucket], tree.input_offsets[bucket + 1]):
        operand = tree.inputs[index]
        if operand >= tree.table_count:
            target = gradient.messages[gradient.starts[operand] :]
            for cell in range(tree.message_sizes[operand - tree.table_count]):
                target[cell] = 0.0


@jit_kernel_without_allocation
def process_buckets(
    tree: BucketTree,
    buckets: Array,
    temperatures: Array,
    scores: Operands,
    gradient: Operands | None,
    work: BlockWorkspace,
    cell_limit: float,
) -> int:
    """Compute the messages of `buckets` or, given `gradient`, backpropagate through them.

    It resumes at `work.cursor`, and returns its cell count once that has reached `cell_limit`.
    """
    cursor, cell_count = work.cursor, 0
    while cursor[0] < len(buckets) and cell_count < cell_limit:
        bucket = buckets[cursor[0]]
        layout, message = compute_layout(tree, bucket), tree.table_count + bucket
        width, temperature = layout.column_count, temperatures[bucket]
        outer_count = prepare_bucket(tree, layout, bucket, scores, work)
        input_count = tree.input_offsets[bucket + 1] - tree.input_offsets[bucket]
        cell_count += _BUCKET_OVERHEAD_CELLS + input_count * (layout.row_count * width + 40) // 2
        if gradient is not None and cursor[1] == 0:
            _clear_child_gradients(tree, bucket, gradient)
        while True:
            set_outer_states(tree, layout, cursor[1], work.states)
            form_block(tree, layout, outer_count, scores, work)
            if temperature > 0:
                _exponentiate_block(layout, temperature, work)
            if gradient is None:
                output = scores.messages[scores.starts[message] + cursor[1] * width :]
                _write_message(layout, temperature, work, output)
            else:
                output = gradient.messages[gradient.starts[message] + cursor[1] * width :]
                _backpropagate_block(tree, layout, outer_count, output, gradient, work)
            cursor[1] += 1
            cell_count += layout.row_count * width
            if cursor[1] * width == tree.message_sizes[bucket]:
                cursor[0], cursor[1] = cursor[0] + 1, 0
            if cursor[1] == 0 or cell_count >= cell_limit:
                break
        for index in range(layout.outer_start, layout.inner_start):
            work.states[tree.scope_variables[index]] = 0
        if gradient is not None:
            _flush_inner_gradient(tree, layout, bucket, gradient, work)
    return cell_count


@jit_kernel_without_allocation
def trace_back(
    tree: BucketTree, buckets: Array, scores: Operands, noise: Array, assignments: Array
) -> None:
    """Give each bucket's variable its best state, given the states of the later variables.

    `noise` has a score to add for each row of `assignments` and each state of each bucket. With
    Gumbel noise and messages at temperature 1, the assignments are exact samples.
    """
    for row in range(len(assignments)):
        states, column = assignments[row], 0
        for bucket in buckets:
            v, best_state, best_score = tree.variables[bucket], 0, -np.inf
            for state in range(tree.state_counts[v]):
                states[v], score = state, scores.unary[scores.unary_starts[bucket] + state]
                for index in range(tree.input_offsets[bucket], tree.input_offsets[bucket + 1]):
                    score += get_operand_score(tree, scores, tree.inputs[index], states)
                score, column = score + noise[row, column], column + 1
                if score > best_score:
                    best_state, best_score = state, score
            states[v] = best_state
