"""Plots of factor graphs and of solver convergence. They require the `plot` extra."""
