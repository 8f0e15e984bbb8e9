"""Numba's disk cache, keyed by a digest of all source files. Cache errors are not fatal."""

import hashlib
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numba
from numba.core import caching

_CACHE_ERRORS = OSError, EOFError, UnpicklingError


def compile_cached(function: Callable[..., Any], **options: Any) -> Any:
    """Like `numba.njit(cache=True, **options)(function)`, but tolerates a stale or corrupt cache.

    Numba checks only the file that defines `function`, not those of inlined functions and
    constants. The digest in the cached name covers this package and that of `function`.
    """
    function.__qualname__ += "_" + _compute_source_digest(function.__module__.partition(".")[0])
    dispatcher = numba.njit(**options)(function)
    try:
        dispatcher._cache = _OptionalCache(function)
    except RuntimeError:  # none of Numba's cache directories is writable
        dispatcher._cache = _MissingCache()
    return dispatcher


@cache
def _compute_source_digest(package: str) -> str:
    digest = hashlib.sha256(numba.__version__.encode())
    for name in sorted({"structpred", package}):
        for directory in getattr(sys.modules.get(name), "__path__", ()):
            for path in filter(Path.is_file, sorted(Path(directory).rglob("*.py"))):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


class _OptionalCache(caching.FunctionCache):
    """An unreadable entry is compiled again, and an unwritable one stays in memory."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except _CACHE_ERRORS:
            with suppress(OSError):
                self.flush()  # saving reads the index, which may be the corrupt file
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except _CACHE_ERRORS:
            _log_missing_cache()


class _MissingCache(caching.NullCache):
    def save_overload(self, signature: Any, compiled: Any) -> None:
        _log_missing_cache()


@cache  # once in a process
def _log_missing_cache() -> None:
    logging.getLogger("structpred").warning(
        "cannot cache compiled code, so each run compiles it again; "
        "set NUMBA_CACHE_DIR to a writable directory with free space"
    )
