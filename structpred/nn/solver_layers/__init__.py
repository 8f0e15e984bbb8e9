"""Modules that solve a graph, and estimate a gradient from more solves with perturbed scores."""
