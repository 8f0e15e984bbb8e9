"""Speed and correctness of the `structpred` solvers."""
