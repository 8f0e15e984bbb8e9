"""The Triton back end: which batches its kernels take, and how they are launched."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from structpred.backends.base import InferenceResult, Semiring, StructureBatch
from structpred.backends.triton_kernels.arborescence import run_tree
from structpred.backends.triton_kernels.chain import run_chain
from structpred.backends.triton_kernels.segmentation import run_segmentation
from structpred.backends.triton_kernels.spans import run_projective_tree, run_span_tree

# A larger tile would spill from the registers, or exceed the 99 KB of shared memory of an A10.
_MAX_TILE_BYTES = 128 * 128 * 4
_MAX_SPAN_SIZE = 1024
_MAX_ROW_CELLS = 1 << 29  # offsets within a row have 32 bits
_SPAN_TILE_CELLS = 4096
_CELLS_PER_WARP = 512


class LaunchConfig(NamedTuple):
    """What is particular to one recurrence's kernel."""

    kernel: Any
    chart_size: int  # of scratch memory for each row
    tile_cells: int
    arguments: dict[str, Any]


def supports_batch(batch: StructureBatch) -> bool:
    if batch.recurrence not in _CONFIG_BUILDERS or (batch.recurrence == "chain" and batch.options):
        return False
    if batch.recurrence in ("span tree", "projective tree"):
        return batch.scores.shape[1] <= _MAX_SPAN_SIZE
    launch = configure_launch(batch)
    return (
        launch.tile_cells * batch.scores.itemsize <= _MAX_TILE_BYTES
        and launch.chart_size <= _MAX_ROW_CELLS
    )


def run_inference(batch: StructureBatch, semiring: Semiring) -> InferenceResult:
    launch = configure_launch(batch)
    inference, arguments = bind_arguments(batch, semiring, launch)
    with torch.cuda.device(batch.scores.get_device()):
        launch.kernel[(batch.row_count,)](**arguments, num_warps=count_warps(launch))
    return inference


def configure_launch(batch: StructureBatch) -> LaunchConfig:
    return _CONFIG_BUILDERS[batch.recurrence](batch)


def count_warps(launch: LaunchConfig) -> int:
    return min(max(launch.tile_cells // _CELLS_PER_WARP, 1), 16)


def bind_arguments(
    batch: StructureBatch, semiring: Semiring, launch: LaunchConfig
) -> tuple[InferenceResult, dict[str, Any]]:
    """Allocate the outputs, and list all arguments of the kernel that fills them."""
    _, _, row_count, scores, is_real, transitions = batch
    size, seeds, transition_marginals = scores.shape[1], None, None
    if semiring is Semiring.SAMPLE:
        seeds = torch.randint(1 << 62, (row_count,), device=scores.device)
    totals, marginals = scores.new_empty(row_count), scores.new_zeros(row_count, *scores.shape[1:])
    allocate_chart = scores.new_zeros if transitions is None else scores.new_empty
    arguments = launch.arguments | {
        "scores": scores.contiguous(),
        "is_real": None if is_real is None else is_real.contiguous(),
        "seeds": seeds,
        "totals": totals,
        "marginals": marginals,
        "positions": scores.new_empty(row_count, size, dtype=torch.int32),
        "chart": allocate_chart(row_count, launch.chart_size),
        "score_count": scores.shape[0],
        "mask_count": 1 if is_real is None else is_real.shape[0],
        "size": size,
        "SEMIRING": semiring.value,
    }
    if transitions is not None:
        # The steps that leave padding are not written.
        allocate = scores.new_empty if transitions.shape[1] == 1 else scores.new_zeros
        transition_marginals = allocate(row_count, *transitions.shape[1:])
        arguments["transitions"] = transitions.contiguous()
        arguments["transition_marginals"] = transition_marginals
        arguments["transition_count"] = transitions.shape[0]
    return InferenceResult(totals, marginals, transition_marginals), arguments


def _round_up_to_power_of_two(size: int, minimum: int) -> int:
    """A power of 2. The minimum lets small sizes share one compilation."""
    return max(1 << (size - 1).bit_length(), minimum)


def _configure_chain(batch: StructureBatch) -> LaunchConfig:
    assert batch.transitions is not None
    _, size, width = batch.scores.shape
    states = _round_up_to_power_of_two(width, 8)
    arguments = {"width": width, "STATES": states, "IS_SHARED": batch.transitions.shape[1] == 1}
    return LaunchConfig(run_chain, size * width, states * states, arguments)


def _configure_segmentation(batch: StructureBatch) -> LaunchConfig:
    _, size, max_length, width = batch.scores.shape
    states = _round_up_to_power_of_two(width, 8)
    window = _round_up_to_power_of_two(min(max_length, size), 8)
    arguments = {"width": width, "max_length": max_length, "STATES": states, "WINDOW": window}
    chart_size = size * (max_length + 1) * width
    return LaunchConfig(run_segmentation, chart_size, max(states, window) * states, arguments)


def _configure_span_tree(batch: StructureBatch) -> LaunchConfig:
    size = batch.scores.shape[1]
    splits = _round_up_to_power_of_two(size, 32)
    starts = max(min(splits, _SPAN_TILE_CELLS // splits), 8)
    arguments = {"SPLITS": splits, "STARTS": starts}
    return LaunchConfig(run_span_tree, 3 * size * size, splits * starts, arguments)


def _configure_projective_tree(batch: StructureBatch) -> LaunchConfig:
    _, chart_size, tile_cells, arguments = _configure_span_tree(batch)
    arguments["is_single_root"] = batch.options[0]
    return LaunchConfig(run_projective_tree, 4 * chart_size, tile_cells, arguments)


def _configure_tree(batch: StructureBatch) -> LaunchConfig:
    size = batch.scores.shape[1]
    nodes = _round_up_to_power_of_two(size, 16)
    arguments = {"is_single_root": batch.options[0], "NODES": nodes}
    return LaunchConfig(run_tree, size * (2 * nodes + 2), nodes * nodes, arguments)


_CONFIG_BUILDERS: dict[str, Callable[[StructureBatch], LaunchConfig]] = {
    "chain": _configure_chain,
    "segmentation": _configure_segmentation,
    "span tree": _configure_span_tree,
    "projective tree": _configure_projective_tree,
    "tree": _configure_tree,
}
