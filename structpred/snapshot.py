"""Copies of the scores passed to a graph. A GPU tensor is cloned without a host transfer."""

import sys
from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import (
    MAX_SCORE,
    Array,
    check_broadcast,
    convert_to_floats,
    convert_to_mask,
    convert_to_numpy,
    get_shape,
)


class Snapshot(NamedTuple):
    """A copy of scores at the time when they were passed to a graph."""

    source: Any  # the caller's object, which receives the gradient
    values: Any  # a float array, or a detached tensor if `is_on_device(source)`
    version: int | None  # on a device: the tensor's in-place version counter, if it has one

    @property
    def is_stale(self) -> bool:
        """Whether the source is a tensor that has since changed in place."""
        if is_on_device(self.source):
            return self.version is not None and self.version != _get_version(self.source)
        if not is_tensor(self.source):
            return False
        arrays = view_tensor(self.source), convert_to_numpy(self.values)
        return not (np.array_equal(*arrays) or np.array_equal(*arrays, equal_nan=True))

    @property
    def is_valid(self) -> bool:
        """False if a score on the host is NaN or too large. Scores on a device are not read."""
        return is_tensor(self.values) or float(self.values.max(initial=0.0)) <= MAX_SCORE

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.source, self.values, None)  # copying resets the version counter


def is_tensor(data: Any) -> bool:
    return hasattr(data, "is_cpu")


def view_tensor(tensor: Any) -> Array:
    """Like `convert_to_numpy`, but a float32 tensor is not widened."""
    is_float32 = tensor.dtype is sys.modules["torch"].float32
    return tensor.numpy(force=True) if is_float32 else convert_to_numpy(tensor)


def is_on_device(data: Any) -> bool:
    """Whether reading `data` would synchronise with a device, or break a compiled graph."""
    return is_tensor(data) and (not data.is_cpu or _is_compiling())


def take_snapshot(source: Any, argument_name: str) -> Snapshot:
    if not is_on_device(source):
        is_float = is_tensor(source) and source.is_floating_point()
        values = (
            view_tensor(source).copy() if is_float else convert_to_floats(source, argument_name)
        )
        return Snapshot(source, values, None)
    if source.is_complex():
        raise TypeError(f"{argument_name} must be real numbers, not {source.dtype}")
    return Snapshot(source, source.detach().clone(), _get_version(source))


def copy_mask(mask: Any, shape: tuple[int, ...]) -> Any:
    """Return a Boolean copy of `mask` with `len(shape)` axes that broadcasts to `shape`.

    A mask on the host that masks nothing becomes None.
    """
    mask_shape = get_shape(mask, "mask")
    check_broadcast(mask_shape, shape, "mask")
    # A float mask is validated on the host: `!= 0` would invert an additive mask of 0 and -inf.
    if is_on_device(mask) and not mask.is_floating_point():
        copied = mask != 0
    elif (copied := convert_to_mask(mask, mask_shape, "mask").copy()).all():
        return None
    return copied if copied.ndim == len(shape) else copied[(None,) * (len(shape) - copied.ndim)]


def _is_compiling() -> bool:
    return sys.modules["torch"].compiler.is_compiling()  # a tensor exists, so torch is loaded


def _get_version(source: Any) -> int | None:
    return None if _is_compiling() or source.is_inference() else source._version
