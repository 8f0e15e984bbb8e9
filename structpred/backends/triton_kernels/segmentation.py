"""Forward-backward over a semi-Markov segmentation: one program for each row.

The scores of the last `WINDOW` prefixes stay in registers, as a ring: the prefix that ends before
position `start` is in slot `start % WINDOW`.
"""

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
    compute_vector_weights,
    compute_weights,
    get_shift,
    load_scores,
    sum_values,
    sum_vector,
)


@triton.jit
def _locate_segments(
    positions: tl.tensor,
    end: tl.tensor,
    length: tl.tensor,
    max_length: tl.tensor,
    width: tl.tensor,
    WINDOW: tl.constexpr,
    STATES: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The offsets of the segments whose last position is `end`, as `[slot, label]`, and a mask."""
    extents, labels = (end - tl.arange(0, WINDOW)) & (WINDOW - 1), tl.arange(0, STATES)
    is_segment = (extents < tl.where(end < length, max_length, 0)) & (extents <= end)
    starts = tl.load(positions + end - extents, is_segment, 0)
    offsets = ((starts * max_length + extents) * width)[:, None] + labels[None, :]
    return offsets, is_segment[:, None] & (labels < width)[None, :]


@triton.jit(
    do_not_specialize=[
        *("score_count", "mask_count", "transition_count"),
        *("size", "width", "max_length"),
    ]
)
def run_segmentation(
    scores: tl.tensor,
    is_real: tl.tensor,
    transitions: tl.tensor,
    seeds: tl.tensor,
    totals: tl.tensor,
    marginals: tl.tensor,
    transition_marginals: tl.tensor,
    positions: tl.tensor,
    chart: tl.tensor,
    score_count: tl.tensor,
    mask_count: tl.tensor,
    transition_count: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    max_length: tl.tensor,
    SEMIRING: tl.constexpr,
    STATES: tl.constexpr,
    WINDOW: tl.constexpr,
) -> None:
    """A row of `chart` has each segment's weight among those with its end, then the messages."""
    labels, slots = tl.arange(0, STATES), tl.arange(0, WINDOW)[:, None]
    is_label, row_size = labels < width, size * max_length * width
    cells, is_cell = labels[:, None] * width + labels[None, :], is_label[:, None] & is_label
    matrix = load_scores(locate_row(transitions, transition_count, width * width) + cells, is_cell)
    scores = locate_row(scores, score_count, row_size)
    marginals = locate_output_row(marginals, row_size)
    weights = locate_output_row(chart, row_size + size * width)
    messages = weights + row_size + labels
    positions, seed = locate_output_row(positions, size), load_seed(seeds)
    length = list_real_positions(is_real, mask_count, size, positions, 128)

    window = tl.full((WINDOW, STATES), ZERO, matrix.dtype)
    incoming, alpha = tl.zeros((STATES,), matrix.dtype), tl.zeros((STATES,), matrix.dtype)
    offset, end = tl.zeros((), matrix.dtype), 0
    offsets, mask = _locate_segments(positions, end, length, max_length, width, WINDOW, STATES)
    segments = load_scores(scores + offsets, mask)
    while end < length:
        # Loading the next end's segments now overlaps the latency with this end's arithmetic.
        next_offsets, next_mask = _locate_segments(
            positions, end + 1, length, max_length, width, WINDOW, STATES
        )
        next_segments = load_scores(scores + next_offsets, next_mask)
        window = tl.where(slots == end % WINDOW, incoming[None, :], window)
        shift = get_shift(tl.max(tl.where(mask, window, ZERO)))
        window, offset = window - shift, offset + shift
        values = tl.where(mask, window + segments, ZERO)
        alpha = sum_values(values, SEMIRING)
        tl.store(weights + offsets, compute_weights(values, seed, 2 * end, SEMIRING), mask)
        tl.store(messages + end * width, alpha, is_label)
        incoming = sum_values(alpha[:, None] + matrix, SEMIRING)
        offsets, mask, segments = next_offsets, next_mask, next_segments
        end += 1
    total = offset + sum_vector(alpha, SEMIRING)
    tl.store(totals + tl.program_id(0), tl.where(length > 0, total, 0.0))
    tl.debug_barrier()

    gradient = compute_vector_weights(alpha, seed, 2 * length, SEMIRING)
    gradient = tl.where(total == ZERO, 0.0, gradient)
    window, counts = tl.zeros_like(window), tl.zeros_like(matrix)
    end = length - 1
    while end >= 0:
        offsets, mask = _locate_segments(positions, end, length, max_length, width, WINDOW, STATES)
        alpha = tl.load(messages + (end - 1) * width, tl.where(end > 0, is_label, False), ZERO)
        segments = tl.load(weights + offsets, mask, 0.0) * gradient[None, :]
        tl.store(marginals + offsets, segments, mask)
        window += segments
        is_finished = slots == end % WINDOW  # no earlier end has a segment that starts here
        starting = tl.sum(tl.where(is_finished & (end > 0), window, 0.0), 0)
        window = tl.where(is_finished, 0.0, window)
        pairs = compute_weights(alpha[:, None] + matrix, seed, 2 * end + 1, SEMIRING) * starting
        gradient, counts = tl.sum(pairs, 1), counts + pairs
        end -= 1
    tl.store(locate_output_row(transition_marginals, width * width) + cells, counts, is_cell)
