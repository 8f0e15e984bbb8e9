"""Devices, random generators, threads and precision."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor

from structpred.files import InputError

AUTO_DEVICE = "auto"
#: A fifth of parsing holds the GIL, which limits the speedup from worker threads.
_MAX_WORKER_COUNT = 4

Item = TypeVar("Item")
Result = TypeVar("Result")


def resolve_device_name(name: str) -> str:
    """Return `name`, or for "auto" the name of a CUDA device if there is one and else "cpu"."""
    if name != AUTO_DEVICE:
        return name
    return "cuda" if torch.cuda.is_available() else "cpu"


def resolve_device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=resolve_device_name(name)).device
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises the latter
        raise InputError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from None


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed the CPU generator, and the accelerators' generators unless `device` is the CPU."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


def fork_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Restore on exit the generators that `seed_generators` seeds for `device`."""
    device_count = 0 if device.type == "cpu" else torch.get_device_module(device).device_count()
    return torch.random.fork_rng(range(device_count), device_type=device.type)


def copy_to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Return `array` as a tensor on `device`. The host does not wait for a CUDA device."""
    if device.type != "cuda":
        return torch.as_tensor(array, device=device)
    return torch.from_numpy(array).pin_memory().to(device, non_blocking=True)


def copy_to_host(*tensors: Tensor) -> list[np.ndarray]:
    """Return tensors of one device as arrays. The host waits for a CUDA device only once."""
    if not tensors[0].is_cuda:
        return [tensor.numpy(force=True) for tensor in tensors]
    copies = [tensor.detach().to("cpu", non_blocking=True) for tensor in tensors]
    torch.cuda.current_stream(tensors[0].device).synchronize()
    return [copy.numpy() for copy in copies]


@contextmanager
def use_thread_count(count: int | None) -> Iterator[None]:
    """Run the network and the decoder on `count` threads; `None` keeps torch's thread count."""
    previous_count = torch.get_num_threads()
    if count is not None and count < 1:
        raise InputError(f"threads must be at least 1, not {count}")
    torch.set_num_threads(count or previous_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def map_batches_in_threads(
    process_batch: Callable[[Item], Result], batches: Sequence[Item]
) -> Iterator[Iterator[Result]]:
    """Yield an iterator of the results in order. Worker threads run while the block does.

    On a CPU, one batch for each thread scales better than parallel matrix products. With a GPU,
    one thread encodes or decodes its batch while another waits for the device.
    """
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, len(batches), _MAX_WORKER_COUNT)
    if worker_count < 2:
        yield map(process_batch, batches)
        return
    with use_thread_count(thread_count // worker_count):
        executor = ThreadPoolExecutor(worker_count)
        try:
            yield executor.map(process_batch, batches)
        finally:
            executor.shutdown(cancel_futures=True)


def use_mixed_precision(device: torch.device, enabled: bool) -> torch.autocast:
    """Autocast to bfloat16 if `device` supports it natively. Emulation is slower than float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled and _has_bfloat16(device))


@cache
def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and get_host_cpu_features().get("avx512bf16", False)
