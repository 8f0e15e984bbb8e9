"""Inside-outside over spans: CKY and Eisner's algorithm, with one program for each row.

A chart is `[width, start]`, where a span's width is its end less its start. It is followed by two
arrays of the same shape: the gradients of its items as left parts, and as right parts. Within one
width no two splits then write the same address, so the sums need no atomics and are deterministic.
A tile is `[split, start]`, and a barrier separates each width from the next.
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
    ZERO,
    compute_weights,
    load_scores,
    sum_values,
)

_RUNTIME_INTEGERS = ["score_count", "mask_count", "size"]


@triton.jit
def _load_splits(
    left: tl.tensor, right: tl.tensor, spans: tl.tuple, SPLITS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The pointers to both parts of each split, a mask, and the parts' product."""
    size, width, starts, is_span = spans
    splits = tl.arange(0, SPLITS)[:, None]
    mask = (splits < width) & is_span[None, :]
    left += splits * size + starts[None, :]
    right += (width - 1 - splits) * size + splits + 1 + starts[None, :]
    return left, right, mask, tl.load(left, mask, ZERO) + tl.load(right, mask, ZERO)


@triton.jit
def _sum_splits(
    left: tl.tensor, right: tl.tensor, spans: tl.tuple, SEMIRING: tl.constexpr, SPLITS: tl.constexpr
) -> tl.tensor:
    _, _, _, products = _load_splits(left, right, spans, SPLITS)
    return sum_values(products, SEMIRING)


@triton.jit
def _propagate_gradient(
    gradient: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    spans: tl.tuple,
    seed: tl.tensor,
    SEMIRING: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """The backward pass of `_sum_splits`."""
    size, width, starts, _ = spans
    left, right, mask, products = _load_splits(left, right, spans, SPLITS)
    left, right = left + size * size, right + 2 * size * size
    left_gradient, right_gradient = tl.load(left, mask), tl.load(right, mask)
    draw = width * size + tl.min(starts, 0)
    shares = compute_weights(products, seed, draw, SEMIRING) * gradient[None, :]
    tl.store(left, left_gradient + shares, mask)
    tl.store(right, right_gradient + shares, mask)


@triton.jit
def _locate_spans(
    positions: tl.tensor,
    size: tl.tensor,
    length: tl.tensor,
    width: tl.tensor,
    first: tl.tensor,
    STARTS: tl.constexpr,
) -> tuple[Any, ...]:
    """A block of spans: itself, its offsets in a chart, a mask, and its padded starts and ends."""
    starts = first + tl.arange(0, STARTS)
    is_span = starts + width < length
    padded_starts = tl.load(positions + starts, is_span, 0)
    padded_ends = tl.load(positions + starts + width, is_span, 0)
    spans = size, width, starts, is_span
    return spans, width * size + starts, is_span, padded_starts, padded_ends


@triton.jit
def _load_gradient(items: tl.tensor, is_span: tl.tensor, size: tl.tensor) -> tl.tensor:
    as_left = tl.load(items + size * size, is_span, 0.0)
    return as_left + tl.load(items + 2 * size * size, is_span, 0.0)


@triton.jit
def _store_total(totals: tl.tensor, chart: tl.tensor, size: tl.tensor, length: tl.tensor) -> None:
    """Output the item that covers the row, and start the backward pass from it."""
    tl.debug_barrier()
    item = chart + (length - 1) * size
    total = tl.load(item, length > 0, 0.0)
    tl.store(totals + tl.program_id(0), total)
    tl.store(item + size * size, tl.where(total == ZERO, 0.0, 1.0), length > 0)


@triton.jit(do_not_specialize=_RUNTIME_INTEGERS)
def run_span_tree(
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
    SEMIRING: tl.constexpr,
    SPLITS: tl.constexpr,
    STARTS: tl.constexpr,
) -> None:
    scores = locate_row(scores, score_count, size * size)
    marginals = locate_output_row(marginals, size * size)
    chart = locate_output_row(chart, 3 * size * size)
    positions, seed = locate_output_row(positions, size), load_seed(seeds)
    length = list_real_positions(is_real, mask_count, size, positions, SPLITS)

    width = 0
    while width < length:
        first = 0
        while first + width < length:
            spans, items, mask, starts, ends = _locate_spans(
                positions, size, length, width, first, STARTS
            )
            span_scores = load_scores(scores + starts * size + ends, mask)
            children = _sum_splits(chart, chart, spans, SEMIRING, SPLITS)
            tl.store(chart + items, span_scores + tl.where(width > 0, children, 0.0), mask)
            first += STARTS
        tl.debug_barrier()
        width += 1
    _store_total(totals, chart, size, length)

    while width > 0:
        tl.debug_barrier()
        width, first = width - 1, 0
        while first + width < length:
            spans, items, mask, starts, ends = _locate_spans(
                positions, size, length, width, first, STARTS
            )
            gradient = _load_gradient(chart + items, mask, size)
            tl.store(marginals + starts * size + ends, gradient, mask)
            _propagate_gradient(gradient, chart, chart, spans, seed, SEMIRING, SPLITS)
            first += STARTS


@triton.jit(do_not_specialize=[*_RUNTIME_INTEGERS, "is_single_root"])
def run_projective_tree(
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
    SPLITS: tl.constexpr,
    STARTS: tl.constexpr,
) -> None:
    """A rightward item has its head at the span's start, and a leftward one at its end."""
    scores = locate_row(scores, score_count, size * size)
    marginals, chart_size = locate_output_row(marginals, size * size), 3 * size * size
    rightward = locate_output_row(chart, 4 * chart_size)  # complete items, 0 at width 0
    leftward = rightward + chart_size
    open_rightward, open_leftward = leftward + chart_size, leftward + 2 * chart_size
    # An open part is one wider than `_load_splits` assumes, since it shares a node with the other.
    rightward_parts, leftward_parts = open_rightward + size, open_leftward + size - 1
    positions, seed = locate_output_row(positions, size), load_seed(seeds)
    length = list_real_positions(is_real, mask_count, size, positions, SPLITS)

    width = 1
    while width < length:
        first = 0
        while first + width < length:
            spans, items, mask, starts, ends = _locate_spans(
                positions, size, length, width, first, STARTS
            )
            rightward_arcs = load_scores(scores + starts * size + ends, mask)
            leftward_arcs = load_scores(scores + ends * size + starts, mask & (starts > 0))
            joined = _sum_splits(rightward, leftward, spans, SEMIRING, SPLITS)
            tl.store(open_rightward + items, joined + rightward_arcs, mask)
            tl.store(open_leftward + items, joined + leftward_arcs, mask)
            tl.debug_barrier()
            to_right = _sum_splits(rightward_parts, rightward, spans, SEMIRING, SPLITS)
            to_left = _sum_splits(leftward, leftward_parts, spans, SEMIRING, SPLITS)
            # A single root that has a child takes no other.
            is_blocked = (starts == 0) & (is_single_root != 0) & (width + 1 < length)
            tl.store(rightward + items, tl.where(is_blocked, ZERO, to_right), mask)
            tl.store(leftward + items, to_left, mask)
            first += STARTS
        tl.debug_barrier()
        width += 1
    _store_total(totals, rightward, size, length)

    leftward_seed, open_seed = seed + size * size, seed + 2 * size * size
    while width > 1:
        tl.debug_barrier()
        width, first = width - 1, 0
        while first + width < length:
            spans, items, mask, starts, ends = _locate_spans(
                positions, size, length, width, first, STARTS
            )
            to_right = _load_gradient(rightward + items, mask, size)
            to_left = _load_gradient(leftward + items, mask, size)
            _propagate_gradient(to_right, rightward_parts, rightward, spans, seed, SEMIRING, SPLITS)
            _propagate_gradient(
                to_left, leftward, leftward_parts, spans, leftward_seed, SEMIRING, SPLITS
            )
            tl.debug_barrier()
            to_right = _load_gradient(open_rightward + items, mask, size)
            to_left = _load_gradient(open_leftward + items, mask, size)
            tl.store(marginals + starts * size + ends, to_right, mask)
            tl.store(marginals + ends * size + starts, to_left, mask)
            _propagate_gradient(
                to_right + to_left, rightward, leftward, spans, open_seed, SEMIRING, SPLITS
            )
            first += STARTS
