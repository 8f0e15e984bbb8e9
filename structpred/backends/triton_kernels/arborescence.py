"""Non-projective trees by elimination, with each row's `[head, dependent]` matrix in registers.

`torch_backend/arborescence.py` describes the recurrence. A row of `chart` records each step: the
eliminated node's incoming weights over the pivot, its outgoing weights, the pivot and the node.
"""

from typing import Any

import triton
import triton.language as tl

from structpred.backends.triton_kernels.rows import (
    list_real_positions,
    load_seed,
    locate_output_row,
    locate_row,
)
from structpred.backends.triton_kernels.semirings import (
    LOG,
    MAX,
    ZERO,
    compute_vector_weights,
    get_shift,
    load_scores,
    sum_values,
    sum_vector,
)


@triton.jit(do_not_specialize=["score_count", "mask_count", "size", "is_single_root"])
def run_tree(
    scores: tl.tensor,
    is_real: tl.tensor,
    seeds: tl.tensor,
    totals: tl.tensor,
    marginals: tl.tensor,
    positions: tl.tensor,
    chart: tl.tensor,
    score_count: tl.tensor,
    mask_count: tl.tensor,
    size: tl.tensor,
    is_single_root: tl.tensor,
    SEMIRING: tl.constexpr,
    NODES: tl.constexpr,
) -> None:
    scores = locate_row(scores, score_count, size * size)
    chart = locate_output_row(chart, size * (2 * NODES + 2))
    positions, seed = locate_output_row(positions, size), load_seed(seeds)
    length = list_real_positions(is_real, mask_count, size, positions, NODES)
    nodes = tl.arange(0, NODES)
    heads, dependents = nodes[:, None], nodes[None, :]
    padded = tl.load(positions + nodes, nodes < length, 0)
    cells = padded[:, None] * size + padded[None, :]
    is_arc = (heads < length) & (dependents < length) & (dependents > 0) & (heads != dependents)

    weights = load_scores(scores + cells, is_arc)
    via = tl.zeros((NODES, NODES), tl.int32)  # the last node that an arc was rerouted through
    total, step = tl.zeros((), weights.dtype), length - 1
    while step > 0:
        is_excluded = (is_single_root != 0) & (step > 1)
        node = tl.argmax(tl.max(tl.where(is_excluded & (heads == 0), ZERO, weights), 0), 0)
        incoming = tl.max(tl.where(dependents == node, weights, ZERO), 1)
        outgoing = tl.max(tl.where(heads == node, weights, ZERO), 0)
        pivot = sum_vector(tl.where(is_excluded & (nodes == 0), ZERO, incoming), SEMIRING)
        total, shares = total + pivot, incoming - get_shift(pivot)
        record = chart + step * (2 * NODES + 2)
        tl.store(record + nodes, shares)
        tl.store(record + NODES + nodes, outgoing)
        tl.store(record + 2 * NODES, pivot)
        tl.store(record + 2 * NODES + 1, node.to(weights.dtype))
        weights, is_rerouted = _add_routes(
            weights, shares[:, None] + outgoing[None, :], seed + step, SEMIRING
        )
        via = tl.where(is_rerouted, node, via)
        is_dropped = (heads == node) | (dependents == node) | (heads == dependents)
        weights = tl.where(is_dropped, ZERO, weights)
        step -= 1
    tl.store(totals + tl.program_id(0), total)
    tl.debug_barrier()

    if SEMIRING == LOG:
        derivatives = _compute_derivatives(chart, length, is_single_root, NODES)
        gradient = tl.exp(derivatives + load_scores(scores + cells, is_arc))
    else:
        chosen = _decode_heads(chart, via, length, is_single_root, seed + size, SEMIRING, NODES)
        gradient = (heads == chosen[None, :]).to(weights.dtype)
    gradient = tl.where(total == ZERO, 0.0, gradient)
    tl.store(locate_output_row(marginals, size * size) + cells, gradient, is_arc)


@triton.jit
def _add_routes(
    weights: tl.tensor, routes: tl.tensor, seed: tl.tensor, SEMIRING: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The semiring's sum, and where an argmax or a sample takes the new route."""
    total, is_rerouted = tl.maximum(weights, routes), routes > weights
    if SEMIRING != MAX:
        total += tl.log(1.0 + tl.exp(tl.minimum(weights, routes) - get_shift(total)))
        if SEMIRING != LOG:
            nodes = tl.arange(0, weights.shape[0])
            uniform = tl.rand(seed, nodes[:, None] * weights.shape[0] + nodes[None, :])
            is_rerouted = uniform < tl.exp(routes - get_shift(total))
    return total, is_rerouted


@triton.jit
def _load_step(chart: tl.tensor, step: tl.tensor, NODES: tl.constexpr) -> tuple[Any, ...]:
    record, nodes = chart + step * (2 * NODES + 2), tl.arange(0, NODES)
    pivot, node = tl.load(record + 2 * NODES), tl.load(record + 2 * NODES + 1).to(tl.int32)
    return tl.load(record + nodes), tl.load(record + NODES + nodes), pivot, node


@triton.jit
def _compute_derivatives(
    chart: tl.tensor, length: tl.tensor, is_single_root: tl.tensor, NODES: tl.constexpr
) -> tl.tensor:
    """The logarithm of the log-partition's derivative in each arc's `exp(score)`.

    Rerouting only adds to an arc's weight, so one matrix of derivatives serves every step.
    """
    nodes = tl.arange(0, NODES)
    derivatives, step = tl.full((NODES, NODES), ZERO, chart.dtype.element_ty), 1
    while step < length:
        shares, outgoing, pivot, node = _load_step(chart, step, NODES)
        row = sum_values(derivatives + shares[:, None], LOG)
        through = sum_values(tl.trans(derivatives + outgoing[None, :]), LOG)
        # The pivot is a factor of the total once, and a divisor once for each child of the node.
        is_excluded = (is_single_root != 0) & (step > 1) & (nodes == 0)
        exponent = tl.where(is_excluded, 0.0, 1.0 - tl.sum(tl.exp(row + outgoing), 0))
        shift = tl.where(is_excluded, get_shift(through), tl.maximum(through, 0.0))
        scaled = tl.exp(through - shift) + exponent * tl.exp(-tl.maximum(shift, 0.0))
        column = tl.log(tl.maximum(scaled, 0.0)) + shift - pivot
        derivatives = tl.where(nodes[None, :] == node, column[:, None], derivatives)
        derivatives = tl.where(nodes[:, None] == node, row[None, :], derivatives)
        step += 1
    return derivatives


@triton.jit
def _decode_heads(
    chart: tl.tensor,
    via: tl.tensor,
    length: tl.tensor,
    is_single_root: tl.tensor,
    seed: tl.tensor,
    SEMIRING: tl.constexpr,
    NODES: tl.constexpr,
) -> tl.tensor:
    """Undo the elimination. A node that is its own head is not in the tree yet."""
    nodes = tl.arange(0, NODES)
    heads, step = nodes, 1
    while step < length:
        shares, _, _, node = _load_step(chart, step, NODES)
        route = tl.sum(tl.where(nodes[:, None] == heads[None, :], via, 0), 0)
        heads = tl.where((route == node) & (heads != nodes), node, heads)
        ancestors, distance = heads, 1
        while distance < step:
            ancestors, distance = tl.gather(ancestors, ancestors, 0), 2 * distance
        is_candidate = ancestors == 0  # any other head would close a cycle
        has_root_child = tl.sum(is_candidate.to(tl.int32), 0) > 1
        is_candidate &= ~((nodes == 0) & (is_single_root != 0) & has_root_child)
        choice = compute_vector_weights(tl.where(is_candidate, shares, ZERO), seed, step, SEMIRING)
        heads = tl.where(nodes == node, tl.argmax(choice, 0), heads)
        step += 1
    return heads
