"""The recurrence of each structure, as a circuit over its flattened scores and transitions."""

import numpy as np

from structpred.arrays import Array
from structpred.backends.numba_backend.circuit import (
    NO_EXTENT,
    NO_MIRROR,
    ONE,
    Circuit,
    add_gate,
    add_leaf,
    add_shifted_leaf,
    allocate_circuit,
    end_stage,
    get_next_leaf,
)
from structpred.backends.numba_backend.semirings import make_constant
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation

_ONE_TERM = make_constant(1)


def build_chain_circuit(state_counts: Array, is_shared: bool, budget: int | None) -> Circuit:
    """The forward algorithm. If `is_shared`, all steps read the first transition matrix."""
    counts, level_count = state_counts.astype(np.int64), 1 if budget is None else budget + 1
    matrix_sizes = (counts[:-1] * counts[1:])[: 1 if is_shared else None]
    gate_count = int(counts.sum()) * level_count + len(counts)
    leaf_count, max_term_count = int(counts.sum() + matrix_sizes.sum()), int(counts.max())
    circuit = allocate_circuit(
        len(counts), leaf_count, gate_count, gate_count, max_term_count * level_count
    )
    _add_chain(circuit, counts, int(counts.sum()), is_shared, level_count, budget is not None)
    return circuit


@jit_kernel_without_allocation
def _add_chain(
    circuit: Circuit,
    state_counts: Array,
    matrix_source: int,
    is_shared: bool,
    level_count: int,
    has_budget: bool,
) -> None:
    """A position has a cell for each level and state. The level counts positions in state 0."""
    alpha, source = len(circuit.leaves), 0
    previous_alpha, previous_count, matrix = ONE, _ONE_TERM, ONE
    for position, count in enumerate(state_counts):
        if position == 1 or (position > 1 and not is_shared):
            matrix = _add_transposed_matrix(circuit, matrix_source, previous_count, count)
            matrix_source += previous_count * count
        emissions = get_next_leaf(circuit)
        for state in range(count):
            add_shifted_leaf(circuit, source + state, NO_EXTENT)
        for level in range(level_count):
            for state in range(count):
                previous_level = level - (has_budget and state == 0)
                is_reachable = previous_level == 0 or (previous_level > 0 and position > 0)
                left = previous_alpha + previous_level * previous_count * is_reachable
                right = matrix + state * previous_count
                target, term_count = alpha + level * count + state, previous_count * is_reachable
                add_gate(circuit, target, NO_MIRROR, left, right, term_count, emissions + state)
        root = alpha + level_count * count
        add_gate(circuit, root, NO_MIRROR, alpha, ONE, level_count * count, ONE)
        end_stage(circuit, root)
        previous_alpha, previous_count, alpha, source = alpha, count, root + 1, source + count


@jit_inline
def _add_transposed_matrix(circuit: Circuit, source: int, height: int, width: int) -> int:
    first_leaf = get_next_leaf(circuit)
    for column in range(width):
        for row in range(height):
            add_leaf(circuit, source + row * width + column)
    return first_leaf


def build_segmentation_circuit(length: int, max_length: int, label_count: int) -> Circuit:
    """The semi-Markov forward algorithm (Sarawagi and Cohen, 2004)."""
    window, gate_count = min(max_length, length), length * (2 * label_count + 1)
    leaf_count = (length * window + label_count) * label_count
    circuit = allocate_circuit(
        length, leaf_count, gate_count, gate_count, max(window, label_count), window - 1
    )
    _add_segmentation(circuit, length, max_length, label_count)
    return circuit


@jit_kernel_without_allocation
def _add_segmentation(circuit: Circuit, length: int, max_length: int, label_count: int) -> None:
    """`incoming[label, start]` sums the prefixes before a segment, and `alpha[label]` after one."""
    incoming = len(circuit.leaves)
    alpha, previous_alpha, previous_count, matrix = incoming + label_count * length, ONE, 1, ONE
    for end in range(length):
        if end == 1:
            source = length * max_length * label_count
            matrix = _add_transposed_matrix(circuit, source, label_count, label_count)
        for label in range(label_count):
            target, right = incoming + label * length + end, matrix + label * previous_count
            add_gate(circuit, target, NO_MIRROR, previous_alpha, right, previous_count, ONE)
        first_start = max(end + 1 - max_length, 0)
        for label in range(label_count):
            left, segments = incoming + label * length + first_start, get_next_leaf(circuit)
            for start in range(first_start, end + 1):
                source = (start * max_length + end - start) * label_count + label
                add_shifted_leaf(circuit, source, end - start)
            add_gate(circuit, alpha + label, NO_MIRROR, left, segments, end + 1 - first_start, ONE)
        root = alpha + label_count
        add_gate(circuit, root, NO_MIRROR, alpha, ONE, label_count, ONE)
        end_stage(circuit, root)
        previous_alpha, previous_count, alpha = alpha, label_count, root + 1


def build_span_tree_circuit(length: int) -> Circuit:
    """The inside algorithm of CKY."""
    span_count = length * (length + 1) // 2
    circuit = allocate_circuit(length, span_count, span_count, 2 * length**2, length)
    _add_span_tree(circuit, length)
    return circuit


@jit_kernel_without_allocation
def _add_span_tree(circuit: Circuit, length: int) -> None:
    """A span is stored as `by_start[start, end]` and as `by_end[end, start]`."""
    by_start = len(circuit.leaves)
    by_end = by_start + length * length
    for end in range(length):
        spans, row = get_next_leaf(circuit), by_end + end * length
        for start in range(end):
            add_leaf(circuit, start * length + end)
        token = add_shifted_leaf(circuit, end * length + end, NO_EXTENT)
        add_gate(circuit, by_start + end * length + end, row + end, ONE, ONE, _ONE_TERM, token)
        for start in range(end - 1, -1, -1):
            left, width = by_start + start * length + start, end - start
            add_gate(
                circuit, left + width, row + start, left, row + start + 1, width, spans + start
            )
        end_stage(circuit, by_start + end)


def build_projective_tree_circuit(node_count: int, is_single_root: bool) -> Circuit:
    """The inside algorithm of Eisner (1996)."""
    size = node_count**2
    circuit = allocate_circuit(node_count, size, 2 * size, 3 * size, node_count)
    _add_projective_tree(circuit, node_count, is_single_root)
    return circuit


@jit_kernel_without_allocation
def _add_projective_tree(circuit: Circuit, size: int, is_single_root: bool) -> None:
    """Items are `complete[head, end]`, its transpose `by_end`, and `incomplete[head, dependent]`.

    The leaves are `arcs[dependent, head]`, without the root as a dependent. The unused diagonal
    repeats the root's arc, since its score may be anything.
    """
    complete, arcs = len(circuit.leaves), get_next_leaf(circuit) - size
    by_end, incomplete = complete + size * size, complete + 2 * size * size
    for end in range(size):
        for head in range(size if end else 0):
            add_shifted_leaf(circuit, head * size + end if head != end else end, NO_EXTENT)
        diagonal = end * size + end
        add_gate(circuit, complete + diagonal, by_end + diagonal, ONE, ONE, _ONE_TERM, ONE)
        for start in range(end - 1, -1, -1):
            # The offsets of `[start, end]`, `[end, start]` and `[start, start]`
            upper, lower, corner = start * size + end, end * size + start, start * size + start
            left, right, width = complete + corner, complete + lower + 1, end - start
            split_count = _ONE_TERM if is_single_root and start == 0 else width
            add_gate(circuit, incomplete + upper, NO_MIRROR, left, right, split_count, arcs + lower)
            if start > 0:
                add_gate(circuit, incomplete + lower, NO_MIRROR, left, right, width, arcs + upper)
            left, right = incomplete + corner + 1, by_end + lower + 1
            add_gate(circuit, complete + upper, by_end + lower, left, right, width, ONE)
            if start > 0:
                left, right = by_end + corner, incomplete + lower
                add_gate(circuit, complete + lower, by_end + upper, left, right, width, ONE)
        end_stage(circuit, complete + end)


def build_dag_circuit(node_count: int, edges: Array) -> Circuit:
    """The forward algorithm from node 0, with a stage for each node.

    Args:
        node_count: The number of nodes, which are in topological order.
        edges: A row of tail, head and source for each edge. The source may be `NO_SCORE`.
    """
    edges = edges[edges[:, 1].argsort(kind="stable")].astype(np.int64)
    degrees, gate_count = np.bincount(edges[:, 1], minlength=node_count), node_count + len(edges)
    circuit = allocate_circuit(node_count, len(edges), gate_count, gate_count, int(degrees.max()))
    _add_dag(circuit, edges, degrees)
    return circuit


@jit_kernel_without_allocation
def _add_dag(circuit: Circuit, edges: Array, degrees: Array) -> None:
    """Each edge has a copy of its tail's cell, so that a node's predecessors are adjacent."""
    nodes, first_edge = len(circuit.leaves), 0
    tails = nodes + len(degrees)
    add_gate(circuit, nodes, NO_MIRROR, ONE, ONE, _ONE_TERM, ONE)
    end_stage(circuit, nodes)
    for node in range(1, len(degrees)):
        scores = get_next_leaf(circuit)
        for edge in range(first_edge, first_edge + degrees[node]):
            add_leaf(circuit, edges[edge, 2])
            add_gate(circuit, tails + edge, NO_MIRROR, nodes + edges[edge, 0], ONE, _ONE_TERM, ONE)
        add_gate(circuit, nodes + node, NO_MIRROR, tails + first_edge, scores, degrees[node], ONE)
        end_stage(circuit, nodes + node)
        first_edge += degrees[node]
