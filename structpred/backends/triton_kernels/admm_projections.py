# mypy: disable-error-code="no-untyped-def"
"""The quadratic subproblems of AD³. The groups of `torch_backend.admm` explain the methods.

Every kernel reads `points` and writes `copies` and `reflections`, for `BLOCK` columns of a tile.
Integer arguments are not specialised, so that a new graph size compiles nothing.
"""

import triton
import triton.language as tl

from structpred.backends.torch_backend.admm import base

NEGATED, PADDING = tl.constexpr(base.NEGATED), tl.constexpr(base.PADDING)
INFINITY = tl.constexpr(float("inf"))

_RUNTIME_INTEGERS = ["factor_count", "offset", "row_count", "score_columns", "cell_count"]


@triton.jit
def _clip_to_unit_interval(values):
    return tl.minimum(tl.maximum(values, 0.0), 1.0)


@triton.jit
def _is_any(conditions):
    return tl.max(conditions.to(tl.int32), 0) > 0


@triton.jit
def _load_literals(flags, points, slots, mask):
    """Load the slots' flags, and their points in terms of literals."""
    flag, point = tl.load(flags + slots, mask, PADDING), tl.load(points + slots, mask, 0.0)
    return flag, tl.where(flag == NEGATED, 1 - point, point)


@triton.jit
def _store_literals(points, copies, reflections, slots, flag, projected):
    mask = flag != PADDING
    copy = tl.where(flag == NEGATED, 1 - projected, projected)
    tl.store(copies + slots, copy, mask)
    tl.store(reflections + slots, 2 * copy - tl.load(points + slots, mask, 0.0), mask)


@triton.jit
def _locate_tile(factor_count, row_count, HEIGHT: tl.constexpr, BLOCK: tl.constexpr):
    """Compute this program's `[HEIGHT, BLOCK]` indices into a tile, and their mask."""
    factors = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    rows = tl.arange(0, HEIGHT)[:, None]
    return rows * factor_count + factors, (rows < row_count) & (factors < factor_count)


@triton.jit
def _project_on_simplex(point, is_edge, is_needed):
    """Project the columns that are `is_needed`. The others get arbitrary finite values."""
    top = tl.max(tl.where(is_edge, point, -INFINITY), 0)
    shifted = tl.where(is_edge, point - top[None, :], -1.0)
    level = tl.full(top.shape, -1.0, top.dtype)
    is_open = _is_any(is_needed)
    while is_open:
        is_above = shifted > level[None, :]
        count = tl.maximum(tl.sum(is_above.to(tl.int32), 0), 1)
        candidate = (tl.sum(tl.where(is_above, shifted, 0.0), 0) - 1) / count
        is_open = _is_any(is_needed & (candidate > level))
        level = tl.maximum(level, candidate)
    return tl.maximum(shifted - level[None, :], 0.0)


@triton.jit(do_not_specialize=_RUNTIME_INTEGERS)
def project_counting(
    factor_count,
    offset,
    row_count,
    flags,
    points,
    copies,
    reflections,
    HAS_MINIMUM: tl.constexpr,
    HAS_MAXIMUM: tl.constexpr,
    HEIGHT: tl.constexpr,
    BLOCK: tl.constexpr,
):
    indices, mask = _locate_tile(factor_count, row_count, HEIGHT, BLOCK)
    flag, point = _load_literals(flags, points, offset + indices, mask)
    clipped = tl.where(flag != PADDING, _clip_to_unit_interval(point), 0.0)
    total = tl.sum(clipped, 0)
    is_violated = ((total < 1) & HAS_MINIMUM) | ((total > 1) & HAS_MAXIMUM)
    simplex = _project_on_simplex(point, flag != PADDING, is_violated)
    projected = tl.where(is_violated[None, :], simplex, clipped)
    _store_literals(points, copies, reflections, offset + indices, flag, projected)


@triton.jit(do_not_specialize=_RUNTIME_INTEGERS)
def project_or_output(
    factor_count,
    offset,
    row_count,
    flags,
    points,
    copies,
    reflections,
    HEIGHT: tl.constexpr,
    BLOCK: tl.constexpr,
):
    indices, mask = _locate_tile(factor_count, row_count, HEIGHT, BLOCK)
    flag, point = _load_literals(flags, points, offset + indices, mask)
    rows, last_row = tl.arange(0, HEIGHT)[:, None], tl.sum((flag != PADDING).to(tl.int32), 0) - 1
    is_input, is_output = rows < last_row[None, :], rows == last_row[None, :]
    output = tl.sum(tl.where(is_output, point, 0.0), 0)
    level = output
    is_open = row_count > 1
    while is_open:
        is_above = is_input & (point > level[None, :])
        total = output + tl.sum(tl.where(is_above, point, 0.0), 0)
        candidate = total / (1 + tl.sum(is_above.to(tl.int32), 0))
        is_open = _is_any(candidate > level)
        level = tl.maximum(level, candidate)
    level = _clip_to_unit_interval(level)
    clipped = tl.where(is_input, tl.minimum(tl.maximum(point, 0.0), level[None, :]), 0.0)
    is_violated = tl.sum(clipped, 0) < level
    simplex = _project_on_simplex(
        tl.where(is_output, 1 - point, point), flag != PADDING, is_violated
    )
    projected = tl.where(
        is_violated[None, :],
        tl.where(is_output, 1 - simplex, simplex),
        tl.where(is_output, level[None, :], clipped),
    )
    _store_literals(points, copies, reflections, offset + indices, flag, projected)


@triton.jit(do_not_specialize=_RUNTIME_INTEGERS)
def project_linear(
    factor_count,
    offset,
    row_count,
    flags,
    points,
    copies,
    reflections,
    coefficients,
    MAX_STEPS: tl.constexpr,
    EPSILON: tl.constexpr,
    HEIGHT: tl.constexpr,
    BLOCK: tl.constexpr,
):
    indices, mask = _locate_tile(factor_count, row_count, HEIGHT, BLOCK)
    flag, point = _load_literals(flags, points, offset + indices, mask)
    factors = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    lower = tl.load(coefficients + factors, factors < factor_count, 0.0)
    upper = tl.load(coefficients + factor_count + factors, factors < factor_count, 0.0)
    weight = tl.load(coefficients + 2 * factor_count + indices, mask, 0.0)
    tolerance = EPSILON * tl.sum(tl.abs(weight), 0)
    projected = _clip_to_unit_interval(point)
    target = tl.minimum(tl.maximum(tl.sum(weight * projected, 0), lower), upper)
    reach = (tl.abs(point) + 1) / tl.where(weight != 0, tl.abs(weight), INFINITY)
    high = tl.max(tl.where(reach < INFINITY, reach, 0.0), 0)
    low, multiplier = -high, tl.zeros_like(high)
    step = 0
    while step < MAX_STEPS:
        projected = _clip_to_unit_interval(point - multiplier[None, :] * weight)
        excess = tl.sum(weight * projected, 0) - target
        slope = tl.sum(tl.where((projected > 0) & (projected < 1), weight * weight, 0.0), 0)
        low, high = tl.where(excess > 0, multiplier, low), tl.where(excess > 0, high, multiplier)
        newton = tl.where(
            slope > 0, multiplier + excess / tl.where(slope > 0, slope, 1.0), INFINITY
        )
        candidate = tl.where((low < newton) & (newton < high), newton, (low + high) / 2)
        is_open = (tl.abs(excess) > tolerance) & (newton != multiplier)
        is_open = is_open & (low < candidate) & (candidate < high)
        multiplier = tl.where(is_open, candidate, multiplier)
        step = tl.where(_is_any(is_open), step + 1, MAX_STEPS)
    _store_literals(points, copies, reflections, offset + indices, flag, projected)


@triton.jit(do_not_specialize=_RUNTIME_INTEGERS)
def project_pairs(
    factor_count,
    offset,
    flags,
    points,
    copies,
    reflections,
    scores,
    score_columns,
    CELL_COUNT: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Project pair factors if `CELL_COUNT` is 1, and 2 × 2 tables if it is 4."""
    factors = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = factors < factor_count
    first_slots, second_slots = offset + factors, offset + factor_count + factors
    first_flag, first = _load_literals(flags, points, first_slots, mask)
    second_flag, second = _load_literals(flags, points, second_slots, mask)
    cells = scores + tl.minimum(factors, score_columns - 1)  # one column if the scores are shared
    if CELL_COUNT == 1:
        coupling = tl.load(cells)
    else:
        spread = tl.zeros_like(first)
        for cell in tl.static_range(4):
            score = tl.load(cells + cell * score_columns)
            spread = tl.maximum(spread, tl.where(score > -INFINITY, -score, 0.0))
        floor = -4 * (spread + tl.abs(first) + tl.abs(second) + 2)
        neither = tl.maximum(tl.load(cells), floor)
        only_second = tl.maximum(tl.load(cells + score_columns), floor)
        only_first = tl.maximum(tl.load(cells + 2 * score_columns), floor)
        both = tl.maximum(tl.load(cells + 3 * score_columns), floor)
        first, second = first + (only_first - neither), second + (only_second - neither)
        coupling = (both - only_first) + (neither - only_second)
    is_negative = coupling < 0
    coupling = tl.maximum(coupling, -tl.abs(first) - tl.abs(second) - 1)
    first, second = first + tl.minimum(coupling, 0.0), tl.where(is_negative, 1 - second, second)
    coupling = tl.abs(coupling)
    middle = (first + second + coupling) / 2
    first = _clip_to_unit_interval(tl.maximum(first, tl.minimum(first + coupling, middle)))
    second = _clip_to_unit_interval(tl.maximum(second, tl.minimum(second + coupling, middle)))
    second = tl.where(is_negative, 1 - second, second)
    _store_literals(points, copies, reflections, first_slots, first_flag, first)
    _store_literals(points, copies, reflections, second_slots, second_flag, second)


@triton.jit
def _is_incident(cell_rows, row, ARITY: tl.constexpr):
    """For each cell, test whether it turns on the literal in `row`."""
    is_incident = tl.load(cell_rows) == row
    for variable in tl.static_range(1, ARITY):
        is_incident |= tl.load(cell_rows + variable) == row
    return is_incident


@triton.jit(do_not_specialize=_RUNTIME_INTEGERS)
def project_tables(
    factor_count,
    offset,
    row_count,
    flags,
    points,
    copies,
    reflections,
    scores,
    score_columns,
    rows,
    weights,
    cell_count,
    ARITY: tl.constexpr,
    MAX_STEPS: tl.constexpr,
    TOLERANCE: tl.constexpr,
    HEIGHT: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Tensors are `[factor, cell]`, and the tile's rows are visited in a loop.

    With factors first, Triton gives the indirect loads the layout of `weight`, without shuffles.
    """
    factors = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cells = tl.arange(0, HEIGHT)[None, :]
    is_factor, is_cell = factors < factor_count, cells < cell_count
    mask = is_cell & is_factor[:, None]
    weight_pointers = weights + cells.to(tl.int64) * factor_count + factors[:, None]
    weight = tl.load(weight_pointers, mask, 0.0)
    weight /= tl.where(is_factor, tl.sum(weight, 1), 1.0)[:, None]
    columns = tl.minimum(factors, score_columns - 1)[:, None]
    total = tl.load(scores + cells.to(tl.int64) * score_columns + columns, mask, -INFINITY)
    # With the full shape, these loads get the layout of `weight`, and need no conversion.
    cell_rows = rows + tl.where(mask, cells, 0) * ARITY
    row = 0
    while row < row_count:
        _flag, point = _load_literals(
            flags, points, offset + row * factor_count + factors, is_factor
        )
        is_incident = _is_incident(cell_rows, row, ARITY)
        residual = point - tl.sum(tl.where(is_incident, weight, 0.0), 1)
        total += tl.where(is_incident, residual[:, None], 0.0)
        row += 1

    step = 0
    while step < MAX_STEPS:
        highest, in_use = tl.max(total, 1), tl.where(weight > 0, total, INFINITY)
        lowest = tl.min(in_use, 1)
        gap = tl.where(highest > -INFINITY, highest, 0.0) - tl.where(highest > -INFINITY, lowest, 0)
        is_open = gap > TOLERANCE * (1 + tl.abs(highest))
        if _is_any(is_open):
            best = tl.min(tl.where(total == highest[:, None], cells, cell_count - 1), 1)
            worst = tl.min(tl.where(in_use == lowest[:, None], cells, cell_count - 1), 1)
            distance, overlap = tl.zeros_like(best), tl.zeros([BLOCK, HEIGHT], tl.int32)
            for variable in tl.static_range(ARITY):
                variable_rows = tl.load(cell_rows + variable)
                best_row = tl.load(rows + best * ARITY + variable)
                worst_row = tl.load(rows + worst * ARITY + variable)
                distance += 2 * (best_row != worst_row).to(tl.int32)
                overlap += (variable_rows == best_row[:, None]).to(tl.int32)
                overlap -= (variable_rows == worst_row[:, None]).to(tl.int32)
            is_best, is_worst = cells == best[:, None], cells == worst[:, None]
            available = tl.sum(tl.where(is_worst, weight, 0.0), 1)
            amount = tl.where(is_open, tl.minimum(gap / tl.maximum(distance, 1), available), 0.0)
            weight += tl.where(is_best, amount[:, None], 0.0)
            weight -= tl.where(is_worst, amount[:, None], 0.0)
            total -= amount[:, None] * overlap
            step += 1
        else:
            step += MAX_STEPS

    tl.debug_barrier()  # with another layout, a thread may load a weight that another one stores
    tl.store(weight_pointers, weight, mask)
    row = 0
    while row < row_count:
        slots = offset + row * factor_count + factors
        is_incident = _is_incident(cell_rows, row, ARITY)
        projected = tl.sum(tl.where(is_incident, weight, 0.0), 1)
        flag = tl.load(flags + slots, is_factor, PADDING)
        _store_literals(points, copies, reflections, slots, flag, projected)
        row += 1
