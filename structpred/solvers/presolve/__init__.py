"""Reductions that preserve the optimum, and the postsolve that reverses them."""
