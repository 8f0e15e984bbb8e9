"""Depth-first search, for rounding, neighbourhood search and optimality proofs."""
