"""Random graphs of 30 to 300 variables, on every solver, against an integer program for HiGHS.

python -m benchmarks.solvers.milp_soak [COUNT]

An answer is wrong if its status, its assignment, its score or its bound is.
"""

import sys
from collections import Counter, defaultdict

import structpred as sp
from benchmarks.solvers.soak import classify_solution, print_outcomes
from testing.milp_graphs import MilpCase, MilpGraphSampler

GRAPHS_PER_SEED, FACTORS_PER_FAMILY = 5, 2


def main(count="100"):
    counts = defaultdict(Counter)
    for seed in range(int(count) // GRAPHS_PER_SEED):
        sampler = MilpGraphSampler(seed, FACTORS_PER_FAMILY)
        for case in (sampler.draw_case() for _ in range(GRAPHS_PER_SEED)):
            for solver in "lp", "ad3", "auto", "exact":
                solution = sp.solve(case.graph, solver)
                counts[solver][
                    classify_solution(MilpCase.check_solution, case, solution, solver)
                ] += 1
    print_outcomes(counts)


if __name__ == "__main__":
    main(*sys.argv[1:])
