"""AD³: ADMM on the local polytope relaxation."""
