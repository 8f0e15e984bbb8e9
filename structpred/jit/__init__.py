"""Compilation with Numba: decorators, the disk cache and a clock that excludes compile time."""
