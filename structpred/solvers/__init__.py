"""From graphs to solutions: flat arrays, presolve, AD³, rounding, exact search and CP-SAT."""
