"""Data parallelism over the ranks that `torchrun` starts. In a single process it is a no-op."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
import torch.distributed as dist

# Its default arguments bind the default process group on import, and the optimizers import it.
# A later import would keep the group's threads alive until exit, where they can abort the process.
import torch.distributed.nn.functional

from sdp.runtime.hardware import resolve_device, resolve_device_name

Item = TypeVar("Item")
Result = TypeVar("Result")

_is_in_process_group = ContextVar("is_in_process_group", default=False)


@contextmanager
def together(device: str = "cpu") -> Iterator[str]:
    """Under `torchrun`, distribute the parsing and training of a `with` block over the ranks.

    Every rank must make the same calls with the same data. Without `torchrun` it has no effect.

    Args:
        device: A torch device name, or `"auto"` for CUDA if it is available and else the CPU.
            Under `torchrun`, `"cuda"` selects the GPU of the local rank.

    Yields:
        The name of this rank's device.

    Raises:
        InputError: If the GPU of the local rank is unavailable.
    """
    device = resolve_device_name(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or _is_in_process_group.get():
        yield device
        return
    with ExitStack() as stack:
        if device == "cuda":
            device = f"cuda:{os.environ['LOCAL_RANK']}"
            stack.enter_context(torch.cuda.device(resolve_device(device)))
        if not dist.is_initialized():
            dist.init_process_group("cpu:gloo,cuda:nccl" if device.startswith("cuda") else "gloo")
            stack.callback(dist.destroy_process_group)
        stack.callback(_is_in_process_group.reset, _is_in_process_group.set(True))
        yield device
        dist.barrier()


def get_world_size() -> int:
    return dist.get_world_size() if _is_in_process_group.get() else 1


def is_rank_zero() -> bool:
    """Whether this process writes the output."""
    return get_world_size() == 1 or dist.get_rank() == 0


def get_local_shard(items: Sequence[Item]) -> Sequence[Item]:
    return items if get_world_size() == 1 else items[dist.get_rank() :: get_world_size()]


def gather_from_ranks(value: Result) -> list[Result]:
    """All-gather `value` in rank order. Blocks until every rank has called it."""
    values: list[Any] = [value] * get_world_size()
    if get_world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def wait_for_ranks() -> None:
    """Block until every rank has called it."""
    gather_from_ranks(None)


def gather_shards(local_results: Sequence[Result]) -> list[Result]:
    """All-gather the results for each rank's `get_local_shard`, in the original item order."""
    shards = gather_from_ranks(local_results)
    positions = (divmod(index, len(shards)) for index in range(sum(map(len, shards))))
    return [shards[rank][shard_index] for shard_index, rank in positions]
