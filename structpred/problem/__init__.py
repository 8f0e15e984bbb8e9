"""The flat problem representation that the solvers read."""
