"""What each program does first: find its row's data, and list the positions that are real."""

import triton
import triton.language as tl


@triton.jit
def locate_row(pointer: tl.tensor, row_count: tl.tensor, row_size: tl.tensor) -> tl.tensor:
    """The program's row of a tensor whose `row_count` rows repeat."""
    return pointer + (tl.program_id(0) % row_count).to(tl.int64) * row_size


@triton.jit
def locate_output_row(pointer: tl.tensor, row_size: tl.tensor) -> tl.tensor:
    return pointer + tl.program_id(0).to(tl.int64) * row_size


@triton.jit
def load_seed(seeds: tl.tensor) -> tl.tensor:
    return 0 if seeds is None else tl.load(seeds + tl.program_id(0))


@triton.jit
def list_real_positions(
    is_real: tl.tensor,
    mask_count: tl.tensor,
    size: tl.tensor,
    positions: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Write the indices of the real positions to `positions`, and return how many there are."""
    count, first = 0, 0
    while first < size:
        indices = first + tl.arange(0, BLOCK)
        is_kept = indices < size
        if is_real is not None:
            is_kept = tl.load(locate_row(is_real, mask_count, size) + indices, is_kept, 0) != 0
        tl.store(positions + count + tl.cumsum(is_kept.to(tl.int32), 0) - 1, indices, is_kept)
        count += tl.sum(is_kept.to(tl.int32), 0)
        first += BLOCK
    tl.debug_barrier()
    return count
