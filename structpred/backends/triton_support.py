"""Whether the Triton kernels are used on a device."""

import os
from functools import cache
from importlib.util import find_spec

import torch

_MIN_CUDA_CAPABILITY = (8, 0)  # the oldest that Triton supports


def is_triton_enabled(device: torch.device) -> bool:
    """The kernels are opt-in until they have passed `make test-gpu` on a GPU."""
    return os.environ.get("STRUCTPRED_TRITON") == "1" and _supports_triton(device)


@cache
def _supports_triton(device: torch.device) -> bool:
    return (
        device.type == "cuda"
        and torch.version.cuda is not None  # ROCm also calls its devices "cuda"
        and torch.cuda.get_device_capability(device) >= _MIN_CUDA_CAPABILITY
        and find_spec("triton") is not None
    )
