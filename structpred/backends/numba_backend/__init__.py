"""The dynamic programs of structures as CPU kernels over NumPy arrays."""
