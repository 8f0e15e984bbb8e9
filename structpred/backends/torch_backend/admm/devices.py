"""Device validation, kernel selection and CUDA graph capture."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from structpred.backends.triton_support import is_triton_enabled
from structpred.jit.timer import import_untimed


def resolve_device(device: Any) -> str | None:
    """Validate a device for AD³.

    Args:
        device: A `torch.device` or its name.

    Returns:
        The name with its index, such as "cuda:0", or None for the CPU.

    Raises:
        ValueError: If torch cannot compute in float64 on `device`.
    """
    try:
        probe = torch.ones(1, dtype=torch.float64, device=torch.device(device))
        probe.item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).strip().splitlines()[0].partition(". ")[0]
        raise ValueError(
            f"device must be an available torch device with float64, not {device!r}: {cause}"
        ) from None
    return None if probe.device.type == "cpu" else str(probe.device)


def load_kernels(device: torch.device) -> ModuleType | None:
    """Import the Triton kernels for a CUDA device. None selects the torch operations."""
    if not is_triton_enabled(device):
        return None
    return import_untimed("structpred.backends.triton_kernels.admm")


def capture_cuda_graph(
    launch_kernels: Callable[[], None], device: torch.device
) -> torch.cuda.CUDAGraph:
    """Record `launch_kernels`, which must not allocate or synchronise, without running it.

    `torch.cuda.graph` would also synchronise the device and empty the caller's memory cache.
    """
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream(device)):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            launch_kernels()
        finally:
            graph.capture_end()
    return graph
