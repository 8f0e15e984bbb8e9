"""Installation of third-party solvers and parsers, and the jobs that run in their environment."""
