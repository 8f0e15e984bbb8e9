"""Forward-backward over a linear chain: one program for each row."""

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


@triton.jit(do_not_specialize=["score_count", "mask_count", "transition_count", "size", "width"])
def run_chain(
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
    SEMIRING: tl.constexpr,
    STATES: tl.constexpr,
    IS_SHARED: tl.constexpr,
) -> None:
    """`size` positions have `width` states each. `IS_SHARED` means one matrix for all steps."""
    states, matrix_size = tl.arange(0, STATES), width * width
    is_state = states < width
    cells, is_cell = states[:, None] * width + states[None, :], is_state[:, None] & is_state
    transition_size = matrix_size if IS_SHARED else (size - 1).to(tl.int64) * matrix_size
    scores = locate_row(scores, score_count, size * width) + states
    transitions = locate_row(transitions, transition_count, transition_size) + cells
    marginals = locate_output_row(marginals, size * width) + states
    transition_marginals = locate_output_row(transition_marginals, transition_size) + cells
    chart = locate_output_row(chart, size * width) + states
    positions, seed = locate_output_row(positions, size), load_seed(seeds)
    length = list_real_positions(is_real, mask_count, size, positions, 128)

    # Each step loads what the next one needs, so that the latency overlaps with its arithmetic.
    matrix = load_scores(transitions, is_cell & IS_SHARED)
    position = tl.load(positions, length > 0, 0)
    next_position = tl.load(positions + 1, length > 1, 0)
    alpha = load_scores(scores + position * width, tl.where(length > 0, is_state, False))
    offset, step = tl.zeros((), alpha.dtype), 1
    while step < length:
        emissions = load_scores(scores + next_position * width, is_state)
        if not IS_SHARED:
            matrix = load_scores(transitions + position.to(tl.int64) * matrix_size, is_cell)
        position, next_position = next_position, tl.load(positions + step + 1, step + 1 < length, 0)
        shift = get_shift(tl.max(alpha, 0))
        alpha, offset = alpha - shift, offset + shift
        tl.store(chart + step * width, alpha, is_state)
        alpha = sum_values(alpha[:, None] + matrix, SEMIRING) + emissions
        step += 1
    total = offset + sum_vector(alpha, SEMIRING)
    tl.store(totals + tl.program_id(0), tl.where(length > 0, total, 0.0))
    tl.debug_barrier()

    gradient = tl.where(total == ZERO, 0.0, compute_vector_weights(alpha, seed, 0, SEMIRING))
    tl.store(marginals + position * width, gradient, tl.where(length > 0, is_state, False))
    counts, step = tl.zeros((STATES, STATES), alpha.dtype), length - 1
    alpha = tl.load(chart + step * width, tl.where(step > 0, is_state, False), ZERO)
    while step > 0:
        position = tl.load(positions + step - 1)
        previous_alpha = tl.load(
            chart + (step - 1) * width, tl.where(step > 1, is_state, False), ZERO
        )
        if not IS_SHARED:
            matrix = load_scores(transitions + position.to(tl.int64) * matrix_size, is_cell)
        pairs = compute_weights(alpha[:, None] + matrix, seed, step, SEMIRING) * gradient[None, :]
        if IS_SHARED:
            counts += pairs
        else:
            tl.store(transition_marginals + position.to(tl.int64) * matrix_size, pairs, is_cell)
        gradient, alpha = tl.sum(pairs, 1), previous_alpha
        tl.store(marginals + position * width, gradient, is_state)
        step -= 1
    if IS_SHARED:
        tl.store(transition_marginals, counts, is_cell)
