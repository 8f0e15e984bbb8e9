"""Warnings attributed to the calling code."""

import inspect
import warnings


def warn_at_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning whose `stacklevel` is the first frame outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("structpred."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
