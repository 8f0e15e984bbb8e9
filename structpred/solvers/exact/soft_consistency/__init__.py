"""Branch and bound over tables with soft arc consistency, and neighbourhood search built on it."""
