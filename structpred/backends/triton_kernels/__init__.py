"""Triton kernels for CUDA devices. Importing a module of this package requires Triton."""
