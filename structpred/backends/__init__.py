"""Numerical back ends: the same operations as torch operations and as Triton kernels."""
