"""Non-projective trees: the matrix-tree theorem, by elimination without subtraction.

The recurrence is that of `torch_backend/arborescence.py`. Nodes are eliminated from the last to
node 1, so the remaining graph is always a leading submatrix. An entry is final once its head or its
dependent is eliminated, and the backward pass and the sampler read only final entries.
"""

import math
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.backends.numba_backend.semirings import (
    LOG,
    REAL,
    convert_to_log,
    draw_term,
    find_maximum,
    get_zero,
    multiply,
    normalize_terms,
)
from structpred.jit.decorators import cast_unsigned, jit_inline, jit_kernel_without_allocation
from structpred.jit.simd import (
    LANE_COUNT,
    Vector,
    broadcast_scalar,
    compute_minimum,
    exponentiate_lanes,
    keep_lanes,
    load_vector,
    store_vector,
    sum_lanes,
)

# If the pivots below 1 have a smaller product, weights that underflowed could matter.
_MIN_PIVOT_PRODUCT = 1e-200
_NEGLIGIBLE_LOG_RATIO = -40.0


class Elimination(NamedTuple):
    """The memory for one row. Matrices are `[dependent, head]`, with nodes in the order `nodes`."""

    size: int  # of a row's padded score matrix
    is_single_root: bool
    nodes: Array
    arcs: Array  # the weights before elimination
    weights: Array
    adjoints: Array  # each final entry's flow, divided by its weight
    pivots: Array
    shares: Array  # one node's incoming weights, divided by its pivot
    terms: Array


def allocate_elimination(size: int, is_single_root: bool) -> Elimination:
    width = -(-size // LANE_COUNT) * LANE_COUNT
    matrices, vectors = np.zeros((3, size, width)), np.zeros((3, width))
    return Elimination(size, is_single_root, np.arange(size, dtype=np.uint32), *matrices, *vectors)


@jit_kernel_without_allocation
def compute_marginals(
    state: Elimination, inputs: Array, lengths: Array, totals: Array, gradients: Array
) -> None:
    """Write each row's log-partition and marginals."""
    for row, length in enumerate(lengths):
        totals[row], semiring = _compute_total(state, inputs[row], length)
        if totals[row] > -np.inf:
            for node in range(1, length):
                _undo_elimination(state, semiring, node)
            _write_marginals(state, semiring, length, gradients[row])


@jit_kernel_without_allocation
def _compute_total(state: Elimination, scores: Array, length: int) -> tuple[float, int]:
    """Eliminate all nodes. Return the log-partition, and the semiring that was sufficient."""
    total, semiring = 0.0, REAL
    for semiring in range(REAL, LOG + 1):
        total, pivot_product = _load_arcs(state, semiring, scores, length), 1.0
        for node in range(length - 1 if total > -np.inf else 0, 0, -1):
            if semiring == LOG and state.is_single_root:
                _swap_nodes(state, _find_largest_pivot(state, node), node, length)
            pivot = _eliminate_node(state, semiring, node)
            total += convert_to_log(semiring, pivot)
            pivot_product *= min(pivot, 1.0) if semiring == REAL else 1.0
            if total == -np.inf or pivot_product < _MIN_PIVOT_PRODUCT:
                break
        if pivot_product >= _MIN_PIVOT_PRODUCT:
            break
    return total, semiring


@jit_inline
def _load_arcs(state: Elimination, semiring: int, scores: Array, length: int) -> float:
    """Shift each dependent's best score to 0. Return the sum of the shifts, or NaN if invalid."""
    total, is_valid = 0.0, True
    for dependent in range(1, length):
        arcs, state.nodes[dependent] = state.arcs[dependent], dependent
        for head in range(cast_unsigned(length)):
            score = scores[cast_unsigned(head * state.size + dependent)]
            arcs[head] = -np.inf if head == dependent else score
            is_valid &= arcs[head] < np.inf
        shift = find_maximum(arcs, length)
        total += shift
        for head in range(0, length, LANE_COUNT):
            weights = load_vector(arcs, head) + broadcast_scalar(-shift)
            weights = keep_lanes(weights, length - head, -np.inf)
            weights = exponentiate_lanes(weights) if semiring == REAL else weights
            store_vector(arcs, head, weights)
            store_vector(state.weights[dependent], head, weights)
            store_vector(state.adjoints[dependent], head, broadcast_scalar(get_zero(semiring)))
    return total if is_valid else np.nan


@jit_inline
def _find_largest_pivot(state: Elimination, last: int) -> int:
    """The remaining node with the best arc from another that is not the root."""
    best_node, best_weight = last, -np.inf
    for dependent in range(1, last + 1):
        for head in range(1, last + 1):
            if head != dependent and state.weights[dependent, head] > best_weight:
                best_node, best_weight = dependent, state.weights[dependent, head]
    return best_node


@jit_inline
def _swap_nodes(state: Elimination, a: int, b: int, length: int) -> None:
    state.nodes[a], state.nodes[b] = state.nodes[b], state.nodes[a]
    for matrix in (state.arcs, state.weights):
        for other in range(length):
            matrix[a, other], matrix[b, other] = matrix[b, other], matrix[a, other]
        for other in range(length):
            matrix[other, a], matrix[other, b] = matrix[other, b], matrix[other, a]


@jit_inline
def _load_pivot_terms(state: Elimination, semiring: int, node: int) -> None:
    """Copy to `terms` the weights that sum to a node's pivot."""
    for head in range(0, node, LANE_COUNT):
        store_vector(state.terms, head, load_vector(state.weights[node], head))
    if state.is_single_root and node > 1:
        state.terms[0] = get_zero(semiring)


@jit_inline
def _load_shares(state: Elimination, semiring: int, node: int) -> None:
    inverse = broadcast_scalar(_invert(semiring, state.pivots[node]))
    for head in range(0, node, LANE_COUNT):
        shares = multiply(semiring, load_vector(state.weights[node], head), inverse)
        store_vector(state.shares, head, keep_lanes(shares, node - head, get_zero(semiring)))


@jit_inline
def _invert(semiring: int, value: float) -> float:
    return 1 / value if semiring == REAL else -value


@jit_inline
def _convert_to_probabilities(semiring: int, values: Vector) -> Vector:
    if semiring == REAL:
        return values
    return exponentiate_lanes(compute_minimum(broadcast_scalar(0.0), values))


@jit_inline
def _eliminate_node(state: Elimination, semiring: int, node: int) -> float:
    """Reroute the arcs from `node` to its heads, and return its pivot."""
    _load_pivot_terms(state, semiring, node)
    state.pivots[node] = normalize_terms(semiring, state.terms, node)
    _load_shares(state, semiring, node)
    for dependent in range(1, node):
        weights = state.weights[cast_unsigned(dependent)]
        outgoing = weights[cast_unsigned(node)]
        if semiring == REAL:
            for head in range(0, node, LANE_COUNT):
                rerouted = load_vector(state.shares, head) * broadcast_scalar(outgoing)
                store_vector(weights, head, load_vector(weights, head) + rerouted)
        elif outgoing > -np.inf:
            for head in range(node):
                weights[head] = _add_logarithms(weights[head], state.shares[head] + outgoing)
    return state.pivots[node]


@jit_inline
def _add_logarithms(left: float, right: float) -> float:
    maximum, ratio = max(left, right), -abs(left - right)
    return maximum + math.log1p(math.exp(ratio)) if ratio > _NEGLIGIBLE_LOG_RATIO else maximum


@jit_inline
def _undo_elimination(state: Elimination, semiring: int, node: int) -> None:
    """Fill the adjoints of the arcs from and to `node`, given those of the nodes before it."""
    inflows, through_flow = state.adjoints[0], 0.0  # the root has no incoming arcs to store there
    _load_shares(state, semiring, node)
    for head in range(0, node, LANE_COUNT):
        store_vector(inflows, head, broadcast_scalar(0.0))
    for dependent in range(1, node):
        adjoints, totals = state.adjoints[cast_unsigned(dependent)], broadcast_scalar(0.0)
        outgoing = state.weights[cast_unsigned(dependent), cast_unsigned(node)]
        for head in range(0, node, LANE_COUNT):
            flows = multiply(semiring, load_vector(state.shares, head), broadcast_scalar(outgoing))
            flows = multiply(semiring, flows, load_vector(adjoints, head))
            flows = _convert_to_probabilities(semiring, flows)
            store_vector(inflows, head, load_vector(inflows, head) + flows)
            totals = totals + flows
        through_flow += sum_lanes(totals)
        adjoints[cast_unsigned(node)] = _divide_flow(semiring, sum_lanes(totals), outgoing)
    _load_pivot_terms(state, semiring, node)
    normalize_terms(semiring, state.terms, node)
    adjoints, weights = state.adjoints[node], state.weights[node]
    for head in range(cast_unsigned(node)):
        flow = inflows[head] + state.terms[head] * (1 - through_flow)
        adjoints[head] = _divide_flow(semiring, flow, weights[head])


@jit_inline
def _divide_flow(semiring: int, flow: float, weight: float) -> float:
    """The real `flow` over `weight`, in the semiring. Rounding may have made `flow` negative."""
    if not flow > 0:
        return get_zero(semiring)
    return flow / weight if semiring == REAL else math.log(flow) - weight


@jit_inline
def _write_marginals(state: Elimination, semiring: int, length: int, marginals: Array) -> None:
    for dependent in range(1, length):
        adjoints, arcs = state.adjoints[dependent], state.arcs[dependent]
        for head in range(0, length, LANE_COUNT):
            flows = multiply(semiring, load_vector(adjoints, head), load_vector(arcs, head))
            store_vector(state.terms, head, _convert_to_probabilities(semiring, flows))
        for head in range(cast_unsigned(length)):
            index = state.nodes[head] * state.size + state.nodes[dependent]
            marginals[cast_unsigned(index)] = state.terms[head]


@jit_kernel_without_allocation
def draw_samples(
    state: Elimination,
    inputs: Array,
    lengths: Array,
    scratch: Array,
    random_state: Array,
    totals: Array,
    gradients: Array,
) -> None:
    """Write each row's log-partition, and samples as `gradients[sample, row]`.

    `scratch` holds integers of shape `[2, size]`.
    """
    heads, detours = scratch[0], scratch[1]
    for row, length in enumerate(lengths):
        totals[row], semiring = _compute_total(state, inputs[row], length)
        for sample in range(len(gradients) if totals[row] > -np.inf else 0):
            for node in range(1, length):
                _insert_node(state, semiring, node, heads, detours, random_state)
                for dependent in range(1, node + 1):
                    if detours[dependent] == node:
                        arc = dependent, heads[dependent]
                        detours[dependent] = _draw_detour(
                            state, semiring, arc, length, random_state
                        )
            for node in range(1, length):
                index = state.nodes[heads[node]] * state.size + state.nodes[node]
                gradients[sample, row, index] = 1.0


@jit_inline
def _insert_node(
    state: Elimination, semiring: int, node: int, heads: Array, detours: Array, random_state: Array
) -> None:
    """Extend a tree over the nodes before `node`. It takes the arcs that were rerouted through it.

    `detours` holds, for each node's arc, the last eliminated node that it was rerouted through.
    """
    for dependent in range(1, node):
        heads[dependent] = node if detours[dependent] == node else heads[dependent]
    state.terms[0] = state.weights[node, 0]
    for head in range(1, node):
        ancestor = head
        while 0 < ancestor < node:
            ancestor = heads[ancestor]
        # A descendant of `node` would close a cycle.
        state.terms[head] = state.weights[node, head] if ancestor == 0 else get_zero(semiring)
        if state.is_single_root and ancestor == 0:
            state.terms[0] = get_zero(semiring)
    heads[node], detours[node] = draw_term(semiring, state.terms, node, random_state), node


@jit_inline
def _draw_detour(
    state: Elimination, semiring: int, arc: tuple[int, int], length: int, random_state: Array
) -> int:
    """Draw the node whose elimination contributed an arc's weight, or 0 for the original arc."""
    dependent, head = arc
    last, state.terms[0] = max(dependent, head), state.arcs[dependent, head]
    for node in range(last + 1, length):
        share = multiply(semiring, state.weights[node, head], _invert(semiring, state.pivots[node]))
        state.terms[node - last] = multiply(semiring, share, state.weights[dependent, node])
    offset = draw_term(semiring, state.terms, length - last, random_state)
    return last + offset if offset else 0
