"""LP-SparseMAP: its solution and its Jacobian."""
