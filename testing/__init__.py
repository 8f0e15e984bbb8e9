"""Random graphs and independent oracles, shared by the tests and the benchmarks."""
