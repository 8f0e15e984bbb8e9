"""The array operations of AD³ on a torch device. `structpred.solvers.device` controls them."""
