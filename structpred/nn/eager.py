"""Keeping `torch.compile` out of code that it cannot trace."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def disable_tracing(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """`torch.compiler.disable`, without its import of the compiler in programs that use none."""

    @wraps(function)
    def call_eagerly(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        target = torch.compiler.disable(function) if torch.compiler.is_compiling() else function
        return target(*args, **kwargs)

    return call_eagerly
