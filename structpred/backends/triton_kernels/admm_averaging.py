# mypy: disable-error-code="no-untyped-def"
"""The passes of AD³ that do not depend on a factor's family."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["slot_count"])
def update_points(
    slot_count,
    points,
    reflections,
    anchors,
    targets,
    epochs,
    variables,
    components,
    BLOCK: tl.constexpr,
):
    """Take the reflected Halpern step. `components` is None if there is one component."""
    slots = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = slots < slot_count
    if components is None:
        epoch = tl.load(epochs)
    else:
        epoch = tl.load(epochs + tl.load(components + slots, mask, 0))
    target = tl.load(targets + tl.load(variables + slots, mask, 0))
    anchor = tl.load(anchors + slots, mask, 0.0)
    reflected = 2 * target - tl.load(reflections + slots, mask, 0.0)
    tl.store(points + slots, anchor + epoch / (epoch + 1) * (reflected - anchor), mask)


@triton.jit(do_not_specialize=["segment_count"])
def sum_segments(segment_count, values, indices, offsets, sums, BLOCK: tl.constexpr):
    """Add each short segment in order, in one thread. `indices` may be None."""
    segments = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = segments < segment_count
    starts = tl.load(offsets + segments, mask, 0)
    lengths = tl.load(offsets + segments + 1, mask, 0) - starts
    totals = tl.zeros([BLOCK], sums.dtype.element_ty)
    rank, max_length = 0, tl.max(lengths, 0)
    while rank < max_length:
        for unrolled in tl.static_range(4):  # keeps four loads in flight
            is_inside, positions = rank + unrolled < lengths, starts + rank + unrolled
            if indices is not None:
                positions = tl.load(indices + positions, is_inside, 0)
            totals += tl.load(values + positions, is_inside, 0.0)
        rank += 4
    tl.store(sums + segments, totals, mask)
