"""The symbolic phase of elimination: which operands each bucket combines, and over what scope."""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation
from structpred.problem.categorical import CategoricalModel

NO_PARENT = -1


class BucketTree(NamedTuple):
    """A forest of buckets, each of which eliminates one variable and precedes its parent.

    Bucket `b` sums its variable's unary scores and its input operands, and outputs the message
    that is operand `table_count + b`. The other operands are the model's tables. A message's scope
    is in elimination order, and omits variables with one state.
    """

    state_counts: Array
    table_count: int
    # For each operand
    scope_offsets: Array
    scope_variables: Array
    # For each bucket
    variables: Array
    parents: Array
    message_sizes: Array
    input_offsets: Array
    inputs: Array

    @property
    def bucket_cells(self) -> Array:
        return self.message_sizes * self.state_counts[self.variables]


def build_bucket_tree(model: CategoricalModel, order: Array, max_cells: float) -> BucketTree:
    """Build the tree of `order`, splitting a bucket of over `max_cells` cells into mini-buckets.

    Each mini-bucket eliminates its own copy of the variable (Dechter and Rish, 2003).
    """
    state_counts, table_count = model.state_counts, len(model.table_starts)
    variable_count, edge_count = len(state_counts), len(model.scope_variables)
    capacity = variable_count + edge_count
    max_width = max(int(max_cells).bit_length(), np.diff(model.scope_offsets).max(initial=0))
    scope_offsets = np.empty(table_count + capacity + 1, np.int64)
    scope_variables = np.empty(edge_count + capacity * min(max_width, variable_count), np.int64)
    scope_offsets[: table_count + 1] = model.scope_offsets
    scope_variables[:edge_count] = model.scope_variables
    variables, parents, sizes, input_offsets = np.zeros((4, capacity + 1), np.int64)
    inputs, next_operands = np.empty((2, table_count + capacity), np.int64)
    tree = BucketTree(
        state_counts,
        table_count,
        scope_offsets,
        scope_variables,
        variables,
        parents,
        sizes,
        input_offsets,
        inputs,
    )
    ranks, first_operands, marks = np.full((3, variable_count), -1)
    ranks[order] = np.arange(variable_count)
    ranks[state_counts == 1] += variable_count
    count = _fill_tree(tree, order, float(max_cells), ranks, first_operands, next_operands, marks)
    return tree._replace(
        variables=variables[:count],
        parents=parents[:count],
        message_sizes=sizes[:count],
        input_offsets=input_offsets[: count + 1],
    )


@jit_inline
def _count_new_cells(tree: BucketTree, operand: int, marks: Array, bucket: int) -> float:
    """Return the factor by which `operand` enlarges `bucket`, whose variables are marked."""
    growth = 1.0
    for index in range(tree.scope_offsets[operand], tree.scope_offsets[operand + 1]):
        if marks[tree.scope_variables[index]] != bucket:
            growth *= tree.state_counts[tree.scope_variables[index]]
    return growth


@jit_inline
def _add_input(tree: BucketTree, operand: int, ranks: Array, marks: Array, bucket: int) -> None:
    """Add `operand` to `bucket`, and insert its variables into the sorted scope of the message."""
    offsets, scopes, message = tree.scope_offsets, tree.scope_variables, tree.table_count + bucket
    for index in range(offsets[operand], offsets[operand + 1]):
        u = scopes[index]
        if marks[u] != bucket and tree.state_counts[u] > 1:
            marks[u], position = bucket, offsets[message + 1]
            while position > offsets[message] and ranks[scopes[position - 1]] > ranks[u]:
                scopes[position] = scopes[position - 1]
                position -= 1
            scopes[position] = u
            offsets[message + 1] += 1
            tree.message_sizes[bucket] *= tree.state_counts[u]
    tree.inputs[tree.input_offsets[bucket + 1]] = operand
    tree.input_offsets[bucket + 1] += 1
    if operand >= tree.table_count:
        tree.parents[operand - tree.table_count] = bucket


@jit_kernel_without_allocation
def _fill_tree(
    tree: BucketTree,
    order: Array,
    max_cells: float,
    ranks: Array,
    first_operands: Array,
    next_operands: Array,
    marks: Array,
) -> int:
    """Return the bucket count. An operand waits in the linked list of its first variable."""
    offsets, scopes = tree.scope_offsets, tree.scope_variables
    for table in range(tree.table_count):
        v = scopes[offsets[table]]
        for index in range(offsets[table], offsets[table + 1]):
            if ranks[scopes[index]] < ranks[v]:
                v = scopes[index]
        next_operands[table], first_operands[v] = first_operands[v], table
    bucket = 0
    for v in order:
        while True:
            message = tree.table_count + bucket
            tree.variables[bucket], tree.parents[bucket] = v, NO_PARENT
            tree.message_sizes[bucket], marks[v] = 1, bucket
            offsets[message + 1] = offsets[message]
            tree.input_offsets[bucket + 1] = tree.input_offsets[bucket]
            operand, previous = first_operands[v], -1
            while operand >= 0:
                size, growth = (
                    tree.message_sizes[bucket],
                    _count_new_cells(tree, operand, marks, bucket),
                )
                if size == 1 or growth == 1 or growth * size * tree.state_counts[v] <= max_cells:
                    _add_input(tree, operand, ranks, marks, bucket)
                    if previous < 0:
                        first_operands[v] = next_operands[operand]
                    else:
                        next_operands[previous] = next_operands[operand]
                else:
                    previous = operand
                operand = next_operands[operand]
            if offsets[message + 1] > offsets[message]:
                u = scopes[offsets[message]]
                next_operands[message], first_operands[u] = first_operands[u], message
            bucket += 1
            if first_operands[v] < 0:
                break
    return bucket
