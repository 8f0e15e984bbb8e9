"""Launchers of the AD³ kernels. `torch_backend.admm` has the same operations in torch."""

from typing import Any

import torch
import triton
from torch import Tensor

from structpred.backends.torch_backend.admm.base import SlotBuffers, Tile
from structpred.backends.triton_kernels import admm_averaging, admm_projections
from structpred.jit.timer import pause_clock

MAX_ROW_COUNT = 8192  # a program holds a factor's whole scope in registers

_WARP_SIZE = 32
_WARP_ELEMENTS = 512  # of a tile
_ELEMENTWISE_BLOCK = 512


def launch_kernel(kernel: Any, item_count: int, *arguments: Any, **constants: Any) -> None:
    """Run a program for each `BLOCK` of `item_count` items. The count is the first argument."""
    grid = (triton.cdiv(item_count, constants["BLOCK"]),)
    tensor = next(argument for argument in arguments if isinstance(argument, Tensor))
    # Triton launches on the current device, and returns at once unless it compiles.
    # Compilation does not count against time limits.
    with torch.cuda.device_of(tensor), pause_clock():
        kernel[grid](item_count, *arguments, **constants)


def update_points(
    buffers: SlotBuffers,
    anchors: Tensor,
    targets: Tensor,
    epochs: Tensor,
    variables: Tensor,
    components: Tensor | None,
) -> None:
    arguments = buffers.points, buffers.reflections, anchors, targets, epochs, variables, components
    launch_kernel(admm_averaging.update_points, len(anchors), *arguments, BLOCK=_ELEMENTWISE_BLOCK)


def sum_segments(values: Tensor, indices: Tensor | None, offsets: Tensor, sums: Tensor) -> None:
    launch_kernel(admm_averaging.sum_segments, len(sums), values, indices, offsets, sums, BLOCK=128)


def project_counting(
    buffers: SlotBuffers, tile: Tile, has_minimum: bool, has_maximum: bool
) -> None:
    limits = {"HAS_MINIMUM": has_minimum, "HAS_MAXIMUM": has_maximum}
    _launch_tiled(admm_projections.project_counting, buffers, tile, tile.row_count, **limits)


def project_or_output(buffers: SlotBuffers, tile: Tile) -> None:
    _launch_tiled(admm_projections.project_or_output, buffers, tile, tile.row_count)


def project_linear(buffers: SlotBuffers, tile: Tile, coefficients: Tensor, max_steps: int) -> None:
    constants = {"MAX_STEPS": max_steps, "EPSILON": torch.finfo(coefficients.dtype).eps}
    kernel = admm_projections.project_linear
    _launch_tiled(kernel, buffers, tile, tile.row_count, coefficients, **constants)


def project_pairs(buffers: SlotBuffers, tile: Tile, scores: Tensor) -> None:
    launch_kernel(
        admm_projections.project_pairs,
        tile.factor_count,
        tile.offset,
        *buffers,
        scores,
        scores.shape[1],
        CELL_COUNT=len(scores),
        BLOCK=_ELEMENTWISE_BLOCK,
    )


def project_tables(
    buffers: SlotBuffers,
    tile: Tile,
    scores: Tensor,
    rows: Tensor,
    weights: Tensor,
    max_steps: int,
    tolerance_ulps: int,
) -> None:
    cell_count, arity = rows.shape
    _launch_tiled(
        admm_projections.project_tables,
        buffers,
        tile,
        cell_count,
        *(scores, scores.shape[1], rows, weights, cell_count),
        ARITY=arity,
        MAX_STEPS=max_steps,
        TOLERANCE=tolerance_ulps * torch.finfo(scores.dtype).eps,
    )


def _launch_tiled(
    kernel: Any, buffers: SlotBuffers, tile: Tile, height: int, *arguments: Any, **constants: Any
) -> None:
    """Give each program `[HEIGHT, BLOCK]` elements.

    A program is one warp where possible: its loops then end as soon as its own few factors have
    converged, and its reductions need no barrier.
    """
    height = triton.next_power_of_2(height)
    launch_kernel(
        kernel,
        tile.factor_count,
        *(tile.offset, tile.row_count, *buffers, *arguments),
        **constants,
        HEIGHT=height,
        BLOCK=max(min(_WARP_ELEMENTS // height, _WARP_SIZE), 1),
        num_warps=max(height // _WARP_ELEMENTS, 1),
    )
